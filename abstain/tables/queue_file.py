"""Writing a reviewers' queue as CSV or as a workbook. No text in either runs as a formula."""

import io
import math
from collections.abc import Sequence
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError
from abstain.runtime.text import escaped
from abstain.tables.names import as_text

_MOST_ROWS = 1_048_575  # of a sheet, below its header
_MOST_COLUMNS = 16_384
_MOST_CHARACTERS = 32_767  # of a cell
_LARGEST_EXACT = 10**15  # a spreadsheet keeps 15 digits
_CONTROL_CHARACTERS = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"  # which XML cannot hold
_NARROWEST = 10
_WIDEST = 70
_LINE_HEIGHT = 15  # in points
_MOST_LINES = 27  # a row is at most 409 points high
_TEXT_FORMAT = "@"
_CLASS_SHEET = "classes"
_TO_FILL_IN = "FFF2CC"  # a pale yellow


def require_new_queue(path: Path) -> None:
    """Raise an InputError unless a queue can be written under this name."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"the name of --queue must end in .csv or .xlsx, got {path}.")
    if path.exists():
        raise _exists(path)
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist. Make it, or change --queue.")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def write_new_queue(path: Path, content: bytes) -> None:
    """Create the file. If another process has made one in the meantime, leave that as it is."""
    try:
        file = path.open("xb")
        try:
            with file:
                file.write(content)
        except BaseException:
            path.unlink()
            raise
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --queue.") from None


def as_csv(table: pd.DataFrame, delimiter: str) -> bytes:
    """Return UTF-8 with a byte-order mark, by which Excel knows the encoding."""
    cells = {escaped(str(name)): _text(column).map(escaped) for name, column in table.items()}
    text = pd.DataFrame(cells).to_csv(index=False, sep=delimiter, lineterminator="\n")
    return text.encode("utf-8-sig", errors="replace")


def as_workbook(table: pd.DataFrame, target: str, classes: Sequence[str]) -> bytes:
    """Return an xlsx file, in which the column `target` has a drop-down list of the classes."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter

    if len(table) > _MOST_ROWS or len(table.columns) > _MOST_COLUMNS:
        raise InputError("the queue is too large for a workbook. Give --queue a name in .csv.")
    book = Workbook()
    sheet = book.active
    sheet.title = "queue"
    for number, (name, column) in enumerate(table.items(), start=1):
        values = [str(name), *_workbook_values(column)]
        width = max(len(str(value)) for value in (values + list(classes) * (name == target)))
        alignment = Alignment(vertical="top", wrap_text=width > _WIDEST)
        cells = _fill_column(sheet, number, values)
        for cell in cells:
            cell.alignment = alignment
        cells[0].font = Font(name=cells[0].font.name, size=cells[0].font.size, bold=True)
        letter = get_column_letter(number)
        sheet.column_dimensions[letter].width = min(max(width + 4, _NARROWEST), _WIDEST)
        if name == target:
            for cell in cells:
                cell.fill = PatternFill("solid", fgColor=_TO_FILL_IN)
                cell.number_format = _TEXT_FORMAT  # or a class such as 007 would become 7
            if classes:
                _add_drop_down(book, f"{letter}2:{letter}{max(2, len(cells))}", classes)
            sheet.freeze_panes = f"{get_column_letter(number + 1)}2"
    _fit_row_heights(sheet)
    sheet.auto_filter.ref = sheet.dimensions
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists, and may hold people's work. Give --queue another name.")


def _text(column: pd.Series) -> pd.Series:
    # The CSV writer would not quote a lone carriage return, which ends a row.
    return as_text(column).str.replace("\r\n?", "\n", regex=True)


def _workbook_values(column: pd.Series) -> list[Any]:
    """Return the numbers and dates that a workbook holds exactly, and all other cells as text."""
    text = _text(column).str.replace(_CONTROL_CHARACTERS, " ", regex=True)
    if (text.str.len() > _MOST_CHARACTERS).any():
        raise InputError(
            f"{column.name!r} has a cell of over {_MOST_CHARACTERS:,} characters, which a workbook "
            "cannot hold. Give --queue a name in .csv."
        )
    pairs = zip(column.astype(object), text, strict=True)
    return [cell if written and _is_native(cell) else written for cell, written in pairs]


def _is_native(cell: Any) -> bool:
    if isinstance(cell, datetime):
        return cell.tzinfo is None and cell.year > 1900
    is_number = isinstance(cell, Real) and not isinstance(cell, bool)
    return is_number and math.fabs(cell) < _LARGEST_EXACT


def _fill_column(sheet: Any, number: int, values: Sequence[Any]) -> list[Any]:
    """Put the values into a column from its top, and return its cells."""
    cells = []
    for row, value in enumerate(values, start=1):
        cell = sheet.cell(row, number, None if value == "" else value)
        if value and isinstance(value, str):
            cell.data_type = "s"  # openpyxl takes =… for a formula, and #N/A for an error
            cell.number_format = _TEXT_FORMAT  # so that it stays text when someone edits it
        cells.append(cell)
    return cells


def _fit_row_heights(sheet: Any) -> None:
    """Make room for wrapped text, which LibreOffice would otherwise draw over the next row."""
    for number, values in enumerate(sheet.values, start=1):
        lines = max(_count_lines(str(value)) for value in values)
        if lines > 1:
            sheet.row_dimensions[number].height = _LINE_HEIGHT * min(lines, _MOST_LINES)


def _count_lines(text: str) -> int:
    """Return how many lines a text takes in the widest column."""
    return sum(max(1, math.ceil(len(line) / _WIDEST)) for line in text.split("\n"))


def _add_drop_down(book: Any, cell_range: str, classes: Sequence[str]) -> None:
    """List the classes on a hidden sheet, since a list in the rule itself must be short."""
    from openpyxl.worksheet.datavalidation import DataValidation

    listing = book.create_sheet(_CLASS_SHEET)
    listing.sheet_state = "hidden"
    _fill_column(listing, 1, _workbook_values(pd.Series(classes, name="class")))
    validation = DataValidation(
        type="list",
        formula1=f"{_CLASS_SHEET}!$A$1:$A${len(classes)}",
        allow_blank=True,
        showErrorMessage=True,
        errorTitle="Not a class",
        error="Choose from the list, or leave the cell empty. Notes may go into a new column.",
    )
    validation.add(cell_range)
    book.active.add_data_validation(validation)
