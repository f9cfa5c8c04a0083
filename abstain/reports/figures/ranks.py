"""The critical-difference diagram: the methods' mean ranks, with bars over those that are alike."""

import io
import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import TICKLEFT, TICKRIGHT
from matplotlib.ticker import MaxNLocator

from abstain.decisions.costs import LOSS
from abstain.reports import notes
from abstain.reports.figures.column import PRINT_STYLE, WIDTH
from abstain.reports.figures.layout import (
    BLUE,
    Caption,
    FigureLayout,
    Printed,
    RenderedFigure,
    figure_style,
    wrap_label,
)
from abstain.reports.statistics import LEVEL, format_p
from abstain.reports.summary import RankTests, Summary, rank_tests
from abstain.runtime.messages import pluralize
from abstain.runtime.text import to_csv

_MOST_METHODS = 24
_BAR: dict[str, Any] = {"color": BLUE, "linewidth": 3, "solid_capstyle": "round"}
# These lengths are in inches.
_AXIS_HEIGHT = 0.42
_BAR_SPACING = 0.08
_TEXT_HEIGHT = 0.125
_LABEL_GAP = 0.05

_LABEL_OFFSET = 6  # points
_PADDING = 0.04  # beside the labels, as a share of the figure's width
_WIDEST_MARGIN = 0.45  # so that an axis remains beside the widest of letters

Clique = tuple[int, int]  # the places of its first and last method


class Reach(NamedTuple):
    """A label's width as a share of the figure's, and its line's share of the axis from its end."""

    width: float
    from_end: float


@figure_style()
def critical_difference(summary: Summary) -> RenderedFigure:
    """Draw the mean ranks of a summary that ranks at least two methods."""
    tests = rank_tests(summary)
    ordered = sorted(summary.mean_ranks.items(), key=lambda pair: pair[1])
    ranks = dict(ordered[:_MOST_METHODS])
    bars = cliques(list(ranks), tests.different)
    plain = all(block.costs.is_plain for block in summary.blocks)
    heading = summary.heading if plain else summary.heading.replace(LOSS, "cost")
    title = f"Mean ranks by {heading} over {pluralize(summary.data_sets, 'data set')}"
    remark = _remark(summary, tests)

    records = [
        {"method": label, "mean_rank": rank, "differs_from": _rivals(label, summary, tests)}
        for label, rank in ordered
    ]

    pdf, height = _in_print(ranks, len(ordered), bars)

    caption = Caption("", [remark], remark)
    layout = FigureLayout(title, caption, (1, 1), height + 0.5, ["no significant difference"])
    _draw(layout.axes[0, 0], ranks, len(ordered), bars, label_width=40)
    return layout.picture([Line2D([], [], **_BAR)], Printed(pdf, to_csv(records)))


def cliques(methods: Sequence[str], different: set[frozenset[str]]) -> list[Clique]:
    """Return the longest stretches of neighbouring methods of which no two differ.

    >>> cliques("abcd", {frozenset("ac"), frozenset("ad"), frozenset("cd")})
    [(0, 1), (1, 2)]
    """

    def are_alike(first: int, last: int) -> bool:
        return different.isdisjoint(map(frozenset, combinations(methods[first : last + 1], 2)))

    stretches: list[Clique] = []
    for first in range(len(methods)):
        last = max(end for end in range(first, len(methods)) if are_alike(first, end))
        if last > first and not (stretches and last <= stretches[-1][1]):
            stretches.append((first, last))
    return stretches


def _in_print(ranks: dict[str, float], worst: int, bars: Sequence[Clique]) -> tuple[bytes, float]:
    """Return the PDF for one column of a paper, and its height in inches."""
    with matplotlib.rc_context(PRINT_STYLE):
        figure = Figure(figsize=(WIDTH, 1))
        height = _AXIS_HEIGHT + _draw(figure.subplots(), ranks, worst, bars, label_width=18)
        figure.set_figheight(height)
        figure.subplots_adjust(bottom=0, top=1 - _AXIS_HEIGHT / height)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), height


