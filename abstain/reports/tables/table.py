"""The table of results as plain-text cells. Each output format escapes them in its own way."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from abstain.config.identity import grouped
from abstain.decisions.costs import LOSS
from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import Column, ReportOptions, split_metric
from abstain.reports.rows import COSTS, Block, Row
from abstain.reports.significance import PairedTests, table_tests
from abstain.reports.statistics import format_p
from abstain.reports.tables.marks import has_best_mean, on_bold, on_marks, significance_mark

Cells = list[tuple[str, str]]  # (heading, text) pairs
# The rules beside which a table shows each method's own, by their headings.
_ALTERNATIVES = {"never": "never_abstain", "threshold": "best_threshold"}


@dataclass(frozen=True)
class Line:
    """A row's cells, and the headings of those that are bold."""

    cells: list[str]
    bold: Collection[str]


Section = tuple[str, list[Line]]  # (title, lines)


@dataclass(frozen=True)
class ResultTable:
    """A table of results: the column headings, one titled section per block, and the notes."""

    header: list[str]
    sections: list[Section]
    notes: list[str]

    def with_headings(self, rename: Callable[[str], str]) -> "ResultTable":
        """Return the same table with `rename` applied to each column's heading."""
        sections = [
            (title, [Line(line.cells, list(map(rename, line.bold))) for line in lines])
            for title, lines in self.sections
        ]
        return ResultTable(list(map(rename, self.header)), sections, self.notes)

    def marked(self, line: Line, escape: Callable[[str], str], bold: str) -> list[str]:
        """Return a line's escaped cells. Bold cells are put into the format string `bold`."""
        return [
            bold.format(escape(cell)) if name in line.bold else escape(cell)
            for name, cell in zip(self.header, line.cells, strict=True)
        ]


