"""Matching names and values as people retype them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, unknown_name

_GAPS = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "?", "-", "--", "–", ".")


def normalize_name(name: str) -> str:
    """Drop letter case, runs of spaces, and the `.0` that a whole number may pick up."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def positions(names: Iterable[str], known: Sequence[str]) -> list[int]:
    """Find each name in `known`: exactly, or else normalised if that leaves no doubt; else -1."""
    exact = {name: number for number, name in enumerate(known)}
    alike = Counter(map(normalize_name, known))
    near = {
        normalize_name(name): number
        for name, number in exact.items()
        if alike[normalize_name(name)] == 1
    }
    return [exact[name] if name in exact else near.get(normalize_name(name), -1) for name in names]


def near_duplicates(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another in case or spacing alone, side by side."""
    alike = Counter(map(normalize_name, names))
    return sorted((name for name in names if alike[normalize_name(name)] > 1), key=normalize_name)


def codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    cells, distinct = pd.factorize(text)
    return np.array(positions(distinct, known), dtype=np.int64)[cells]


def find_column(name: str, columns: Iterable[str], source: str) -> str:
    columns = list(columns)
    if (number := positions([name], columns)[0]) < 0:
        raise unknown_name(f"column of {source}:", name, columns)
    return columns[number]


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    if -1 in (found := positions(names, classes)):
        raise unknown_name("class", names[found.index(-1)], filter(None, classes))
    return found


def select(frame: pd.DataFrame, names: Sequence[str], source: str) -> pd.DataFrame:
    """Return these columns of the frame, under these spellings of their names."""
    found = positions(names, list(frame.columns))
    if missing := [name for name, number in zip(names, found, strict=True) if number < 0]:
        raise InputError(
            f"{source} lacks {format_names(missing)}. Add or rename "
            f"{'that column' if len(missing) == 1 else 'those columns'}; it has "
            f"{format_names(list(frame.columns), most=12)}."
        )
    return frame.iloc[:, found].set_axis(list(names), axis=1)


def format_names(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def as_text(values: pd.Series) -> pd.Series:
    """Return cells as stripped text, empty for a gap. A whole number has no `.0`."""
    if not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).map(_spelt, na_action="ignore").astype("string")
    return values.fillna("").str.strip()


def _spelt(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return f"{value:.0f}" if whole else str(value)


def is_gap(text: pd.Series) -> pd.Series:
    """Return where a cell of a number or date column stands for a missing value."""
    return text.str.lower().isin(_GAPS)
