"""Comparing methods over several data sets: one figure for each, mean ranks, and tests of those."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, count

import numpy as np

from abstain.config.identity import grouped, plain_key
from abstain.decisions.measures import higher_is_better
from abstain.reports.options import Column, ReportOptions, split_metric
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL, holm

_DECIMALS = 10  # so that means which differ only in the order of their sum are tied


@dataclass(frozen=True)
class Summary:
    """One metric of each method on each block, that is, on each data set and cost.

    Args:
        methods: by label, the method's row in each block where it has a figure.
        ranked: the labels of the methods that have a figure in every block.
        scores: [data sets, ranked], each one's mean figure, negated if higher is better.
        ranks: [data sets, ranked], from 1 for the best. The costs of one data set are no
            independent evidence, and nor are its variants with noise. So they are averaged.
    """

    metric: str
    blocks: list[Block]
    methods: dict[str, dict[Block, Row]]
    ranked: list[str]
    scores: np.ndarray
    ranks: np.ndarray

    @property
    def heading(self) -> str:
        return Column(self.metric).heading

    @property
    def data_sets(self) -> int:
        """The number of independent data sets."""
        return len(self.ranks)

    @property
    def mean_ranks(self) -> dict[str, float]:
        return dict(zip(self.ranked, self.ranks.mean(0).tolist(), strict=True))


@dataclass(frozen=True)
class RankTests:
    """Friedman's test over the data sets, and then a test of each pair of methods.

    Args:
        friedman_p: None with fewer than three methods or two data sets.
        different: the pairs that differ by Wilcoxon's signed-rank test with Holm's correction.
        data_sets_needed: with fewer than these, no pair can differ, whatever its figures.
    """

    friedman_p: float | None
    different: set[frozenset[str]]
    data_sets_needed: int


def make_summary(blocks: Sequence[Block], options: ReportOptions) -> Summary | None:
    """Summarise the first compared column, or return None if fewer than two data sets have it."""
    metric = options.compared_metrics()[0]
    blocks = [block for block in blocks if block.best(metric)]
    if len({block.data for block in blocks}) < 2:
        return None
    from scipy.stats import rankdata  # which is slow to import

    methods = _rows_by_method(blocks, metric, [plain_key(key) for key in options.select])
    ranked = [label for label, rows in methods.items() if len(rows) == len(blocks)]
    scores = []
    ranks = []
    for group in grouped(blocks, lambda block: block.source):
        by_block = np.array(
            [[_score(methods[label][block], metric) for label in ranked] for block in group]
        )
        scores.append(by_block.mean(0).round(_DECIMALS))
        ranks.append(rankdata(by_block, axis=1).mean(0))
    return Summary(metric, blocks, methods, ranked, np.array(scores), np.array(ranks))


def rank_tests(summary: Summary) -> RankTests:
    """Test the ranked methods, of which there must be two or more, over the data sets."""
    from scipy.stats import friedmanchisquare, wilcoxon  # which are slow to import

    methods = len(summary.ranked)
    # The lowest p-value that n data sets can give is 2 / 2ⁿ.
    needed = next(n for n in count(2) if math.comb(methods, 2) * 2 / 2**n < LEVEL)
    friedman_p = None
    if methods > 2 and summary.data_sets > 1:
        all_tied = not np.ptp(summary.ranks, axis=1).any()
        friedman_p = 1.0 if all_tied else float(friedmanchisquare(*summary.ranks.T).pvalue)
    if summary.data_sets < needed or (friedman_p is not None and friedman_p >= LEVEL):
        return RankTests(friedman_p, set(), needed)

    scores = dict(zip(summary.ranked, summary.scores.T, strict=True))
    p_values = {}
    for one, other in combinations(summary.ranked, 2):
        gaps = (scores[one] - scores[other]).round(_DECIMALS)
        p_values[frozenset((one, other))] = float(wilcoxon(gaps).pvalue) if gaps.any() else 1.0
    adjusted = zip(p_values, holm(list(p_values.values())), strict=True)
    return RankTests(friedman_p, {pair for pair, p in adjusted if p < LEVEL}, needed)


def distinct(labels: Iterable[str]) -> list[str]:
    """Number any label that repeats.

    >>> distinct(["a", "b", "a"])
    ['a', 'b', 'a (2)']
    """
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return numbered


def _rows_by_method(
    blocks: Sequence[Block], metric: str, selected: Sequence[str]
) -> dict[str, dict[Block, Row]]:
    """Match the rows of different blocks, and keep those that have the metric.

    A method with one row in each block is one method, whatever settings each data set gave it.
    Where it has several rows, their settings tell them apart, except those that --select chose.
    """

    def name_of(row: Row) -> str:
        return row.with_effort(row.objective)

    counts = [Counter(map(name_of, block.rows)) for block in blocks]
    repeated = {name for in_block in counts for name, rows in in_block.items() if rows > 1}
    methods: dict[str, dict[Block, Row]] = {}
    for block in blocks:
        labels = (
            row.label_without(*selected) if name_of(row) in repeated else name_of(row)
            for row in block.rows
        )
        for label, row in zip(distinct(labels), block.rows, strict=True):
            rows = methods.setdefault(label, {})
            if row.metric(metric):
                rows[block] = row
    return methods


def _score(row: Row, metric: str) -> float:
    estimate = row.metric(metric)
    assert estimate
    sign = -1 if higher_is_better(split_metric(metric)[1]) else 1
    return round(sign * estimate.mean, _DECIMALS)
