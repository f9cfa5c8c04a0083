"""A figure of the cost against the share of cases that are reviewed."""

import numpy as np

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    GREY,
    Caption,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    wrap_label,
)
from abstain.reports.signoff import CASES, SignOff

_REMARK = "The cases where a review gains most go first. The marker shows the rule to be deployed."


@figure_style()
def cost_by_budget(signoff: SignOff) -> RenderedFigure:
    percent = np.linspace(0, 100, 101)
    model_totals = signoff.totals[signoff.review.name]
    costs = [signoff.at_budget(budget / 100).cost for budget in percent]
    x_name = "cases reviewed, %"
    y_name = f"cost of {CASES:,} cases, {signoff.unit}"
    caption = Caption(f"On the {signoff.review.kind}", [_REMARK], _REMARK)
    legend = [signoff.review.name, "best plain threshold"]
    layout = FigureLayout("The cost against the review budget", caption, (1, 1), 3.4, legend)
    panel = layout.axes[0, 0]
    point = [100 * model_totals.reviews / CASES], [model_totals.cost]
    style = line_style(0)
    panel.plot(percent, costs, **style | {"marker": None})
    handles = panel.plot(*point, markersize=9, markeredgecolor="white", **style)
    handles.append(panel.axhline(signoff.totals[legend[1]].cost, color=GREY, linestyle=":"))
    panel.set(xlabel=x_name, ylabel=wrap_label(y_name, 40), xlim=(-1, 101))
    panel.set_ylim(bottom=0)
    panel.yaxis.set_major_formatter(lambda value, _: signoff.money(value))
    series = [
        Series(legend[0], y_name, percent, costs),
        Series(legend[0], y_name, *point, point=True),
    ]
    return layout.picture(handles, column_figure(series, x_name, [y_name]))
