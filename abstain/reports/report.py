"""A report: the tables and figures of some trials, and one HTML page that holds them all."""

import re
import textwrap
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from abstain.reports.entries import Entry, options_for, read_entries
from abstain.reports.figures.budget import cost_by_budget
from abstain.reports.figures.choice import make_figures
from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.folder import Files, figure_files, replace_made
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Block, Row, arrange, make_blocks, make_rows
from abstain.reports.run import RunDetails, run_details
from abstain.reports.tables.latex import figures_latex, to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.printed import printed_table
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import Table, make_table
from abstain.runtime.errors import require
from abstain.runtime.messages import pluralize, printable
from abstain.runtime.text import to_csv

PAGE = "report.html"


class Report(NamedTuple):
    """A written report: its table for a terminal, the rows of table.csv, and where it is."""

    text: str
    records: list[dict[str, Any]]
    folder: Path


def write_report(paths: Sequence[Path], output: Path | None, options: ReportOptions) -> Report:
    """Write the report on these runs and sweeps, by default inside the first."""
    require(bool(paths), "folders", "one run or sweep, or more", paths)
    entries, name = read_entries(*paths), " + ".join(path.resolve().name for path in paths)
    options = options_for(entries, options)
    rows = arrange(make_rows(entries, options.select), options.names, options.order)
    text, files = make_report(name, entries, rows, options)
    folder = output or paths[0] / ("report-merged" if paths[1:] else "report")
    replace_made(folder, files)
    return Report(text, _records(make_blocks(rows), options), folder)


def make_report(
    name: str, entries: Sequence[Entry], rows: Sequence[Row], options: ReportOptions
) -> tuple[str, Files]:
    blocks = make_blocks(rows)
    table, figures = make_table(blocks, options), make_figures(blocks)
    lone = len(entries) == 1 and entries[0].status == "finished"
    details = run_details(entries[0].run) if lone else None
    if details:
        figures = {"review-budget": cost_by_budget(details.signoff), **figures}
    files: Files = {
        "table.md": to_markdown(table),
        "table.tex": to_latex(printed_table(blocks, options), re.sub(r"[^A-Za-z0-9]+", "-", name)),
        "table.csv": to_csv(_records(blocks, options)),
        "figures.tex": figures_latex(figures),
        PAGE: to_html(name, entries, table, figures, details),
    }
    parts = [tally(entries)] * (len(entries) > 1) + [for_terminal(table)]
    if details:
        signoff, warnings = details.signoff, details.signoff.review.warnings()
        parts += [_paragraph(signoff.in_short())]
        parts += [_paragraph(signoff.on_certificate())] * bool(signoff.certificate)
        parts += [each.text() for tables in details.tables().values() for each in tables]
        parts += [_paragraph([f"Warning: {each}"]) for each in warnings]
    return "\n\n".join(parts), files | figure_files(figures)


def _paragraph(sentences: Sequence[str]) -> str:
    return textwrap.fill(printable(" ".join(sentences)), 100)


def _records(blocks: Sequence[Block], options: ReportOptions) -> list[dict[str, Any]]:
    chosen = options.columns or options.spread == "std" or options.shifts or options.deferral
    return to_records(blocks, options.chosen() if chosen else ())


def tally(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = (f"{counts[status]:,} {status}" for status in ("finished", "failed", "pending"))
    return f"{pluralize(len(entries), 'trial')}: {', '.join(parts)}."


def to_html(
    name: str,
    entries: Sequence[Entry],
    table: Table,
    pictures: Mapping[str, RenderedFigure],
    details: RunDetails | None,
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        name=name,
        tally=tally(entries),
        table=table,
        details=details,
        failures=[entry for entry in entries if entry.status == "failed"],
        figures={stem: (x.title, b64encode(x.png).decode()) for stem, x in pictures.items()},
    )
