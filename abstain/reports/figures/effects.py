"""The effect of the cost, as in the paper's Figure 4, and that of the sample size."""

import math
from collections.abc import Sequence

import numpy as np

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    GREY,
    FigureLayout,
    RenderedFigure,
    axis_names,
    figure_style,
    line_style,
    logarithmic,
    make_caption,
)
from abstain.reports.rows import SIZE, Row


@figure_style()
def cost_effect(lines: Sequence[Sequence[Row]], remark: str = "") -> RenderedFigure:
    rows = [row for series in lines for row in series]
    remark += "Test figures: means over the seeds, with 95% intervals where there are several."
    legend = [*(series[0].label for series in lines), "always abstaining"]
    sheet = FigureLayout(
        f"The effect of the cost on {rows[0].data}", make_caption(rows, remark), (1, 3), 3.1, legend
    )
    names, own_costs = axis_names(rows[0]), rows[0].costs
    x_name = "cost of abstaining, c" if own_costs.is_plain else "price of a review"
    costs, printed = sorted({row.cost for row in rows}), []
    for panel, (metric, name) in zip(sheet.axes[0], names.items(), strict=True):
        handles, scale = [], rows[0].scale(metric)
        for number, series in enumerate(lines):
            figures = [row.metric(metric) for row in series]
            means = [scale * each.mean if each else math.nan for each in figures]
            widths = (each.half if each else None for each in figures)
            halves = [math.nan if each is None else scale * each for each in widths]
            own = [row.cost for row in series]
            panel.errorbar(
                own, means, halves, fmt="none", ecolor=line_style(number)["color"], capsize=2
            )
            handles += panel.plot(own, means, markersize=5, **line_style(number))
            printed.append(_series(legend[number], name, own, means, halves))
        panel.sharex(sheet.axes[0, 0])
        top = min(panel.get_ylim()[1], 104 if scale == 100 else math.inf)
        panel.set(xlabel=x_name, ylabel=name, ylim=(0, top))
        if len(costs) <= 6:
            panel.set_xticks(costs, [f"{cost:g}" for cost in costs])
    reviewing = {row.cost: row.metric("abstention_loss", rule="always_abstain") for row in rows}
    always = [
        rows[0].scale("abstention_loss") * (x.mean if (x := reviewing[c]) else c) for c in costs
    ]
    handles += sheet.axes[0, 0].plot(costs, always, ":", color=GREY)
    return sheet.picture(handles, column_figure(printed, x_name, [*names.values()]))


@figure_style()
def sample_effect(lines: Sequence[Sequence[Row]], remark: str = "") -> RenderedFigure:
    rows = [row for series in lines for row in series]
    remark += "Means over the seeds, with 95% intervals where there are several."
    legend = [series[0].label_without(SIZE) for series in lines]
    title = f"The excess over the Bayes risk on {rows[0].data} data, {rows[0].costs}"
    sheet = FigureLayout(title, make_caption(rows, remark), (1, 1), 4.2, legend)
    name, scale = f"excess {axis_names(rows[0])['abstention_loss']}", rows[0].scale("excess_risk")
    panel, handles, printed = sheet.axes[0, 0], [], []
    for number, series in enumerate(lines):
        figures = [figure for row in series if (figure := row.metric("excess_risk"))]
        sizes, means = [row.settings[SIZE] for row in series], [scale * f.mean for f in figures]
        halves = [scale * (each.half or 0) for each in figures]
        panel.errorbar(
            sizes, means, halves, fmt="none", ecolor=line_style(number)["color"], capsize=2
        )
        handles += panel.plot(sizes, means, markersize=5, **line_style(number))
        printed.append(_series(legend[number], name, sizes, means, halves))
    logarithmic(panel)
    panel.set(xlabel="training rows", ylabel=name)
    panel.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    if len(ticks := sorted({row.settings[SIZE] for row in rows})) <= 10:
        panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
        panel.set_xticks([], minor=True)
    return sheet.picture(handles, column_figure(printed, "training rows", [name], log=True))


def _series(
    label: str, name: str, x: list[float], means: list[float], halves: list[float]
) -> Series:
    return Series(label, name, x, means, (np.subtract(means, halves), np.add(means, halves)))
