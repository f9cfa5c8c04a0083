"""Risk–coverage curves, each with the point at which its method operates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.lines import Line2D

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    AXES,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    make_caption,
)
from abstain.reports.rows import Row

_PERCENT = np.linspace(2, 100, 197)


def _mean_curve(row: Row, coverage: np.ndarray) -> np.ndarray:
    curves = (entry.curve() for entry in row.finished)
    return np.mean([curve.risk_at(coverage) for curve in curves], axis=0)


@figure_style()
def risk_coverage(rows: Sequence[Row], remark: str = "") -> RenderedFigure:
    title = f"Risk and coverage on {rows[0].data}, {rows[0].costs}"
    remark += (
        "Test samples are answered in the order of their acceptance. Curves are means over the "
        "seeds. A large marker shows where the method's own rule operates, if it answers."
    )
    layout = FigureLayout(
        title, make_caption(rows, remark), (1, 1), 4.2, [row.label for row in rows]
    )
    panel = layout.axes[0, 0]
    name = AXES["misclassification_error"]
    handles = []
    series = []
    for number, row in enumerate(rows):
        style = line_style(number)
        series.append(Series(row.label, name, _PERCENT, 100 * _mean_curve(row, _PERCENT / 100)))
        panel.plot(_PERCENT, series[-1].y, **style | {"marker": None})
        error = row.metric("misclassification_error")
        rejection = row.metric("rejection_ratio")
        if error and rejection:
            point = 100 * (1 - rejection.mean), 100 * error.mean
            panel.plot(*point, markersize=9, markeredgecolor="white", zorder=3, **style)
            series.append(Series(row.label, name, point[:1], point[1:], point=True))
        handles.append(Line2D([], [], **style))
    panel.set(xlabel="coverage, %", ylabel=name, xlim=(0, 101.5))
    panel.set_ylim(bottom=0)
    return layout.picture(handles, column_figure(series, "coverage, %", [name]))