def _draw(
    panel: Axes, ranks: dict[str, float], worst: int, bars: Sequence[Clique], label_width: int
) -> float:
    """Draw the diagram across its figure, and return the inches that it needs below its axis.

    The better half of the methods is named on the left, and the rest on the right. The axis runs
    from 1 to `worst`.
    """
    values = list(ranks.values())
    for number, (first, last) in enumerate(bars, start=1):
        ends = values[first], values[last]
        panel.plot(ends, [number * _BAR_SPACING] * 2, marker="|", clip_on=False, zorder=3, **_BAR)

    labels = list(ranks)
    middle = math.ceil(len(labels) / 2)
    bottom = 0.0
    reaches: list[list[Reach]] = []
    for side, is_left in ((labels[:middle], True), (labels[middle:][::-1], False)):
        depth = len(bars) * _BAR_SPACING + _LABEL_GAP
        reaches.append([])
        for label in side:
            rank = ranks[label]
            text = wrap_label(f"{label} ({rank:.2f})", label_width)
            text_height = _TEXT_HEIGHT * len(text.splitlines()) + _LABEL_GAP
            width = _draw_method(panel, text, rank, depth + text_height / 2, is_left)
            from_end = (rank - 1 if is_left else worst - rank) / (worst - 1)
            reaches[-1].append(Reach(width, from_end))
            depth += text_height
        bottom = max(bottom, depth)

    left, right = _margins(reaches)
    panel.figure.subplots_adjust(left=left, right=1 - right)
    panel.set(xlim=(1, worst), ylim=(bottom, 0), yticks=[], xlabel="mean rank")
    panel.grid(visible=False)
    panel.spines[["left", "bottom"]].set_visible(False)
    panel.spines["top"].set_visible(True)
    panel.xaxis.tick_top()
    panel.xaxis.set_label_position("top")
    panel.xaxis.set_major_locator(MaxNLocator(9, integer=True))
    return bottom


def _draw_method(panel: Axes, text: str, rank: float, depth: float, is_left: bool) -> float:
    """Draw a line down from the rank to a label. Return its width, as a share of the figure's."""
    panel.plot([rank, rank], [0, depth], color="black", linewidth=0.7, clip_on=False)
    marker = TICKLEFT if is_left else TICKRIGHT
    panel.plot(
        rank, depth, marker=marker, color="black", markeredgewidth=0.7, markersize=4, clip_on=False
    )
    annotation = panel.annotate(
        text,
        (rank, depth),
        (-_LABEL_OFFSET if is_left else _LABEL_OFFSET, 0),
        textcoords="offset points",
        ha="right" if is_left else "left",
        va="center",
        annotation_clip=False,
    )
    return float(annotation.get_window_extent().width / panel.figure.bbox.width)


def _margins(reaches: Sequence[Sequence[Reach]]) -> list[float]:
    """Return the left and right margins that keep all labels in the figure, as shares of its width.

    A label may lie under the axis. So narrower margins make a longer axis, which again allows
    narrower margins. A few rounds of that come close to the least.
    """
    axis_width = 0.0
    for _ in range(4):
        margins = [
            _PADDING + max(0, *(reach.width - reach.from_end * axis_width for reach in side))
            for side in reaches
        ]
        axis_width = max(0, 1 - sum(margins))
    return [min(margin, _WIDEST_MARGIN) for margin in margins]


def _rivals(label: str, summary: Summary, tests: RankTests) -> str:
    different = (other for other in summary.ranked if {label, other} in tests.different)
    return "; ".join(different)


def _remark(summary: Summary, tests: RankTests) -> str:
    sentences = [
        "Rank 1 is the best. A bar joins methods that do not differ significantly, by Wilcoxon's "
        f"signed-rank test over the data sets with Holm's correction, at p < {LEVEL}."
    ]
    if tests.friedman_p is not None:
        p = format_p(tests.friedman_p)
        relation = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
        consequence = ", so no pair is tested" if tests.friedman_p >= LEVEL else ""
        sentences.append(f"Friedman's test gives p {relation}{consequence}.")
    if summary.data_sets < tests.data_sets_needed:
        sentences.append(
            f"It takes at least {tests.data_sets_needed} data sets to tell any two of "
            f"{len(summary.ranked)} methods apart, so the bar does not show that they are equal."
        )
    if len(summary.ranked) > _MOST_METHODS:
        sentences.append(f"Only the best {_MOST_METHODS} of {len(summary.ranked)} are drawn.")
    if len(summary.ranked) < len(summary.methods):
        sentences.append("Methods that lack a data set are left out.")
    sentences += notes.on_search([row for block in summary.blocks for row in block.finished])
    return " ".join(sentences)
