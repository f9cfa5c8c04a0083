"""A report: the tables and figures of some trials, and one HTML page that holds them all."""

import textwrap
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from abstain.metrics.summary import LOSS
from abstain.reports.entries import Entry
from abstain.reports.figures.choice import make_figures
from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.folder import Files, figure_files, replace_made
from abstain.reports.rows import Row, make_blocks, make_rows
from abstain.reports.run import RunDetails, run_details
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import Table, make_table
from abstain.runtime.messages import pluralize
from abstain.runtime.text import to_csv

PAGE = "report.html"


def write_report(
    name: str, entries: Sequence[Entry], folder: Path, select: Sequence[str] = ()
) -> str:
    """Write the report's files, and return its table for a terminal."""
    text, files = make_report(name, entries, make_rows(entries, select), select)
    replace_made(folder, files)
    return text


def make_report(
    name: str, entries: Sequence[Entry], rows: Sequence[Row], select: Sequence[str] = ()
) -> tuple[str, Files]:
    blocks = make_blocks(rows)
    table, figures = make_table(blocks, select), make_figures(blocks)
    lone = len(entries) == 1 and entries[0].status == "finished"
    details = run_details(entries[0].run) if lone else None
    files: Files = {
        "table.md": to_markdown(table),
        "table.tex": to_latex(make_table(blocks, select, narrow=True)),
        "table.csv": to_csv(to_records(blocks)),
        PAGE: to_html(name, entries, table, figures.values(), details),
    }
    parts = [tally(entries)] * (len(entries) > 1) + [for_terminal(table)]
    if details:
        parts += [part.text() for part in details.review.tables()]
        parts += [textwrap.fill(f"Warning: {each}", 100) for each in details.review.warnings()]
    return "\n\n".join(parts), files | figure_files(figures)


def tally(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = (f"{counts[status]:,} {status}" for status in ("finished", "failed", "pending"))
    return f"{pluralize(len(entries), 'trial')}: {', '.join(parts)}."


def to_html(
    name: str,
    entries: Sequence[Entry],
    table: Table,
    pictures: Iterable[RenderedFigure],
    details: RunDetails | None,
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        name=name,
        tally=tally(entries),
        table=table,
        loss=LOSS,
        details=details,
        failures=[entry for entry in entries if entry.status == "failed"],
        figures=[(each.title, b64encode(each.png).decode()) for each in pictures],
    )
