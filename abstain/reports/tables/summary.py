"""The table of methods by data sets, with mean ranks: for a screen, for a paper and as records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from abstain.config.identity import grouped
from abstain.reports import notes
from abstain.reports.options import Column, ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.significance import PairedTests
from abstain.reports.summary import Summary, distinct
from abstain.reports.tables.latex import fits_page, to_latex
from abstain.reports.tables.marks import has_best_mean, on_marks, significance_mark
from abstain.reports.tables.table import (
    Line,
    ResultTable,
    heading_with_unit,
    metric_cell,
    with_loss_as_cost,
)

_RANK = "mean rank"


def summary_table(summary: Summary, tests: PairedTests, options: ReportOptions) -> ResultTable:
    """Return a line for each method and a column for each block. The first note is the caption."""
    headings = _block_headings(summary.blocks)
    mean_ranks = {label: f"{rank:.2f}" for label, rank in summary.mean_ranks.items()}
    best_rank = min(mean_ranks.values(), key=float) if len(mean_ranks) > 1 else None
    lines = []
    for label, rows in summary.methods.items():
        cells = [label]
        bold = []
        for heading, block in zip(headings, summary.blocks, strict=True):
            row = rows.get(block)
            cells.append(_cell(block, row, summary.metric, tests, options) if row else "-")
            if row and has_best_mean(block, row, summary.metric):
                bold.append(heading)
        cells.append(mean_ranks.get(label, "-"))
        if cells[-1] == best_rank:
            bold.append(_RANK)
        lines.append(Line(cells, bold))
    header = ["method", *headings, _RANK]
    table = ResultTable(header, [("", lines)], _notes(summary, tests, options))
    return with_loss_as_cost(table, summary.blocks)


def summary_latex(table: ResultTable, label: str) -> str:
    """Return the table as LaTeX, in the first layout that fits the page.

    With many data sets, they become the lines. If the methods do not fit across the page either,
    the data sets stay the columns, and the table comes in parts.
    """
    for layout in (table, _transposed(table)):
        if fits_page(layout):
            return to_latex(layout, label, widen=True)
    parts = [[1]]
    for column in range(2, len(table.header)):
        if fits_page(_with_columns(table, [*parts[-1], column])):
            parts[-1].append(column)
        else:
            parts.append([column])
    caption, *footnotes = table.notes
    text = []
    for number, columns in enumerate(parts):
        part_notes = ["Continued." if number else caption]
        if columns is parts[-1]:
            part_notes += footnotes
        part = replace(_with_columns(table, columns), notes=part_notes)
        text.append(to_latex(part, f"{label}-part{number + 1}" if number else label))
    return "".join(text)


def summary_records(
    summary: Summary, tests: PairedTests, options: ReportOptions
) -> list[dict[str, Any]]:
    """Return a record for each method, with unrounded figures."""
    headings = _block_headings(summary.blocks)
    mean_ranks = summary.mean_ranks
    records = []
    for label, rows in summary.methods.items():
        record: dict[str, Any] = {"method": label, "metric": summary.metric}
        record["mean_rank"] = mean_ranks.get(label)
        for heading, block in zip(headings, summary.blocks, strict=True):
            row = rows.get(block)
            estimate = row.metric(summary.metric) if row else None
            record |= {
                heading: estimate and estimate.mean,
                f"{heading}_ci95": estimate and estimate.half,
                f"{heading}_std": estimate and estimate.std,
                f"{heading}_seeds": estimate.count if estimate else 0,
            }
            if options.against:
                record[f"{heading}_p_against"] = row and tests.p(row, summary.metric)
        records.append(record)
    return records


def _block_headings(blocks: Sequence[Block]) -> list[str]:
    if _one_cost_each(blocks):
        return distinct(block.data for block in blocks)
    return distinct(f"{block.data}, {block.costs}" for block in blocks)


def _one_cost_each(blocks: Sequence[Block]) -> bool:
    return len({block.data for block in blocks}) == len(blocks)


def _cell(block: Block, row: Row, metric: str, tests: PairedTests, options: ReportOptions) -> str:
    most_seeds = max(len(other.finished) for other in block.rows)
    text = metric_cell(row, metric, spread=options.spread, seeds=most_seeds)
    return text + significance_mark(block, row, metric, tests, options)


def _notes(summary: Summary, tests: PairedTests, options: ReportOptions) -> list[str]:
    blocks = summary.blocks
    rows = [row for block in blocks for row in block.finished]
    one_column = replace(options, columns=[summary.metric])
    subject = heading_with_unit(summary.heading, summary.metric, blocks)
    shown = notes.what_is_shown(blocks, one_column, notes.seeds(rows), subject)
    marks = on_marks(blocks, tests, options, [Column(summary.metric)])
    caption = [shown, *notes.on_search(rows), *notes.on_temperatures(blocks, one_column), marks]
    if len(tests.references) > len(blocks):
        caption.append("The correction also counts the tests of the report's other metrics.")

    footnotes = ["Rank 1 is the best, and ties share a rank."]
    if summary.data_sets < len(blocks):
        footnotes.append("The ranks of one data set's costs and variants are averaged first.")
    if len(summary.ranked) < len(summary.methods):
        footnotes.append("A method that lacks a data set has no rank.")
    if any(len({len(row.finished) for row in block.finished}) > 1 for block in blocks):
        footnotes.append(
            "If a figure has fewer seeds than the others, their number is in brackets."
        )
    by_cost = grouped(blocks, lambda block: str(block.costs))
    if len(by_cost) == 1:
        footnotes.append(f"Costs: {blocks[0].costs} on every data set.")
    elif _one_cost_each(blocks):
        costs = (f"{x[0].costs} on {', '.join(block.data for block in x)}" for x in by_cost)
        footnotes.append(f"Costs: {'; '.join(costs)}.")
    footnotes += [
        *notes.on_columns([], one_column),
        *notes.on_shifts(blocks, one_column),
        *notes.fixed_test_sets(blocks),
        *notes.brief_departures(rows),
        *notes.remarks(rows),
        f"Training: {notes.budgets(rows, compared=False)}.",
    ]
    return [" ".join(filter(None, caption)), *footnotes]


def _transposed(table: ResultTable) -> ResultTable:
    """Return the table with a column for each method, and the mean ranks in a last section."""
    ((_, methods),) = table.sections
    *blocks, ranks = (
        Line(
            [heading, *(method.cells[column] for method in methods)],
            [method.cells[0] for method in methods if heading in method.bold],
        )
        for column, heading in enumerate(table.header[1:], start=1)
    )
    header = ["data set", *(method.cells[0] for method in methods)]
    return ResultTable(header, [("", blocks), ("", [ranks])], table.notes)


def _with_columns(table: ResultTable, columns: Sequence[int]) -> ResultTable:
    """Return the table with only its labels and these columns."""
    ((title, lines),) = table.sections
    kept = [0, *columns]
    cut_lines = [Line([line.cells[n] for n in kept], line.bold) for line in lines]
    return ResultTable([table.header[n] for n in kept], [(title, cut_lines)], table.notes)
