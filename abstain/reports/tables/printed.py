"""The table for a paper: the best of each column in bold, and a caption that stands alone."""

import re
from collections.abc import Sequence

from abstain.reports import notes
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL
from abstain.reports.tables.table import (
    Cells,
    Table,
    in_own_unit,
    metric_cells,
    without_empty_columns,
)


def printed_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> Table:
    """Make the table. Its first note is the caption."""
    options = options or ReportOptions()
    rows = [row for block in blocks for row in block.rows]
    ranked = {each.heading: each.metric for each in options.chosen() if each.is_ranked}
    uneven = len({len(row.finished) for row in rows}) > 1

    def line(block: Block, row: Row) -> tuple[Cells, list[str]]:
        cells = [("method", row.label), ("seeds", str(len(row.finished)) * uneven)]
        cells.append(("failed", str(row.count("failed")) * any(r.count("failed") for r in rows)))
        for name, text in metric_cells(row, options):
            cells.append(
                (name, text + "†" * (name in ranked and block.is_winner(row, ranked[name])))
            )
        return cells, [name for name, metric in ranked.items() if _is_lowest(block, row, metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = [f"{block.data}, {block.costs}" for block in blocks]
    below = [
        *notes.on_columns(header, options),
        *notes.on_shifts(blocks, options),
        *notes.fixed_test_sets(blocks),
        *(re.sub(r"(?i)^(\w+): (?=\1 )", "", each) for each in notes.departures(rows, _brief)),
        *notes.remarks(rows),
        f"Training: {notes.budgets(rows, compared='paper' in header)}.",
    ]
    caption = _caption(blocks, options, compares=bool(ranked))
    return in_own_unit(
        Table(header, list(zip(titles, lines, strict=True)), [caption, *below]), blocks
    )


def _brief(departure: str) -> str:
    """Keep what was done. In a user's paper, "the paper" would mean that one."""
    return notes.first_sentence(departure.partition(", not ")[0])


def _is_lowest(block: Block, row: Row, metric: str) -> bool:
    """Return whether the row has rivals, and none that is lower as printed."""
    best = block.lowest(metric)
    least, own = best and best.metric(metric), row.metric(metric)
    if not (least and own and block.finished[1:]):
        return False
    return row.number(metric, own.mean) == row.number(metric, least.mean)


def _caption(blocks: Sequence[Block], options: ReportOptions, compares: bool) -> str:
    rows = [row for block in blocks for row in block.finished]
    repeated = any(len(row.finished) > 1 for row in rows)
    caption = notes.what_is_shown(blocks, options, notes.seeds(rows) if rows else "")
    caption += "" if repeated else " One seed, so there is no spread and no test."
    if compares and any(block.finished[1:] for block in blocks):
        caption += " Bold: the lowest mean."
        if repeated:
            corrected = any(row.overlap for row in rows)
            caption += (
                " †: below every other by a two-sided paired t-test over the seeds"
                + ", with Nadeau and Bengio's correction" * corrected
                + f", at p < {LEVEL}."
            )
    return caption
