"""The table for a paper, with each column's best value in bold and a self-contained caption."""

from collections.abc import Sequence

from abstain.reports import notes
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.significance import table_tests
from abstain.reports.tables.marks import has_best_mean, on_marks, significance_mark
from abstain.reports.tables.table import (
    Cells,
    ResultTable,
    metric_cell,
    published_cells,
    with_units,
    without_empty_columns,
)


def printed_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> ResultTable:
    """Build the table for a paper. Its first note is the caption."""
    options = options or ReportOptions()
    rows = [row for block in blocks for row in block.rows]
    ranked = [column for column in options.chosen() if column.is_ranked]
    tests = table_tests(blocks, options)
    seed_counts_differ = len({len(row.finished) for row in rows}) > 1
    any_failed = any(row.count("failed") for row in rows)

    def line(block: Block, row: Row) -> tuple[Cells, list[str]]:
        cells = [
            ("method", row.label),
            ("seeds", str(len(row.finished)) if seed_counts_differ else ""),
            ("failed", str(row.count("failed")) if any_failed else ""),
        ]
        for column in options.chosen():
            text = metric_cell(row, column.metric, column.split, options.spread)
            if column.is_ranked:
                text += significance_mark(block, row, column.metric, tests, options)
            cells += [(column.heading, text), *published_cells(row, column, options)]
        return cells, [x.heading for x in ranked if has_best_mean(block, row, x.metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = [f"{block.data}, {block.costs}" for block in blocks]
    footnotes = [
        *notes.on_columns(header, options),
        *notes.on_shifts(blocks, options),
        *notes.fixed_test_sets(blocks),
        *notes.brief_departures(rows),
        *notes.remarks(rows),
        f"Training: {notes.budgets(rows, compared='paper' in header)}.",
    ]
    finished = [row for row in rows if row.finished]
    sentences = [
        notes.what_is_shown(blocks, options, notes.seeds(finished) if finished else ""),
        *notes.on_search(rows),
        on_marks(blocks, tests, options, ranked),
        *notes.on_temperatures(blocks, options),
    ]
    caption = " ".join(filter(None, sentences))
    table = ResultTable(header, list(zip(titles, lines, strict=True)), [caption, *footnotes])
    return with_units(table, blocks, options)
