"""A figure of the excess L0-1-c against the excess surrogate risk, from a calibration check."""

from collections.abc import Mapping

from abstain.losses.checking.growth import NEAR
from abstain.losses.checking.verdict import Verdict
from abstain.reports.figures.layout import (
    GREY,
    Caption,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    logarithmic,
)

_REMARK = (
    "Each point shows the smallest excess surrogate risk at which an input can have that excess "
    "L0-1-c."
)
_AT_ZERO = "Points at 0 are counter-examples, which a logarithmic axis cannot show."


@figure_style()
def growth(
    title: str, verdicts: Mapping[str, Verdict], bounds: Mapping[str, float] | None = None
) -> RenderedFigure:
    """Draw each verdict's curve, and for each of `bounds` a line of that slope."""
    legend = []
    for label, verdict in verdicts.items():
        rate = verdict.growth_rate
        legend.append(label if rate is None else f"{label}: growth rate {rate:.2f}")
    basis = " ".join(dict.fromkeys(verdict.basis() for verdict in verdicts.values()))
    remarks = [_REMARK, f"The growth rate is the slope on the right, in the band up to {NEAR[1]}."]
    caption = Caption(basis, [" ".join(remarks if all(verdicts.values()) else [_REMARK, _AT_ZERO])])
    layout = FigureLayout(title, caption, (1, 2), 3.8, [*legend, *(bounds or {})])
    curves = [verdict.growth for verdict in verdicts.values()]
    top = 1.1 * max((loss for curve in curves for loss in curve.loss), default=NEAR[1])
    linear, zoomed = layout.axes[0]
    logarithmic(zoomed)
    zoomed.set_ylim(0.7 * NEAR[0], 1.3 * top)
    zoomed.axhspan(*NEAR, color=GREY, alpha=0.1, linewidth=0)
    linear.set_ylim(0, top)

    handles = []
    for number, curve in enumerate(curves):
        style = {"markersize": 4, **line_style(number)}
        positive = curve.risk > 0
        handles += linear.plot(curve.risk, curve.loss, **style)
        zoomed.plot(curve.risk[positive], curve.loss[positive], **style)
    for slope in (bounds or {}).values():
        handles += linear.plot([0, top / slope], [0, top], ":", color="black")
        zoomed.plot([NEAR[0] / slope, top / slope], [NEAR[0], top], ":", color="black")
    x_min, x_max = zoomed.get_xlim()
    zoomed.set_xlim(min(x_min, x_max / 100), x_max)  # so that two powers of ten are labelled
    for panel in (linear, zoomed):
        panel.set(xlabel="excess surrogate risk", ylabel="excess L0-1-c")
    return layout.picture(handles)
