"""A figure for one column of a paper, drawn from the numbers that its CSV file holds."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from abstain.reports.figures.layout import GREY, Printed, line_style, logarithmic, wrap_label
from abstain.runtime.text import to_csv

WIDTH = 3.25  # inches
_STYLE: dict[Any, Any] = {"font.size": 8, "lines.linewidth": 1.1, "lines.markersize": 4}


@dataclass(frozen=True)
class Series:
    """The values of a quantity for one line, with the ends of their `band`.

    One that is a `point` marks where the line's method operates.
    """

    label: str
    quantity: str
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None
    point: bool = False


def column_figure(
    series: Sequence[Series], x_name: str, panels: Sequence[str], log: bool = False
) -> Printed:
    """Draw a panel for each of these quantities, one above the other. Marks tell lines apart."""
    labels = list(dict.fromkeys(each.label for each in series))
    legend = [wrap_label(label, 44) for label in labels]
    columns = 2 if max(map(len, labels)) <= 18 else 1
    legend_lines = -(-sum(each.count("\n") + 1 for each in legend) // columns)
    height = (2.0 if len(panels) == 1 else 1.15 * len(panels)) + 0.4 + 0.16 * legend_lines
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for panel, quantity in zip(axes, panels, strict=True):
            for each in (one for one in series if one.quantity == quantity):
                _draw(panel, each, labels.index(each.label), len(labels))
            panel.set_ylabel(wrap_label(quantity, 30 if len(panels) == 1 else 18))
            if log:
                logarithmic(panel)
            elif quantity.endswith("%"):  # which an interval may overshoot
                low, high = panel.get_ylim()
                panel.set_ylim(max(low, -0.04 * min(high, 100)), min(high, 104))
        whole = all(np.asarray(each.x).dtype.kind == "i" for each in series)
        if whole and not log:
            axes[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes[-1].set_xlabel(x_name)
        figure.align_ylabels()
        handles = [Line2D([], [], **line_style(number)) for number in range(len(labels))]
        figure.legend(handles, legend, loc="outside lower center", ncols=columns, handlelength=3.2)
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return Printed(pdf.getvalue(), to_csv([r for each in series for r in _records(each, x_name)]))


def _draw(panel: Any, series: Series, number: int, lines: int) -> None:
    style, points = line_style(number), np.size(series.x)
    if series.point:
        ring = {"markersize": 8, "markerfacecolor": "white", "markeredgewidth": 1.3, "zorder": 3}
        panel.plot(series.x, series.y, **style | ring)
        return
    gap = max(1, points // 6) if points > 12 else 1
    panel.plot(series.x, series.y, markevery=(gap * number // lines, gap), **style)
    if series.band and points <= 12:
        panel.vlines(series.x, *series.band, color=style["color"], linewidth=0.6)
    elif series.band:
        panel.fill_between(series.x, *series.band, color=GREY, alpha=0.15, linewidth=0)


def _records(series: Series, x_name: str) -> list[dict[str, Any]]:
    low, high = series.band or (np.nan, np.nan)
    columns = (each.tolist() for each in np.broadcast_arrays(series.x, series.y, low, high))
    quantity = series.quantity + ", at its own rule" * series.point
    return [
        {"line": series.label, "quantity": quantity}
        | {
            k: None if np.isnan(v) else v
            for k, v in zip((x_name, "value", "low", "high"), row, strict=True)
        }
        for row in zip(*columns, strict=True)
    ]
