"""The rows of a sheet in an xlsx file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from abstain.runtime.errors import InputError, first_sentence, unknown_name, warn
from abstain.tables.delimited import Hints
from abstain.tables.header import HEADER_SEARCH_ROWS
from abstain.tables.names import format_names, normalize_name, positions


def sheet_rows(
    path: Path, expected: Sequence[str], hints: Hints
) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row with its number. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # it warns of unsupported styles
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                sheet = _choose_sheet(book, path, expected, hints)
                sheet.reset_dimensions()  # some programs save the wrong dimensions
                for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
                    yield number, ["" if cell is None else cell for cell in row]
    except InputError:
        raise
    except Exception as error:  # a damaged archive can raise nearly anything
        raise InputError(
            f"{path} is not a readable xlsx file ({first_sentence(error)}). Save it again, or as "
            "CSV."
        ) from None


def _choose_sheet(book: Any, path: Path, expected: Sequence[str], hints: Hints) -> Any:
    """Return the sheet in `hints`, or else the first with the most expected names near its top."""
    if hints.sheet is not None:
        number = positions([hints.sheet], book.sheetnames)[0]
        if number < 0:
            raise unknown_name(f"sheet of {path}:", hints.sheet, book.sheetnames)
        return book[book.sheetnames[number]]
    match_counts = {}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()
        top = islice(sheet.iter_rows(values_only=True), HEADER_SEARCH_ROWS)
        cells = {normalize_name(str(cell)) for row in top for cell in row}
        match_counts[sheet.title] = len(cells.intersection(map(normalize_name, expected)))
    best = [title for title, number in match_counts.items() if number == max(match_counts.values())]
    if len(best) > 1:
        warn(
            f"of the sheets {format_names(best)} of {path}, only the first is read. Choose another "
            f"with {hints.prefix}sheet."
        )
    return book[best[0]]
