"""The effect of the cost, as in the paper's Figure 4, and the effect of the sample size."""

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
    """Plot each test metric against the cost of abstaining, with one line per series of rows."""
    rows = [row for series in lines for row in series]
    remark += "Test figures: means over the seeds, with 95% intervals where there are several."
    legend = [*(series[0].label for series in lines), "always abstaining"]
    layout = FigureLayout(
        f"The effect of the cost on {rows[0].data}", make_caption(rows, remark), (1, 3), 3.1, legend
    )
    names = axis_names(rows[0])
    x_name = "cost of abstaining, c" if rows[0].costs.is_plain else "price of a review"
    costs = sorted({row.cost for row in rows})
    paper_series = []
    for panel, (metric, name) in zip(layout.axes[0], names.items(), strict=True):
        handles = []
        scale = rows[0].scale(metric)
        for number, series in enumerate(lines):
            estimates = [row.metric(metric) for row in series]
            means = [scale * estimate.mean if estimate else math.nan for estimate in estimates]
            widths = (estimate.half if estimate else None for estimate in estimates)
            half_widths = [math.nan if width is None else scale * width for width in widths]
            line_costs = [row.cost for row in series]
            panel.errorbar(
                line_costs,
                means,
                half_widths,
                fmt="none",
                ecolor=line_style(number)["color"],
                capsize=2,
            )
            handles += panel.plot(line_costs, means, markersize=5, **line_style(number))
            paper_series.append(_series(legend[number], name, line_costs, means, half_widths))
        panel.sharex(layout.axes[0, 0])
        top = min(panel.get_ylim()[1], 104 if scale == 100 else math.inf)
        panel.set(xlabel=x_name, ylabel=name, ylim=(0, top))
        if len(costs) <= 6:
            panel.set_xticks(costs, [f"{cost:g}" for cost in costs])
    always_abstain = {
        row.cost: row.metric("abstention_loss", rule="always_abstain") for row in rows
    }
    baseline = []
    for cost in costs:
        measured = always_abstain[cost]
        baseline.append(rows[0].scale("abstention_loss") * (measured.mean if measured else cost))
    handles += layout.axes[0, 0].plot(costs, baseline, ":", color=GREY)
    return layout.picture(handles, column_figure(paper_series, x_name, [*names.values()]))


@figure_style()
def sample_effect(lines: Sequence[Sequence[Row]], remark: str = "") -> RenderedFigure:
    """Plot the excess risk against the number of training rows, one line per series of rows."""
    rows = [row for series in lines for row in series]
    remark += "Means over the seeds, with 95% intervals where there are several."
    legend = [series[0].label_without(SIZE) for series in lines]
    title = f"The excess over the Bayes risk on {rows[0].data} data, {rows[0].costs}"
    layout = FigureLayout(title, make_caption(rows, remark), (1, 1), 4.2, legend)
    name = f"excess {axis_names(rows[0])['abstention_loss']}"
    scale = rows[0].scale("excess_risk")
    panel = layout.axes[0, 0]
    handles = []
    paper_series = []
    for number, series in enumerate(lines):
        estimates = list(filter(None, (row.metric("excess_risk") for row in series)))
        sizes = [row.settings[SIZE] for row in series]
        means = [scale * estimate.mean for estimate in estimates]
        half_widths = [scale * (estimate.half or 0) for estimate in estimates]
        panel.errorbar(
            sizes, means, half_widths, fmt="none", ecolor=line_style(number)["color"], capsize=2
        )
        handles += panel.plot(sizes, means, markersize=5, **line_style(number))
        paper_series.append(_series(legend[number], name, sizes, means, half_widths))
    logarithmic(panel)
    panel.set(xlabel="training rows", ylabel=name)
    panel.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    ticks = sorted({row.settings[SIZE] for row in rows})
    if len(ticks) <= 10:
        panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
        panel.set_xticks([], minor=True)
    return layout.picture(handles, column_figure(paper_series, "training rows", [name], log=True))


def _series(
    label: str, name: str, x: list[float], means: list[float], half_widths: list[float]
) -> Series:
    return Series(
        label, name, x, means, (np.subtract(means, half_widths), np.add(means, half_widths))
    )
