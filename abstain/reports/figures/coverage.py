"""Risk–coverage curves, each with the point at which its method operates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.lines import Line2D

from abstain.reports.figures.layout import (
    AXES,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    make_caption,
)
from abstain.reports.rows import Row

_COVERAGE = np.linspace(0.02, 1, 197)


def _mean_curve(row: Row, coverage: np.ndarray) -> np.ndarray:
    outputs = (entry.run.outputs(entry.split) for entry in row.finished)
    curves = (each.curve() for each in outputs)
    return np.mean([np.interp(coverage, each.coverage, each.risk) for each in curves], axis=0)


@figure_style()
def risk_coverage(rows: Sequence[Row], remark: str = "") -> RenderedFigure:
    title = f"Risk and coverage on {rows[0].data}, c = {rows[0].cost}"
    remark += (
        "Test samples are answered in the order of their acceptance. Curves are means over the "
        "seeds. A marker shows the coverage and error of the method's own rule, if it answers."
    )
    sheet = FigureLayout(
        title, make_caption(rows, remark), (1, 1), 4.2, [row.label for row in rows]
    )
    panel, handles = sheet.axes[0, 0], []
    for number, row in enumerate(rows):
        style = line_style(number)
        panel.plot(100 * _COVERAGE, 100 * _mean_curve(row, _COVERAGE), **style | {"marker": None})
        error, refused = row.metric("misclassification_error"), row.metric("rejection_ratio")
        if error and refused:
            point = 100 * (1 - refused.mean), 100 * error.mean
            panel.plot(*point, markersize=9, markeredgecolor="white", zorder=3, **style)
        handles.append(Line2D([], [], **style))
    panel.set(xlabel="coverage, %", ylabel=AXES["misclassification_error"], xlim=(0, 101.5))
    panel.set_ylim(bottom=0)
    return sheet.picture(handles)
