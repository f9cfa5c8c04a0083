"""A report: every table and figure of some trials."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from abstain.reports.account import account_of
from abstain.reports.entries import Entry
from abstain.reports.figures.choice import make_figures
from abstain.reports.folder import Files, picture_files, replace_made
from abstain.reports.page import tally, to_html
from abstain.reports.rows import Row, make_blocks, make_rows
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import make_table
from abstain.spreadsheets import to_csv

PAGE = "report.html"


def write_report(
    name: str, entries: Sequence[Entry], folder: Path, select: Sequence[str] = ()
) -> str:
    """Returns the table for a terminal."""
    text, files = make_report(name, entries, make_rows(entries, select), select)
    replace_made(folder, files)
    return text


def make_report(
    name: str, entries: Sequence[Entry], rows: Sequence[Row], select: Sequence[str] = ()
) -> tuple[str, Files]:
    blocks = make_blocks(rows)
    table, figures = make_table(blocks, select), make_figures(blocks)
    lone = len(entries) == 1 and entries[0].status == "finished"
    account = account_of(entries[0].run) if lone else None
    files: Files = {
        "table.md": to_markdown(table),
        "table.tex": to_latex(make_table(blocks, select, narrow=True)),
        "table.csv": to_csv(to_records(blocks)),
        PAGE: to_html(name, entries, table, figures.values(), account),
    }
    parts = [tally(entries)] * (len(entries) > 1) + [for_terminal(table)]
    if account:
        parts += [grid.text() for grid in account.review.grids()]
        parts += [textwrap.fill(f"Warning: {each}", 100) for each in account.review.warnings()]
    return "\n\n".join(parts), files | picture_files(figures)
