"""Matching names and values as people retype them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from abstain.errors import InputError, unknown

_GAPS = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "?", "-", "--", "–", ".")


def loose(name: str) -> str:
    """Without the letter case, runs of spaces, and the `.0` that a whole number may pick up."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def positions(names: Iterable[str], known: Sequence[str]) -> list[int]:
    """Where each stands in `known`: as it is, or else loosely if that leaves no doubt; else -1."""
    exact = {name: number for number, name in enumerate(known)}
    alike = Counter(map(loose, known))
    near = {loose(name): number for name, number in exact.items() if alike[loose(name)] == 1}
    return [exact[name] if name in exact else near.get(loose(name), -1) for name in names]


def near_twins(names: Sequence[str]) -> list[str]:
    """Those that differ from another in spelling alone, side by side."""
    alike = Counter(map(loose, names))
    return sorted((name for name in names if alike[loose(name)] > 1), key=loose)


def codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    cells, distinct = pd.factorize(text)
    return np.array(positions(distinct, known), dtype=np.int64)[cells]


def find_column(name: str, columns: Iterable[str], source: str) -> str:
    columns = list(columns)
    if (number := positions([name], columns)[0]) < 0:
        raise unknown(f"column of {source}:", name, columns)
    return columns[number]


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    if -1 in (found := positions(names, classes)):
        raise unknown("class", names[found.index(-1)], filter(None, classes))
    return found


def select(frame: pd.DataFrame, names: Sequence[str], source: str) -> pd.DataFrame:
    """These columns, under these names."""
    found = positions(names, list(frame.columns))
    if missing := [name for name, number in zip(names, found, strict=True) if number < 0]:
        raise InputError(
            f"{source} lacks {listed(missing)}. Add or rename "
            f"{'that column' if len(missing) == 1 else 'those columns'}; it has "
            f"{listed(list(frame.columns), most=12)}."
        )
    return frame.iloc[:, found].set_axis(list(names), axis=1)


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def as_text(values: pd.Series) -> pd.Series:
    """Stripped, and empty for a gap. A whole number has no `.0`, whatever type held it."""
    if not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).map(_spelt, na_action="ignore").astype("string")
    return values.fillna("").str.strip()


def _spelt(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return f"{value:.0f}" if whole else str(value)


def is_gap(text: pd.Series) -> pd.Series:
    """Among numbers or dates. A label or a category stays what it is."""
    return text.str.lower().isin(_GAPS)
