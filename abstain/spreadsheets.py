"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?%?")


def as_text(value: Any) -> str:
    """A config's value as a user would type it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """The columns are those of any row. None, or a missing key, is an empty cell."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(key) for key in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return text.getvalue()


def _cell(value: Any) -> str:
    return escaped("" if value is None else as_text(value))


def escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
