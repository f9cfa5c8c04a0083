"""Text for people and spreadsheets: aligned tables, and CSV in which no cell runs as a formula."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import DataRow, TableFormat, tabulate

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?")


def format_value(value: Any) -> str:
    """Format a config's value as a user would type it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV with the columns of all rows. None, or a missing key, is an empty cell."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(key) for key in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return text.getvalue()


def _cell(value: Any) -> str:
    return escaped("" if value is None else format_value(value))


def escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], gap: int = 3) -> str:
    """Align text cells in columns: the first to the left, and the others to the right."""
    row = DataRow("", " " * gap, "")
    layout = TableFormat(None, None, None, None, row, row, padding=0, with_header_hide=None)
    sides = ["left", *["right"] * (len(header) - 1)]
    return tabulate([header, *rows], tablefmt=layout, colalign=sides, disable_numparse=True)
