"""Finding a table's header among its first rows, and naming its columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from abstain.runtime.errors import InputError
from abstain.tables.names import format_names, normalize_name

MOST_COLUMNS = 20_000
HEADER_SEARCH_ROWS = 50


def header_index(rows: Sequence[Sequence[Any]], expected: Sequence[str]) -> int:
    """Return the index of the header: the first row with the most expected names.

    In a tie, a row that has over half as many names as the widest row is preferred.
    """
    cells = [{normalize_name(str(cell)) for cell in row} - {""} for row in rows]
    expected_names = set(map(normalize_name, expected))
    widest = max(map(len, cells))
    scores = [(len(row & expected_names), 2 * len(row) > widest) for row in cells]
    return scores.index(max(scores))


def column_names(header: Sequence[Any], source: str) -> list[str]:
    """Return the column names in a header, naming blank ones by position. Refuse duplicates."""
    if len(header) > MOST_COLUMNS:
        raise InputError(
            f"{source} has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}. Drop some."
        )
    names = [str(cell).strip() or f"column {n}" for n, cell in enumerate(header, start=1)]
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        raise InputError(
            f"{source} has several columns named {format_names(duplicates)}. Give it a header "
            "with a different name for each column."
        )
    return names
