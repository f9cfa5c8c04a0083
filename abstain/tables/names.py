"""Matching column names and values despite differences in case, spacing and punctuation."""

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
    """Normalise letter case and spaces, and drop the `.0` that a whole number may have gained."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain)


def loose_name(name: str) -> str:
    """Like `normalize_name`, but also drop meaningless punctuation and standardise numbers.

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
    """Return each name's index in `known`, or -1 if it has no match.

    Exact matches come first. Then each function in `keys` is tried in turn: a name matches if
    exactly one known name has the same key.
    """
    names = list(names)
    exact = {name: index for index, name in enumerate(known)}
    indices = [exact.get(name, -1) for name in names]
    for key in keys:
        if -1 in indices:
            key_counts = Counter(map(key, known))
            by_key = {
                key(name): index for name, index in exact.items() if key_counts[key(name)] == 1
            }
            pairs = zip(names, indices, strict=True)
            indices = [index if index >= 0 else by_key.get(key(name), -1) for name, index in pairs]
    return indices


def near_duplicates(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another only in spelling, with similar ones adjacent."""
    counts = Counter(map(loose_name, names))
    return sorted((name for name in names if counts[loose_name(name)] > 1), key=loose_name)


def codes(text: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Return each cell's index in `known`, allowing for differences in spelling, or else -1."""
    cells, distinct = pd.factorize(text)
    return np.array(positions(distinct, known, (normalize_name, loose_name)), np.int64)[cells]


def respelt(labels: pd.Series, classes: Sequence[str], source: str) -> pd.Series:
    """Replace each label that differs from a class only in spelling by that class, and warn."""
    others = labels[~labels.isin([*classes, ""])].drop_duplicates()
    matches = zip(others, codes(others, classes), strict=True)
    spellings = {label: classes[index] for label, index in matches if index >= 0}
    if spellings:
        warn(
            f"in {source}, the labels spelt {format_names(list(spellings))} count as "
            f"{format_names(list(spellings.values()))}."
        )
    return labels.replace(spellings)


def find_column(name: str, columns: Iterable[str], source: str) -> str:
    """Return the column that matches `name`, ignoring case and spacing, or raise an error."""
    columns = list(columns)
    index = positions([name], columns)[0]
    if index < 0:
        raise unknown_name(f"column of {source}:", name, columns)
    return columns[index]


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the class index of each name, or raise an error for a name that is not a class."""
    indices = positions(names, classes)
    if -1 in indices:
        raise unknown_name("class", names[indices.index(-1)], filter(None, classes))
    return indices


def listed_classes(value: object, classes: Sequence[str], key: str) -> list[int]:
    """Return the sorted indices of the classes that the config's `key` names.

    `value` is the key's value: a list of names, one name, or names separated by commas.
    """
    names = list(map(str, value if isinstance(value, list) else [value]))
    if len(names) == 1 and positions(names, classes) == [-1]:
        names = names[0].split(",")
    require(bool(names), key, "a class, or several", value)
    indices = positions(names, classes)
    if -1 in indices:
        raise unknown_name(f"class in {key}:", names[indices.index(-1)], classes)
    return sorted(set(indices))


def sort_classes(names: Sequence[str]) -> list[str]:
    """Sort names as text, or by value if all are numbers."""
    names = sorted(names)
    values = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce")
    return names if values.isna().any() else [names[n] for n in values.argsort(kind="stable")]


def select(frame: pd.DataFrame, names: Sequence[str], source: str) -> pd.DataFrame:
    """Return the frame's columns that match `names`, renamed to exactly those names."""
    indices = positions(names, list(frame.columns))
    missing = [name for name, index in zip(names, indices, strict=True) if index < 0]
    if missing:
        raise InputError(
            f"{source} lacks {format_names(missing)}. Add or rename "
            f"{'that column' if len(missing) == 1 else 'those columns'}; it has "
            f"{format_names(list(frame.columns), most=12)}."
        )
    return frame.iloc[:, indices].set_axis(list(names), axis=1)


def format_names(names: Sequence[str], most: int = 5) -> str:
    """Quote the first `most` names for a message, and say how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def as_text(values: pd.Series) -> pd.Series:
    """Return cells as stripped strings, with "" for missing ones. Whole numbers have no `.0`."""
    if pd.api.types.is_integer_dtype(values.dtype):
        values = values.astype("string")
    elif not isinstance(values.dtype, pd.StringDtype):
        values = values.astype(object).map(_cell_text, na_action="ignore").astype("string")
    return values.fillna("").str.strip()


def _cell_text(value: object) -> str:
    if isinstance(value, np.ndarray):  # Parquet gives arrays where JSON gives lists
        return str(value.tolist())
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return f"{value:.0f}" if whole else str(value)


def is_gap(text: pd.Series) -> pd.Series:
    """Return a mask of the cells that mean a missing number or date, such as "" and "n/a"."""
    return text.str.lower().isin(_GAPS)
