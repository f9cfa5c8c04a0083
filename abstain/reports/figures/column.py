"""A figure sized for one column of a paper, and a CSV file of the numbers that it plots."""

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

from abstain.reports.figures.layout import (
    BAND_OPACITY,
    Printed,
    line_style,
    logarithmic,
    wrap_label,
)
from abstain.runtime.text import to_csv

WIDTH = 3.25  # inches
PRINT_STYLE: dict[Any, Any] = {"font.size": 8, "lines.linewidth": 1.1, "lines.markersize": 4}


@dataclass(frozen=True)
class Series:
    """The values of one quantity for one line of a figure.

    `band` holds the lower and upper ends of an interval around `y`. If `point` is true, the series
    is a single marker at the operating point of the line's method.
    """

    label: str
    quantity: str
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None
    point: bool = False


def column_figure(
    series: Sequence[Series],
    x_name: str,
    panels: Sequence[str],
    log: bool = False,
    top: float = 104,
) -> Printed:
    """Draw one panel per quantity in `panels`, stacked vertically, and return the PDF and CSV.

    Each line has its own marker. With `log`, both axes are logarithmic. An axis in % ends at `top`
    at the latest.
    """
    labels = list(dict.fromkeys(curve.label for curve in series))
    legend = [wrap_label(label, 44) for label in labels]
    columns = 2 if max(map(len, labels)) <= 18 else 1
    legend_lines = -(-sum(label.count("\n") + 1 for label in legend) // columns)
    height = (2.0 if len(panels) == 1 else 1.15 * len(panels)) + 0.4 + 0.16 * legend_lines
    with matplotlib.rc_context(PRINT_STYLE):
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for panel, quantity in zip(axes, panels, strict=True):
            for curve in series:
                if curve.quantity == quantity:
                    _draw(panel, curve, labels.index(curve.label), len(labels))
            panel.set_ylabel(wrap_label(quantity, 30 if len(panels) == 1 else 18))
            if log:
                logarithmic(panel)
            elif quantity.endswith("%"):  # an interval may reach beyond 0% or 100%
                low, high = panel.get_ylim()
                high = min(high, top)
                panel.set_ylim(max(low, -0.04 * min(high, 100)), high)
        integer_x = all(np.asarray(curve.x).dtype.kind == "i" for curve in series)
        if integer_x and not log:
            axes[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes[-1].set_xlabel(x_name)
        figure.align_ylabels()
        handles = [Line2D([], [], **line_style(number)) for number in range(len(labels))]
        figure.legend(handles, legend, loc="outside lower center", ncols=columns, handlelength=3.2)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    records = [record for curve in series for record in _records(curve, x_name)]
    return Printed(pdf.getvalue(), to_csv(records))


def _draw(panel: Any, series: Series, number: int, line_count: int) -> None:
    style = line_style(number)
    points = np.size(series.x)
    if series.point:
        ring = {"markersize": 8, "markerfacecolor": "white", "markeredgewidth": 1.3, "zorder": 3}
        panel.plot(series.x, series.y, **style | ring)
        return
    marker_step = max(1, points // 6) if points > 12 else 1
    panel.plot(
        series.x, series.y, markevery=(marker_step * number // line_count, marker_step), **style
    )
    if series.band and points <= 12:
        panel.vlines(series.x, *series.band, color=style["color"], linewidth=0.6)
    elif series.band:
        panel.fill_between(
            series.x, *series.band, color=style["color"], alpha=BAND_OPACITY, linewidth=0
        )


def _records(series: Series, x_name: str) -> list[dict[str, Any]]:
    low, high = series.band or (np.nan, np.nan)
    columns = (array.tolist() for array in np.broadcast_arrays(series.x, series.y, low, high))
    quantity = series.quantity
    if series.point:
        quantity += ", at its own rule"
    return [
        {"line": series.label, "quantity": quantity}
        | {
            k: None if np.isnan(v) else v
            for k, v in zip((x_name, "value", "low", "high"), row, strict=True)
        }
        for row in zip(*columns, strict=True)
    ]
