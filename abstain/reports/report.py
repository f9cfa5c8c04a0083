"""A report: the tables and figures of some trials, and one HTML page that holds them all."""

import re
import textwrap
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from abstain.reports.entries import Entry, options_for, read_entries
from abstain.reports.figures.budget import cost_by_budget
from abstain.reports.figures.choice import make_figures
from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.figures.ranks import critical_difference
from abstain.reports.folder import Files, figure_files, replace_made
from abstain.reports.options import ReportOptions
from abstain.reports.rows import Row, arrange, make_blocks, make_rows
from abstain.reports.run import RunDetails, run_details
from abstain.reports.significance import table_tests
from abstain.reports.summary import make_summary
from abstain.reports.tables.latex import figures_latex, to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.printed import printed_table
from abstain.reports.tables.records import to_records
from abstain.reports.tables.settings import settings_records, settings_table
from abstain.reports.tables.summary import summary_latex, summary_records, summary_table
from abstain.reports.tables.table import ResultTable, make_table
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize, printable
from abstain.runtime.text import to_csv

PAGE = "report.html"
_DIAGRAM = "critical-difference"


class Report(NamedTuple):
    """A written report: the table as terminal text, the rows of table.csv, and its folder."""

    text: str
    records: list[dict[str, Any]]
    folder: Path


def write_report(paths: Sequence[Path], output: Path | None, options: ReportOptions) -> Report:
    """Write a report on these runs and sweeps. By default it goes inside the first path."""
    require(bool(paths), "folders", "one run or sweep, or more", paths)
    entries = read_entries(*paths, defaults=options.defaults)
    if options.defaults and not any(entry.tuning for entry in entries):
        warn("--defaults has no effect, as it is for a sweep with --search.")
    name = " + ".join(path.resolve().name for path in paths)
    options = options_for(entries, options)
    rows = make_rows(entries, options.select, cite_paper=options.published)
    rows = arrange(rows, options.names, options.order)
    text, files = make_report(name, entries, rows, options)
    folder = output or paths[0] / ("report-merged" if paths[1:] else "report")
    replace_made(folder, files)
    return Report(text, to_records(make_blocks(rows), options), folder)


def make_report(
    name: str, entries: Sequence[Entry], rows: Sequence[Row], options: ReportOptions
) -> tuple[str, Files]:
    """Return the report's terminal text and its files by name, without writing anything."""
    is_single_run = len(entries) == 1 and entries[0].status == "finished"
    if options.by is not None and not is_single_run:
        raise InputError("--by is for the report of one finished run. Give that run's folder.")
    blocks = make_blocks(rows)
    table = make_table(blocks, options)
    tests = table_tests(blocks, options)
    if options.against and not tests.count:
        warn(f"--against has no effect, as no other row shares two splits with {options.against}.")
    if options.published and "paper" not in table.header:
        warn("--published shows no figures, as the paper has none for these rows and columns.")
    figures = make_figures(blocks, options.spread)
    summary = make_summary(blocks, options) if options.summarised else None
    over_data_sets = summary_table(summary, tests, options) if summary else None
    if summary and len(summary.ranked) > 1:
        figures = {_DIAGRAM: critical_difference(summary), **figures}
    details = run_details(entries[0].run, options.samples, options.by) if is_single_run else None
    if options.samples and not (details and details.galleries):
        warn("--samples has no effect, as it is for a single run on your own texts or images.")
    if details:
        figures = {"review-budget": cost_by_budget(details.signoff), **figures}
    chosen = settings_table(blocks)
    label = re.sub(r"[^A-Za-z0-9]+", "-", name)
    files: Files = {
        "table.md": to_markdown(table),
        "table.tex": to_latex(printed_table(blocks, options), label),
        "table.csv": to_csv(to_records(blocks, options)),
        "figures.tex": figures_latex(figures),
        PAGE: to_html(name, entries, table, over_data_sets, chosen, figures, details),
    }
    parts = [tally(entries)] if len(entries) > 1 else []
    parts.append(for_terminal(table))
    if summary and over_data_sets:
        files["summary.csv"] = to_csv(summary_records(summary, tests, options))
        files["summary.tex"] = summary_latex(over_data_sets, f"{label}-summary")
        parts.append(for_terminal(replace(over_data_sets, notes=over_data_sets.notes[:1])))
    if _DIAGRAM in figures:
        files[f"{_DIAGRAM}.tex"] = figures_latex({_DIAGRAM: figures[_DIAGRAM]})
    if chosen:
        files["settings.csv"] = to_csv(settings_records(blocks))
        files["settings.tex"] = to_latex(chosen, f"{label}-settings", widen=True, is_text=True)
    if details:
        signoff = details.signoff
        warnings = signoff.review.warnings()
        parts.append(_paragraph(signoff.in_short()))
        certificate_paragraph = _paragraph(signoff.on_certificate())
        if signoff.certificate:
            parts.append(certificate_paragraph)
        parts += [detail.text() for tables in details.tables().values() for detail in tables]
        parts += [_paragraph([f"Warning: {warning}"]) for warning in warnings]
        if details.segments.standouts:
            parts.append(_paragraph([*details.segments.standouts, details.segments.search]))
    return "\n\n".join(parts), files | figure_files(figures)


def _paragraph(sentences: Sequence[str]) -> str:
    return textwrap.fill(printable(" ".join(sentences)), 100)


def tally(entries: Sequence[Entry]) -> str:
    """Return a sentence that counts the finished, failed and pending trials."""
    counts = Counter(entry.status for entry in entries)
    parts = (f"{counts[status]:,} {status}" for status in ("finished", "failed", "pending"))
    sentence = f"{pluralize(len(entries), 'trial')}: {', '.join(parts)}."
    if any(entry.tuning for entry in entries):
        return f"{sentence} The search's losing trials are not counted."
    return sentence


def to_html(
    name: str,
    entries: Sequence[Entry],
    table: ResultTable,
    summary: ResultTable | None,
    chosen: ResultTable | None,
    pictures: Mapping[str, RenderedFigure],
    details: RunDetails | None,
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        name=name,
        tally=tally(entries),
        table=table,
        summary=summary,
        chosen=chosen,
        details=details,
        failures=[entry for entry in entries if entry.status == "failed"],
        figures={
            stem: (figure.title, b64encode(figure.png).decode())
            for stem, figure in pictures.items()
        },
    )
