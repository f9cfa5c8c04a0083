"""Training dynamics, as in the paper's Figures 2 and 3."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    FigureLayout,
    RenderedFigure,
    figure_style,
    make_caption,
    wrap_label,
)
from abstain.reports.rows import Row

# Each curve's panel, column of metrics.csv, scale, colour, dashes and name.
_CURVES: tuple[tuple[int, str, int, str, str, str], ...] = (
    (0, "train_surrogate_loss", 1, GREY, "--", "training surrogate"),
    (0, "val_surrogate_loss", 1, "black", "-", "validation surrogate"),
    (1, "val_abstention_loss", 100, BLUE, "-", "L0-1-c"),
    (1, "val_misclassification_error", 100, VERMILION, "-.", "error among answers"),
    (2, "val_rejection_ratio", 100, GREEN, "-", "rejection ratio"),
)
_AXES = ("surrogate loss", "validation, %", "rejection, %")
_QUANTITIES = {
    "train_surrogate_loss": "training surrogate",
    "val_surrogate_loss": "validation surrogate",
    "val_abstention_loss": "validation L0-1-c, %",
    "val_misclassification_error": "validation error among answers, %",
    "val_rejection_ratio": "validation rejection, %",
}


@figure_style()
def dynamics(rows: Sequence[Row], remark: str = "") -> RenderedFigure:
    """Plot surrogate loss, validation metrics and rejection by epoch, with three panels per row."""
    title = f"Training dynamics on {rows[0].data}, {rows[0].costs}"
    screen_remark = (
        "Lines are means over the seeds, and bands their range. A dotted line starts a stage."
    )
    print_remark = "Means over the seeds, with their range."
    caption = make_caption(rows, remark + screen_remark, in_print=remark + print_remark)
    curves = _CURVES
    y_labels = _AXES
    names = _QUANTITIES
    if not rows[0].costs.is_plain:  # a cost in a custom unit cannot share an axis with a percentage
        heading = rows[0].costs.heading
        curves = (*_CURVES[:2], (1, "val_abstention_loss", 1, BLUE, "-", "cost"), _CURVES[-1])
        y_labels = (_AXES[0], heading, _AXES[2])
        names = names | {"val_abstention_loss": f"validation {heading}"}
    layout = FigureLayout(title, caption, (len(rows), 3), 1.7, [curve[-1] for curve in curves])
    series = []
    for row, panels in zip(rows, layout.axes, strict=True):
        histories = [entry.run.metrics() for entry in row.finished]
        handles = [
            _draw(panels[panel], scale * _column(histories, column), colour, dashes)
            for panel, column, scale, colour, dashes, _ in curves
        ]
        series += [
            _series(row.label, names[column], histories, column, scale)
            for _, column, scale, *_ in curves
        ]
        stages = np.ma.median(_column(histories, "stage"), axis=0)
        panels[0].set_title(wrap_label(row.label, 110), loc="left", weight="bold")
        for panel, name in zip(panels, y_labels, strict=True):
            panel.set_ylabel(name)
            panel.set_ylim(min(0, panel.dataLim.ymin), max(1.08 * panel.dataLim.ymax, 1e-9))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            panel.yaxis.set_major_locator(MaxNLocator(3))
            for start in np.flatnonzero(np.diff(stages)):
                panel.axvline(start + 1.5, color="black", linestyle=":", linewidth=0.8)
        _allow_for_spikes(panels[0])
        panels[2].set(ylim=(-4, 104), yticks=[0, 50, 100])
    for panel in layout.axes[-1]:
        panel.set_xlabel("epoch")
    quantities = [names[column] for column in ("val_abstention_loss", "val_rejection_ratio")]
    return layout.picture(handles, column_figure(series, "epoch", quantities))


def _series(
    label: str, name: str, histories: list[list[dict[str, float | None]]], column: str, scale: int
) -> Series:
    values = scale * _column(histories, column)
    mean, *band = (
        statistic.filled(np.nan) for statistic in (values.mean(0), values.min(0), values.max(0))
    )
    epochs = np.arange(1, len(mean) + 1)
    return Series(label, name, epochs, mean, tuple(band) if values[1:].size else None)


def _allow_for_spikes(panel: Any) -> None:
    """Switch to a log scale if a spike in an exponential loss would flatten the other values."""
    lowest, highest = panel.dataLim.intervaly
    if lowest > 0 and highest > 30 * np.ma.median(panel.lines[1].get_ydata()):
        panel.set(yscale="log", ylim=(lowest / 2, highest * 2))
        panel.yaxis.set_major_locator(LogLocator(numticks=4))
        panel.yaxis.set_major_formatter(lambda value, _: f"1e{np.log10(value):.0f}")
        panel.minorticks_off()


def _column(histories: list[list[dict[str, float | None]]], name: str) -> np.ma.MaskedArray:
    """Return one column of metrics.csv as an array of shape [seeds, epochs].

    A value is masked where a seed had stopped early or answered nothing.
    """
    values = np.full((len(histories), max(map(len, histories))), np.nan)
    for seed, history in enumerate(histories):
        values[seed, : len(history)] = [epoch[name] for epoch in history]
    return np.ma.masked_invalid(values)


def _draw(panel: Any, values: np.ma.MaskedArray, colour: str, dashes: str) -> Any:
    epochs = np.arange(1, values.shape[1] + 1)
    marker = "." if len(epochs) <= 20 else None
    (line,) = panel.plot(epochs, values.mean(0), dashes, color=colour, linewidth=1.2, marker=marker)
    if len(values) > 1:
        panel.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0)
    return line
