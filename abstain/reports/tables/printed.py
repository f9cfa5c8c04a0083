"""The table for a paper, with each column's best value in bold and a self-contained caption."""

import re
from collections.abc import Sequence

from abstain.reports import notes
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL
from abstain.reports.tables.table import (
    Cells,
    ResultTable,
    in_own_unit,
    metric_cells,
    without_empty_columns,
)


def printed_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> ResultTable:
    """Build the table for a paper. Its first note is the caption."""
    options = options or ReportOptions()
    rows = [row for block in blocks for row in block.rows]
    ranked = {column.heading: column.metric for column in options.chosen() if column.is_ranked}
    seed_counts_differ = len({len(row.finished) for row in rows}) > 1
    any_failed = any(row.count("failed") for row in rows)

    def line(block: Block, row: Row) -> tuple[Cells, list[str]]:
        cells = [
            ("method", row.label),
            ("seeds", str(len(row.finished)) if seed_counts_differ else ""),
            ("failed", str(row.count("failed")) if any_failed else ""),
        ]
        for name, text in metric_cells(row, options):
            is_winner = name in ranked and block.is_winner(row, ranked[name])
            cells.append((name, text + "†" if is_winner else text))
        return cells, [name for name, metric in ranked.items() if _is_lowest(block, row, metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = [f"{block.data}, {block.costs}" for block in blocks]
    footnotes = [
        *notes.on_columns(header, options),
        *notes.on_shifts(blocks, options),
        *notes.fixed_test_sets(blocks),
        *(re.sub(r"(?i)^(\w+): (?=\1 )", "", note) for note in notes.departures(rows, _brief)),
        *notes.remarks(rows),
        f"Training: {notes.budgets(rows, compared='paper' in header)}.",
    ]
    caption = _caption(blocks, options, compares=bool(ranked))
    return in_own_unit(
        ResultTable(header, list(zip(titles, lines, strict=True)), [caption, *footnotes]), blocks
    )


def _brief(departure: str) -> str:
    """Shorten a departure from the paper to what was done, without the comparison.

    In a user's own paper, "the paper" would be read as meaning that paper.
    """
    return notes.first_sentence(departure.partition(", not ")[0])


def _is_lowest(block: Block, row: Row, metric: str) -> bool:
    """Return whether the block has several finished rows and this one is lowest after rounding."""
    best = block.lowest(metric)
    lowest = best and best.metric(metric)
    estimate = row.metric(metric)
    if not (lowest and estimate and block.finished[1:]):
        return False
    return row.number(metric, estimate.mean) == row.number(metric, lowest.mean)


def _caption(blocks: Sequence[Block], options: ReportOptions, compares: bool) -> str:
    rows = [row for block in blocks for row in block.finished]
    repeated = any(len(row.finished) > 1 for row in rows)
    caption = notes.what_is_shown(blocks, options, notes.seeds(rows) if rows else "")
    if not repeated:
        caption += " One seed, so there is no spread and no test."
    if compares and any(block.finished[1:] for block in blocks):
        caption += " Bold: the lowest mean."
        if repeated:
            caption += " †: below every other by a two-sided paired t-test over the seeds"
            if any(row.overlap for row in rows):
                caption += ", with Nadeau and Bengio's correction"
            caption += f", at p < {LEVEL}."
    return caption