def make_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> ResultTable:
    """Make the table for a screen, which has more columns and notes than that for a paper."""
    options = options or ReportOptions()
    ranked = [column for column in options.chosen() if column.is_ranked]
    tests = table_tests(blocks, options)

    def line(block: Block, row: Row) -> tuple[Cells, list[str]]:
        cells = [("method", row.label), ("seeds", str(len(row.finished)))]
        cells += [
            ("failed", str(row.count("failed"))),
            ("pending", str(row.count("pending") or "")),
        ]
        for column in options.chosen():
            text = metric_cell(row, column.metric, column.split, options.spread)
            if column.is_ranked:
                text += significance_mark(block, row, column.metric, tests, options)
            cells.append((column.heading, text))
            if options.against and column.is_ranked:
                cells.append(("p", format_p(tests.p(row, column.metric))))
            cells += published_cells(row, column, options)
        if not options.columns:
            for name, metric in _ALTERNATIVES.items():
                estimate = row.metric(metric)
                cells.append((name, row.number(metric, estimate.mean) if estimate else "-"))
        if not (options.columns or options.against):
            cells.append(("p", format_p(tests.p(row, "abstention_loss"))))
        return cells, [x.heading for x in ranked if has_best_mean(block, row, x.metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = (f"{block.data}, {block.costs}, {notes.budgets(block.rows)}" for block in blocks)
    legend = [notes.what_is_shown(blocks, options), *notes.fixed_test_sets(blocks)]
    search = notes.on_search([row for block in blocks for row in block.rows])
    if search:
        legend.append(" ".join(search))
    legend += _on_comparisons(blocks, header, tests, options)
    legend += notes.on_columns(header, options, blocks)
    legend += notes.on_temperatures(blocks, options)
    legend += notes.on_shifts(blocks, options)
    legend += _provenance(blocks)
    table = ResultTable(header, list(zip(titles, lines, strict=True)), legend)
    return with_units(table, blocks, options)


def _on_comparisons(
    blocks: Sequence[Block], header: Sequence[str], tests: PairedTests, options: ReportOptions
) -> list[str]:
    """Return the note that explains the marks and the column p, if rows are compared."""
    ranked = [column for column in options.chosen() if column.is_ranked]
    has_rivals = bool(ranked) and any(block.finished[1:] for block in blocks)
    sentences = []
    if options.against:
        if has_rivals:
            sentences.append(on_bold(ranked))
        sentences.append(notes.on_against(blocks, tests, options))
        if tests.count:
            sentences.append("p is the corrected p-value.")
    elif has_rivals:
        sentences.append(on_marks(blocks, tests, options, ranked))
        if "p" in header:
            sentences.append("p is the p-value against the row with the lowest mean.")
    return [" ".join(sentences)] if sentences else []


def with_units(table: ResultTable, blocks: Sequence[Block], options: ReportOptions) -> ResultTable:
    """Add its unit to the heading of each column that holds a metric."""
    metrics = _ALTERNATIVES | {column.heading: column.metric for column in options.chosen()}

    def labelled(heading: str) -> str:
        if heading not in metrics:
            return heading
        return heading_with_unit(heading, metrics[heading], blocks)

    return with_loss_as_cost(table.with_headings(labelled), blocks)


def heading_with_unit(heading: str, metric: str, blocks: Sequence[Block]) -> str:
    """Return a heading such as "error (%)". A cost has a unit only if all blocks share one."""
    _, name = split_metric(metric)
    if name not in COSTS:
        return f"{heading} (nats)" if name == "nll" else f"{heading} (%)"
    unit, *others = {"%" if block.costs.is_plain else block.costs.unit for block in blocks}
    return f"{heading} ({unit})" if unit and not others else heading


def with_loss_as_cost(table: ResultTable, blocks: Sequence[Block]) -> ResultTable:
    """If any block has prices of its own, call the loss "cost", and add a note on its unit."""
    if all(block.costs.is_plain for block in blocks):
        return table

    def renamed(text: str) -> str:
        return text.replace(f"an {LOSS}", "a cost").replace(LOSS, "cost")

    first, *others = (
        renamed(note).replace(" Always abstaining costs c.", "") for note in table.notes
    )
    first += " Costs are means per case, in the unit of the prices."
    if any(block.costs.is_plain for block in blocks):
        first += " Where the only price is c, they are in % of the price of a mistake."
    return replace(table.with_headings(renamed), notes=[first, *others])


def without_empty_columns(
    blocks: Sequence[Block], line: Callable[[Block, Row], tuple[Cells, list[str]]]
) -> tuple[list[str], list[list[Line]]]:
    """Return the header and each block's lines, leaving out columns that are empty in every row.

    `line` returns a row's cells and the headings of its bold cells.
    """
    by_block = [[line(block, row) for row in block.rows] for block in blocks]
    all_rows = [cells for block_rows in by_block for cells, _ in block_rows]
    kept = [n for n in range(len(all_rows[0])) if any(cells[n][1] for cells in all_rows)]
    lines = [
        [Line([cells[n][1] for n in kept], bold) for cells, bold in block_rows]
        for block_rows in by_block
    ]
    return [all_rows[0][n][0] for n in kept], lines


def published_cells(row: Row, column: Column, options: ReportOptions) -> Cells:
    """Return the paper's figure for a column, if it was asked for and the paper has that metric."""
    if not (options.published and column.split == "test" and column.metric in METRICS):
        return []
    return [("paper", f"{100 * row.published[column.metric]:.2f}" if row.published else "")]


def metric_cell(
    row: Row, metric: str, split: str = "test", spread: str = "ci95", seeds: int | None = None
) -> str:
    """Format a metric as "mean ± spread", adding the number of seeds if some lack the metric.

    `seeds` is how many there should be. By default it is as many as the row has finished.
    """
    estimate = row.metric(metric, split)
    if estimate is None:
        return "-"
    width = estimate.std if spread == "std" else estimate.half
    interval = "" if width is None else f" ± {row.number(metric, width)}"
    seed_count = f" ({estimate.count})" if estimate.count < (seeds or len(row.finished)) else ""
    return f"{row.number(metric, estimate.mean)}{interval}{seed_count}"


def _provenance(blocks: Sequence[Block]) -> list[str]:
    """Return notes on changes to the methods, on how metrics were measured, and on hardware."""
    rows = [row for block in blocks for row in block.rows]
    sentences = []
    for group in grouped(rows, lambda row: row.data):
        data = group[0].data
        if group[0].cites_paper:
            sentences += [
                f"Departure from the paper on {data}. {x}" for x in notes.departures(group)
            ]
        else:
            sentences += [f"Note on {data}. {x}" for x in notes.brief_departures(group)]
    sentences += notes.remarks(rows)
    names = notes.hardware(rows)
    if names:
        sentences.append(f"Trained on {names}.")
    return sentences
