"""Risk–coverage curves, each with the point at which its method operates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.lines import Line2D

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    AXES,
    BAND_OPACITY,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    make_caption,
)
from abstain.reports.rows import Row
from abstain.reports.statistics import half_widths

_PERCENT = np.linspace(2, 100, 197)
_RISK = AXES["misclassification_error"]
_BANDS = {"ci95": "their 95% intervals", "std": "one standard deviation to each side"}


def _curve(row: Row, spread: str) -> Series:
    """Return the row's mean curve in %, with a band if it has several seeds."""
    risks = 100 * np.array([entry.curve().risk_at(_PERCENT / 100) for entry in row.finished])
    mean = risks.mean(0)
    if len(risks) < 2:
        return Series(row.label, _RISK, _PERCENT, mean)
    width = risks.std(0, ddof=1) if spread == "std" else half_widths(risks, row.overlap)
    band = (mean - width).clip(min=0), (mean + width).clip(max=100)
    return Series(row.label, _RISK, _PERCENT, mean, band)


@figure_style()
def risk_coverage(rows: Sequence[Row], spread: str, remark: str = "") -> RenderedFigure:
    title = f"Risk and coverage on {rows[0].data}, {rows[0].costs}"
    curves = [_curve(row, spread) for row in rows]
    bands = f", and bands {_BANDS[spread]}" if any(curve.band for curve in curves) else ""
    remark += (
        "Test samples are answered in the order of their acceptance. Curves are means over the "
        f"seeds{bands}. A large marker shows where the method's own rule operates, if it answers."
    )
    layout = FigureLayout(
        title, make_caption(rows, remark), (1, 1), 4.2, [row.label for row in rows]
    )
    panel = layout.axes[0, 0]
    handles = []
    series = []
    for number, (row, curve) in enumerate(zip(rows, curves, strict=True)):
        style = line_style(number)
        series.append(curve)
        panel.plot(_PERCENT, curve.y, **style | {"marker": None})
        if curve.band:
            panel.fill_between(
                _PERCENT, *curve.band, color=style["color"], alpha=BAND_OPACITY, linewidth=0
            )
        error = row.metric("misclassification_error")
        rejection = row.metric("rejection_ratio")
        if error and rejection:
            point = 100 * (1 - rejection.mean), 100 * error.mean
            panel.plot(*point, markersize=9, markeredgecolor="white", zorder=3, **style)
            series.append(Series(row.label, _RISK, point[:1], point[1:], point=True))
        handles.append(Line2D([], [], **style))
    # A band over few seeds can be so wide that showing all of it would flatten the curves.
    highest_mean = max(float(np.max(line.y)) for line in series)
    top = min(panel.get_ylim()[1], max(1.25 * highest_mean, 1), 104)
    panel.set(xlabel="coverage, %", ylabel=_RISK, xlim=(0, 101.5), ylim=(0, top))
    return layout.picture(handles, column_figure(series, "coverage, %", [_RISK], top=top))
