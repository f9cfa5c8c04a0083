"""The table's cells as plain text, which each format then escapes in its own way."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from abstain.config.identity import grouped
from abstain.decisions.costs import LOSS
from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL, Estimate

Cells = list[tuple[str, str]]  # each with its heading


@dataclass(frozen=True)
class Line:
    """A row's cells, and the headings of those that are bold."""

    cells: list[str]
    bold: Collection[str]


Section = tuple[str, list[Line]]  # with its title


@dataclass(frozen=True)
class Table:
    """A header, a title and lines for each block, and notes."""

    header: list[str]
    sections: list[Section]
    notes: list[str]

    def marked(self, line: Line, escape: Callable[[str], str], bold: str) -> list[str]:
        """Return a line's cells in some format, where `bold` is a template."""
        return [
            bold.format(escape(cell)) if name in line.bold else escape(cell)
            for name, cell in zip(self.header, line.cells, strict=True)
        ]


def make_table(blocks: Sequence[Block], options: ReportOptions | None = None) -> Table:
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
                found = row.metric(metric)
                cells.append((name, row.number(metric, found.mean) if found else "-"))
            cells.append(("p", p_value(block.gaps().get(row))))
        return cells, [each.heading for each in ranked if block.is_winner(row, each.metric)]

    header, lines = without_empty_columns(blocks, line)
    titles = (f"{block.data}, {block.costs}, {notes.budgets(block.rows)}" for block in blocks)
    legend = [notes.what_is_shown(blocks, options), *notes.fixed_test_sets(blocks)]
    if ranked and any(len(block.finished) > 1 for block in blocks):
        what = "a figure" if options.columns or ranked[1:] else f"an {LOSS}"
        legend.append(
            f"Bold marks {what} below every other of its data set and cost, each by a paired "
            f"test at p < {LEVEL}." + " p is that of the test against the lowest." * ("p" in header)
        )
    legend += notes.on_columns(header, options) + notes.on_shifts(blocks, options)
    legend += _provenance(blocks)
    return in_own_unit(Table(header, list(zip(titles, lines, strict=True)), legend), blocks)


def in_own_unit(table: Table, blocks: Sequence[Block]) -> Table:
    """Where any block has prices of its own, call the loss "cost", and say that it is not in %."""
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
    return Table(list(map(renamed, table.header)), sections, [first, *others])


def without_empty_columns(
    blocks: Sequence[Block], line: Callable[[Block, Row], tuple[Cells, list[str]]]
) -> tuple[list[str], list[list[Line]]]:
    """Return the header and each block's lines. `line` gives a row's cells and bold headings."""
    made = [[line(block, row) for row in block.rows] for block in blocks]
    every = [cells for lines in made for cells, _ in lines]
    kept = [n for n in range(len(every[0])) if any(cells[n][1] for cells in every)]
    lines = [[Line([cells[n][1] for n in kept], bold) for cells, bold in each] for each in made]
    return [every[0][n][0] for n in kept], lines


def metric_cells(row: Row, options: ReportOptions) -> Cells:
    """Return the chosen metrics. The usual ones each have the published figure beside them."""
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
    if (figure := row.metric(metric, split)) is None:
        return "-"
    width = figure.std if spread == "std" else figure.half
    interval = "" if width is None else f" ± {row.number(metric, width)}"
    fewer = f" ({figure.count})" * (figure.count < len(row.finished))
    return f"{row.number(metric, figure.mean)}{interval}{fewer}"


def p_value(gap: Estimate | None) -> str:
    if gap is None or gap.p is None:
        return ""
    return "<0.001" if gap.p < 0.001 else f"{gap.p:.3f}"


def _provenance(blocks: Sequence[Block]) -> list[str]:
    rows = [row for block in blocks for row in block.rows]
    found = [
        f"Departure from the paper on {group[0].data}. {sentence}"
        for group in grouped(rows, lambda row: row.data)
        for sentence in notes.departures(group)
    ]
    found += notes.remarks(rows)
    return found + ([f"Trained on {names}."] if (names := notes.hardware(rows)) else [])
