"""The rows of a sheet in an xlsx file."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from abstain.data.reading.hints import Hints
from abstain.data.reading.names import listed, positions
from abstain.errors import InputError, one_line, unknown, warn


def sheet_rows(path: Path, hints: Hints) -> Iterator[tuple[int, list[Any]]]:
    """Each with its number. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # on styles that it skips
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                sheet = _choose(book, path, hints)
                sheet.reset_dimensions()  # some programs state them wrongly
                for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
                    yield number, ["" if cell is None else cell for cell in row]
    except InputError:
        raise
    except Exception as error:  # a damaged archive can raise nearly anything
        raise InputError(
            f"{path} is not a readable xlsx file ({one_line(error)}). Save it again, or as CSV."
        ) from None


def _choose(book: Any, path: Path, hints: Hints) -> Any:
    if hints.sheet is not None:
        if (number := positions([hints.sheet], book.sheetnames)[0]) < 0:
            raise unknown(f"sheet of {path}:", hints.sheet, book.sheetnames)
        return book[book.sheetnames[number]]
    filled = [
        sheet
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and any(map(any, sheet.iter_rows(values_only=True)))
    ] or book.worksheets
    if len(filled) > 1:
        warn(
            f"{path} has several sheets, and {filled[0].title!r} is read. Choose among "
            f"{listed([sheet.title for sheet in filled])} with {hints.prefix}sheet."
        )
    return filled[0]
