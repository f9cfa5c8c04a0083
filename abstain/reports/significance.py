"""The paired tests behind a table's marks and p-values, corrected for how many there are.

A table makes a claim for every data set, cost, column and row. Holm's correction over all of them
keeps the chance that the table makes any false claim at `LEVEL`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from abstain.decisions.measures import higher_is_better
from abstain.reports.options import ReportOptions, split_metric
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL, Estimate, holm
from abstain.runtime.errors import InputError, unknown_name

WORSE = "•"
BETTER = "◦"


@dataclass(frozen=True)
class PairedTests:
    """Each row's test against the reference row of its block, for each metric.

    Args:
        gaps: by row and metric, the row's figure less the reference's, with the corrected p-value.
            The interval is that of the single difference.
        references: by block and metric, the row against which the others are tested.
        count: the number of tests that the correction allows for.
    """

    gaps: dict[tuple[Row, str], Estimate]
    references: dict[tuple[Block, str], Row]
    count: int

    def p(self, row: Row, metric: str) -> float | None:
        gap = self.gaps.get((row, metric))
        return gap.p if gap else None

    def mark(self, row: Row, metric: str) -> str:
        """Return `WORSE` or `BETTER` if the row differs significantly from its reference, or ""."""
        p = self.p(row, metric)
        if p is None or p >= LEVEL:
            return ""
        is_higher = self.gaps[row, metric].mean > 0
        return BETTER if is_higher == higher_is_better(split_metric(metric)[1]) else WORSE

    def is_winner(self, block: Block, row: Row, metric: str) -> bool:
        """Return whether the row is the reference, and all others of its block are worse."""
        if self.references.get((block, metric)) is not row:
            return False
        marks = {self.mark(other, metric) for other in block.finished if other is not row}
        return marks == {WORSE}


def table_tests(blocks: Sequence[Block], options: ReportOptions) -> PairedTests:
    """Return the tests that a table shows: against the method of --against, or the best rows."""
    if options.against:
        return against_method(blocks, options.compared_metrics(), options.against)
    return against_best(blocks, options.compared_metrics(), options.corrected)


def against_best(
    blocks: Sequence[Block], metrics: Sequence[str], corrected: bool = True
) -> PairedTests:
    """Test each row against the one with the best mean in its block.

    The test figures themselves have picked that row, so any two rows might have been compared. The
    correction therefore counts all pairs, and not only those that include the best row.
    """
    references = {}
    pairs = 0
    for block in blocks:
        for metric in metrics:
            best = block.best(metric)
            if best:
                references[block, metric] = best
                pairs += math.comb(sum(_can_be_tested(row, metric) for row in block.finished), 2)
    gaps = _gaps(references)
    return PairedTests(_corrected(gaps, pairs) if corrected else gaps, references, pairs)


def against_method(blocks: Sequence[Block], metrics: Sequence[str], method: str) -> PairedTests:
    """Test each row against the one that `method` names in its block."""
    known = {key for block in blocks for row in block.rows for key in row.aliases}
    if method not in known:
        raise unknown_name("method", method, known)
    references: dict[tuple[Block, str], Row] = {}
    for block in blocks:
        reference = named_row(block, method)
        if reference:
            references |= {(block, metric): reference for metric in metrics}
    gaps = _gaps(references)
    count = sum(gap.p is not None for gap in gaps.values())
    return PairedTests(_corrected(gaps, count), references, count)


def named_row(block: Block, name: str) -> Row | None:
    """Return the block's row that has this label, method or display name, if it has one.

    Where a method's defaults stand beside its tuned row, its name means the tuned one.
    """
    rows = [row for row in block.rows if name in row.aliases]
    rows = [row for row in rows if not row.is_default] or rows
    if len(rows) > 1:
        raise InputError(
            f"--against {name} fits {len(rows)} rows of {block.data}. Keep one with --select, or "
            f"give one's whole label, such as {rows[0].aliases[0]!r}."
        )
    return rows[0] if rows else None


def _can_be_tested(row: Row, metric: str) -> bool:
    estimate = row.metric(metric)
    return estimate is not None and estimate.p is not None


def _gaps(references: dict[tuple[Block, str], Row]) -> dict[tuple[Row, str], Estimate]:
    gaps = {}
    for (block, metric), reference in references.items():
        for row in block.finished:
            gap = None if row is reference else row.less(reference, metric)
            if gap:
                gaps[row, metric] = gap
    return gaps


def _corrected(
    gaps: dict[tuple[Row, str], Estimate], count: int
) -> dict[tuple[Row, str], Estimate]:
    p_values = {key: gap.p for key, gap in gaps.items() if gap.p is not None}
    adjusted = dict(zip(p_values, holm(list(p_values.values()), count), strict=True))
    return {key: replace(gap, p=adjusted.get(key)) for key, gap in gaps.items()}
