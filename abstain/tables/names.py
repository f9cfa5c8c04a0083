"""Matching names and values as people retype them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, require, unknown_name, warn

Key = Callable[[str], str]

_GAPS = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "?", "-", "--", "–", ".")


def normalize_name(name: str) -> str:
    """Drop letter case, runs of spaces, and the `.0` that a whole number may pick up."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def loose_name(name: str) -> str:
    """Also drop the punctuation that carries no meaning, and spell a number in one way.

    >>> [loose_name(name) for name in ("<=50K.", "Non-smoker", "007", "TRUE", "A-", "-1.50")]
    ['<=50k', 'nonsmoker', '7', '1', 'a-', '-1.5']
    """
    plain = normalize_name(name).strip("'\"").rstrip(" .,;:!")
    if re.fullmatch(r"[+-]?\d+(\.\d+)?", plain):
        digits = f"{Decimal(plain):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    plain = re.sub(r"(?<=[^\W\d_])[-_./' ]+(?=[^\W\d_])", "", plain)
    return {"true": "1", "false": "0"}.get(plain, plain)


def positions(
    names: Iterable[str], known: Sequence[str], keys: Sequence[Key] = (normalize_name,)
) -> list[int]:
    """Find each name in `known`: exactly, or else by a key that leaves no doubt; else -1."""
    names, exact = list(names), {name: number for number, name in enumerate(known)}
    found = [exact.get(name, -1) for name in names]
    for key in keys:
        if -1 in found:
            alike = Counter(map(key, known))
            near = {key(name): number for name, number in exact.items() if alike[key(name)] == 1}
            pairs = zip(names, found, strict=True)
            found = [number if number >= 0 else near.get(key(name), -1) for name, number in pairs]
    return found


def near_duplicates(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another in spelling alone, side by side."""
    alike = Counter(map(loose_name, names))
    return sorted((name for name in names if alike[loose_name(name)] > 1), key=loose_name)


def codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Return each cell's position in `known`, in whatever spelling, or -1."""
    cells, distinct = pd.factorize(text)
    return np.array(positions(distinct, known, (normalize_name, loose_name)), np.int64)[cells]


def respelt(labels: pd.Series, classes: Sequence[str], source: str) -> pd.Series:
    """Return new labels with those that differ from a class in spelling alone spelt as it is."""
    others = labels[~labels.isin([*classes, ""])].drop_duplicates()
    found = zip(others, codes(others, classes), strict=True)
    if spellings := {label: classes[number] for label, number in found if number >= 0}:
        warn(
            f"in {source}, the labels spelt {format_names(list(spellings))} count as "
            f"{format_names(list(spellings.values()))}."
        )
    return labels.replace(spellings)


def find_column(name: str, columns: Iterable[str], source: str) -> str:
    columns = list(columns)
    if (number := positions([name], columns)[0]) < 0:
        raise unknown_name(f"column of {source}:", name, columns)
    return columns[number]


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    if -1 in (found := positions(names, classes)):
        raise unknown_name("class", names[found.index(-1)], filter(None, classes))
    return found


def listed_classes(given: object, classes: Sequence[str], key: str) -> list[int]:
    """Find the classes that a config's key names: as a list, or as text with commas."""
    names = list(map(str, given if isinstance(given, list) else [given]))
    if len(names) == 1 and positions(names, classes) == [-1]:
        names = names[0].split(",")
    require(bool(names), key, "a class, or several", given)
    if -1 in (found := positions(names, classes)):
        raise unknown_name(f"class in {key}:", names[found.index(-1)], classes)
    return sorted(set(found))


def sort_classes(names: Sequence[str]) -> list[str]:
    """Sort names as text, or by value if all are numbers."""
    names = sorted(names)
    values = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce")
    return names if values.isna().any() else [names[n] for n in values.argsort(kind="stable")]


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
