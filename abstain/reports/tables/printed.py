"""The table for a paper, with each column's best value in bold and a self-contained caption."""

from collections.abc import Sequence

from abstain.decisions.measures import higher_is_better
from abstain.reports import notes
from abstain.reports.options import Column, ReportOptions, split_metric
from abstain.reports.rows import Block, Row
from abstain.reports.significance import PairedTests, table_tests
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


def significance_mark(
    block: Block, row: Row, metric: str, tests: PairedTests, options: ReportOptions
) -> str:
    """Return the mark that follows a figure, which is often empty. `on_marks` explains it."""
    if options.against:
        return tests.mark(row, metric)
    return "†" if tests.is_winner(block, row, metric) else ""


def has_best_mean(block: Block, row: Row, metric: str) -> bool:
    """Return whether the block has several finished rows and this one is best after rounding."""
    best_row = block.best(metric)
    best = best_row and best_row.metric(metric)
    estimate = row.metric(metric)
    if not (best and estimate and block.finished[1:]):
        return False
    return row.number(metric, estimate.mean) == row.number(metric, best.mean)


def on_marks(
    blocks: Sequence[Block], tests: PairedTests, options: ReportOptions, ranked: Sequence[Column]
) -> str:
    """Return the sentences of a caption that explain the bold figures and the marks, if any."""
    repeated = any(len(row.finished) > 1 for block in blocks for row in block.finished)
    sentences = [] if repeated else ["One seed, so there is no spread and no test."]
    if ranked and any(block.finished[1:] for block in blocks):
        any_rising = any(higher_is_better(split_metric(column.metric)[1]) for column in ranked)
        sentences.append(f"Bold: the {'best' if any_rising else 'lowest'} mean.")
        if repeated and options.against:
            sentences.append(notes.on_against(blocks, tests, options))
        elif repeated:
            relation = "better than" if any_rising else "below"
            test = notes.paired_test(blocks, tests, options)
            sentences.append(f"†: {relation} every other by {test}.")
    return " ".join(sentences)
