"""The effect of the cost, as in the paper's Figure 4, and that of the sample size."""

import math
from collections.abc import Sequence

import numpy as np

from abstain.reports.figures.column import Series, column_figure
from abstain.reports.figures.layout import (
    AXES,
    GREY,
    FigureLayout,
    RenderedFigure,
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
    costs, printed = sorted({row.cost for row in rows}), []
    for panel, (metric, name) in zip(sheet.axes[0], AXES.items(), strict=True):
        handles = []
        for number, series in enumerate(lines):
            figures = [row.metric(metric) for row in series]
            means = [100 * each.mean if each else math.nan for each in figures]
            widths = (each.half if each else None for each in figures)
            halves = [math.nan if each is None else 100 * each for each in widths]
            own = [row.cost for row in series]
            panel.errorbar(
                own, means, halves, fmt="none", ecolor=line_style(number)["color"], capsize=2
            )
            handles += panel.plot(own, means, markersize=5, **line_style(number))
            printed.append(_series(legend[number], name, own, means, halves))
        panel.sharex(sheet.axes[0, 0])
        top = min(panel.get_ylim()[1], 104)
        panel.set(xlabel="cost of abstaining, c", ylabel=name, ylim=(0, top))
        if len(costs) <= 6:
            panel.set_xticks(costs, [f"{cost:g}" for cost in costs])
    handles += sheet.axes[0, 0].plot(costs, [100 * cost for cost in costs], ":", color=GREY)
    return sheet.picture(handles, column_figure(printed, "cost of abstaining, c", [*AXES.values()]))


@figure_style()
def sample_effect(lines: Sequence[Sequence[Row]], remark: str = "") -> RenderedFigure:
    rows = [row for series in lines for row in series]
    remark += "Means over the seeds, with 95% intervals where there are several."
    legend = [series[0].label_without(SIZE) for series in lines]
    title = f"The excess over the Bayes risk on {rows[0].data} data, c = {rows[0].cost}"
    sheet = FigureLayout(title, make_caption(rows, remark), (1, 1), 4.2, legend)
    panel, handles, printed, name = sheet.axes[0, 0], [], [], "excess L0-1-c, %"
    for number, series in enumerate(lines):
        figures = [figure for row in series if (figure := row.metric("excess_risk"))]
        sizes, means = [row.settings[SIZE] for row in series], [100 * f.mean for f in figures]
        halves = [100 * (each.half or 0) for each in figures]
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
