"""The table's cells as plain text, which each format then escapes in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from abstain.config.identity import grouped
from abstain.metrics.summary import LOSS, METRICS
from abstain.reports import notes
from abstain.reports.rows import Block, Row
from abstain.reports.statistics import LEVEL, Estimate


@dataclass(frozen=True)
class Line:
    """A row's cells, and whether the one under `LOSS` is bold."""

    cells: list[str]
    bold: bool


@dataclass(frozen=True)
class Table:
    """A header, a title and lines for each block, and notes."""

    header: list[str]
    sections: list[tuple[str, list[Line]]]
    notes: list[str]

    def marked(self, line: Line, escape: Callable[[str], str], bold: str) -> list[str]:
        """Return a line's cells in some format, where `bold` is a template."""
        return [
            bold.format(escape(cell)) if line.bold and name == LOSS else escape(cell)
            for name, cell in zip(self.header, line.cells, strict=True)
        ]


def make_table(blocks: Sequence[Block], select: Sequence[str] = (), narrow: bool = False) -> Table:
    """Make the table, without empty columns. A `narrow` one fits a printed page."""
    cells = {row: _cells(block, row, narrow) for block in blocks for row in block.rows}
    first = next(iter(cells.values()))
    kept = [number for number in range(len(first)) if any(c[number][1] for c in cells.values())]
    sections = [
        (
            f"{block.data}, c = {block.cost}, {notes.budgets(block.rows)}",
            [Line([cells[row][n][1] for n in kept], block.is_winner(row)) for row in block.rows],
        )
        for block in blocks
    ]
    header = [first[number][0] for number in kept]
    return Table(header, sections, _legend(blocks, header, select) + _provenance(blocks))


def percent(figure: Estimate | None, seeds: int = 0) -> str:
    if figure is None:
        return "-"
    interval = "" if figure.half is None else f" ± {100 * figure.half:.2f}"
    return f"{100 * figure.mean:.2f}{interval}" + (f" ({figure.count})" * (figure.count < seeds))


def p_value(gap: Estimate | None) -> str:
    if gap is None or gap.p is None:
        return ""
    return "<0.001" if gap.p < 0.001 else f"{gap.p:.3f}"


def _cells(block: Block, row: Row, narrow: bool) -> list[tuple[str, str]]:
    cells = [("method", row.label), ("seeds", str(len(row.finished)))]
    cells += [("failed", str(row.count("failed"))), ("pending", str(row.count("pending") or ""))]
    for metric, name in METRICS.items():
        theirs = f"{100 * row.published[metric]:.2f}" if row.published else ""
        cells += [(name, percent(row.metric(metric), len(row.finished))), ("paper", theirs)]
    if narrow:
        return cells
    for rule, name in (("never_abstain", "never"), ("best_threshold", "threshold")):
        figure = row.metric("abstention_loss", rule=rule)
        cells.append((name, f"{100 * figure.mean:.2f}" if figure else "-"))
    return [*cells, ("p", p_value(block.gaps.get(row)))]


def _legend(blocks: Sequence[Block], header: list[str], select: Sequence[str]) -> list[str]:
    repeated = [row for block in blocks for row in block.rows if len(row.finished) > 1]
    legend = ["Test figures in %. The error is among the answers."]
    if repeated:
        legend[0] = (
            "Test figures in %: the mean over seeds ± half its 95% interval, widened where the "
            "splits overlap. The error is among the answers; where some seeds gave none, brackets "
            "count the others."
        )
    if fixed := dict.fromkeys(row.data for row in repeated if not row.overlap):
        legend.append(
            f"All seeds of {', '.join(fixed)} share one test set: intervals are for it alone."
        )
    if any(len(block.finished) > 1 for block in blocks):
        legend.append(
            f"Bold marks an {LOSS} below every other of its data set and cost, each by a paired "
            f"test at p < {LEVEL}." + " p is that of the test against the lowest." * ("p" in header)
        )
    if "paper" in header:
        legend.append("paper: the published figure, from a single run.")
    if "never" in header:
        legend.append(
            f"never, threshold: the {LOSS} of the same scores with no abstention, and with the "
            "best threshold on validation data. Always abstaining costs c."
        )
    if select:
        legend.append(f"Chosen by mean validation {LOSS}: {', '.join(select)}.")
    return legend


def _provenance(blocks: Sequence[Block]) -> list[str]:
    rows = [row for block in blocks for row in block.rows]
    found = [
        f"Departure from the paper on {group[0].data}. {sentence}"
        for group in grouped(rows, lambda row: row.data)
        for sentence in notes.departures(group)
    ]
    found += notes.remarks(rows)
    return found + ([f"Trained on {names}."] if (names := notes.hardware(rows)) else [])
