"""A report's folder: every table and figure of some trials."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from abstain.errors import InputError
from abstain.files import write_atomically
from abstain.reports.account import account_of
from abstain.reports.entries import Entry
from abstain.reports.figures.choice import make_figures
from abstain.reports.figures.sheet import Picture
from abstain.reports.page import tally, to_html
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import make_table
from abstain.spreadsheets import to_csv

PAGE = "report.html"
_MADE, _LOCK = ".made", ".lock"

Files = dict[str, bytes | str]


def write_report(
    name: str, entries: Sequence[Entry], folder: Path, select: Sequence[str] = ()
) -> str:
    """Returns the table for a terminal."""
    text, files = make_report(name, entries, select)
    replace_made(folder, files)
    return text


def make_report(
    name: str, entries: Sequence[Entry], select: Sequence[str] = ()
) -> tuple[str, Files]:
    blocks = make_blocks(make_rows(entries, select))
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


def picture_files(figures: Mapping[str, Picture]) -> Files:
    return {
        f"{stem}.{kind}": getattr(picture, kind)
        for stem, picture in figures.items()
        for kind in ("png", "pdf")
    }


def replace_made(folder: Path, files: Files) -> None:
    """Put these files in the place of those that were last made here, and touch no others."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            record = folder / _MADE
            earlier = set(record.read_text("utf-8").splitlines()) if record.is_file() else set()
            present = {path.name for path in folder.iterdir()}
            if foreign := sorted(present & set(files) - earlier):
                raise InputError(
                    f"{folder / foreign[0]} is in the way. Move it, or give another --output."
                )
            write_atomically(record, "\n".join(sorted(earlier | set(files))))
            for name, content in files.items():
                write_atomically(folder / name, content)
            for name in present & earlier - set(files):
                (folder / name).unlink()
            write_atomically(record, "\n".join(sorted(files)))
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Give another --output."
        ) from None
