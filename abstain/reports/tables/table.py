"""The table of results as plain-text cells. Each output format escapes them in its own way."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from abstain.config.identity import grouped
from abstain.decisions.costs import LOSS
from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL, Estimate

Cells = list[tuple[str, str]]  # (heading, text) pairs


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

    def marked(self, line: Line, escape: Callable[[str], str], bold: str) -> list[str]:
        """Return a line's escaped cells. Bold cells are put into the format string `bold`."""
        return [
            bold.format(escape(cell)) if name in line.bold else escape(cell)
            for name, cell in zip(self.header, line.cells, strict=True)
        ]


def make_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> ResultTable:
    """Make the table for a screen, in which only a significant winner is bold."""
    options = options or ReportOptions()
    ranked = [column for column in options.chosen() if column.is_ranked]

    def line(block: Block, row: Row) -> tuple[Cells, list[str]]:
        cells = [("method", row.label), ("seeds", str(len(row.finished)))]
        cells += [
            ("failed", str(row.count("failed"))),
            ("pending", str(row.count("pending") or "")),
        ]
        cells += metric_cells(row, options)
        if not options.columns:
            for metric, name in (("never_abstain", "never"), ("best_threshold", "threshold")):
                estimate = row.metric(metric)
                cells.append((name, row.number(metric, estimate.mean) if estimate else "-"))
            cells.append(("p", p_value(block.gaps().get(row))))
        return cells, [column.heading for column in ranked if block.is_winner(row, column.metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = (f"{block.data}, {block.costs}, {notes.budgets(block.rows)}" for block in blocks)
    legend = [notes.what_is_shown(blocks, options), *notes.fixed_test_sets(blocks)]
    if ranked and any(len(block.finished) > 1 for block in blocks):
        subject = "a figure" if options.columns or ranked[1:] else f"an {LOSS}"
        note = (
            f"Bold marks {subject} below every other of its data set and cost, each by a paired "
            f"test at p < {LEVEL}."
        )
        if "p" in header:
            note += " p is that of the test against the lowest."
        legend.append(note)
    legend += notes.on_columns(header, options) + notes.on_shifts(blocks, options)
    legend += _provenance(blocks)
    return in_own_unit(ResultTable(header, list(zip(titles, lines, strict=True)), legend), blocks)


def in_own_unit(table: ResultTable, blocks: Sequence[Block]) -> ResultTable:
    """If any block has custom costs, rename the loss to "cost" and note that it is not in %."""
    if all(block.costs.is_plain for block in blocks):
        return table

    def renamed(text: str) -> str:
        return text.replace(f"an {LOSS}", "a cost").replace(LOSS, "cost")

    sections = [
        (title, [Line(line.cells, list(map(renamed, line.bold))) for line in lines])
        for title, lines in table.sections
    ]
    first, *others = (
        renamed(note).replace(" Always abstaining costs c.", "") for note in table.notes
    )
    unit = " A cost is the mean for a case, in the unit of its prices; beside c, it is in % too."
    mixed = any(block.costs.is_plain for block in blocks)
    first += unit if mixed else " But a cost is the mean for a case, in the unit of the prices."
    return ResultTable(list(map(renamed, table.header)), sections, [first, *others])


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


def metric_cells(row: Row, options: ReportOptions) -> Cells:
    """Return a row's cells for the chosen metrics.

    With the default columns, each metric that the paper reports is followed by the published value.
    """
    cells = []
    for column in options.chosen():
        cells.append(
            (column.heading, metric_cell(row, column.metric, column.split, options.spread))
        )
        if not options.columns and column.metric in METRICS:
            cells.append(
                ("paper", f"{100 * row.published[column.metric]:.2f}" if row.published else "")
            )
    return cells


def metric_cell(row: Row, metric: str, split: str = "test", spread: str = "ci95") -> str:
    """Format a metric as "mean ± spread", adding the number of seeds if some lack the metric."""
    estimate = row.metric(metric, split)
    if estimate is None:
        return "-"
    width = estimate.std if spread == "std" else estimate.half
    interval = "" if width is None else f" ± {row.number(metric, width)}"
    seed_count = f" ({estimate.count})" if estimate.count < len(row.finished) else ""
    return f"{row.number(metric, estimate.mean)}{interval}{seed_count}"


def p_value(gap: Estimate | None) -> str:
    if gap is None or gap.p is None:
        return ""
    return "<0.001" if gap.p < 0.001 else f"{gap.p:.3f}"


def _provenance(blocks: Sequence[Block]) -> list[str]:
    """Return notes on departures from the paper, on how metrics were measured, and on hardware."""
    rows = [row for block in blocks for row in block.rows]
    sentences = [
        f"Departure from the paper on {group[0].data}. {sentence}"
        for group in grouped(rows, lambda row: row.data)
        for sentence in notes.departures(group)
    ]
    sentences += notes.remarks(rows)
    names = notes.hardware(rows)
    if names:
        sentences.append(f"Trained on {names}.")
    return sentences
