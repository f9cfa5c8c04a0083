"""Inferring the kind of each column, and finding the columns that are of no use to a model."""

import re

import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from abstain.tables import dates, numbers, units
from abstain.tables.columns import MOST_CATEGORIES
from abstain.tables.names import as_text, is_gap
from abstain.tables.parser import AS_WRITTEN, holds_numbers
from abstain.tables.text import is_free_text

KINDS = ("number", "category", "date", "text")
_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\W*$|^unnamed|^column 1$)|[a-z]I[dD]$"
)
_SHAPES = {"e-mail addresses": r"[^@\s]+@[^@\s]+", "hashes": "[0-9a-fA-F]{16,}"}
_SAMPLE = 20_000
_STRAY_SHARE = 0.005
_FEW_AMOUNTS = 20


def kind_of(values: pd.Series, legacy_reading: bool = False) -> str:
    """Infer a column's kind, which is one of `KINDS`.

    A few cells that do not fit the kind are ignored here. The parser refuses them later. A column
    with ten different numbers or fewer is a category if over one row in 200 holds a word, as with
    2, 4 and "more". Numbers with leading zeros are codes, and so categories, unless many differ.
    """
    if holds_numbers(values):
        return "number"
    if is_datetime64_any_dtype(values):
        return "date"
    cells = as_text(values)
    if numbers.are_plain(cells) and (cells != "").any():
        return "number"
    counts = cells.value_counts(sort=False)
    counts = counts[~is_gap(counts.index.to_series())]
    rows = counts.sum()
    distinct = len(counts)
    counts = counts.head(_SAMPLE)
    text = pd.Series(counts.index, dtype="string")

    def nearly_all(fits: pd.Series) -> bool:
        odd_rows = counts[~fits.to_numpy()].sum()
        few_odd_rows = not legacy_reading and rows > 10 and odd_rows <= max(1, _STRAY_SHARE * rows)
        return bool(
            fits.any() and (fits.all() or few_odd_rows or (fits.mean() >= 0.8 and fits.sum() > 10))
        )

    undecorated = numbers.undecorated(text)
    if nearly_all(numbers.readable(undecorated, ".") | numbers.readable(undecorated, ",")):
        varied = not legacy_reading and distinct > max(10, min(MOST_CATEGORIES, rows / 2))
        is_code = text.str.fullmatch("0[0-9]+").any() and not varied  # such as 007
        return "category" if is_code else "number"
    if nearly_all(dates.look_like_dates(text)):
        return "date"
    unit = "" if legacy_reading else units.unit_of(text)
    if unit:
        # A few distinct amounts, such as 36 and 60 months, are learnt just as well as categories.
        varied = distinct > min(_FEW_AMOUNTS, rows / 2)
        is_time = unit == units.SECONDS and (varied or text.str.contains(":").any())
        return "number" if varied or is_time else "category"
    return "text" if not legacy_reading and is_free_text(cells) else "category"


def reason_to_drop(name: str, values: pd.Series, kind: str) -> str | None:
    """Return the reason to leave a parsed column out of the features, or None to keep it."""
    present = values[values != ""] if kind in AS_WRITTEN else values.dropna()
    distinct = present.nunique()
    if not distinct:
        return "empty"
    if distinct == 1 and len(present) == len(values):
        return "constant"
    if len(present) < 10 or distinct < 0.9 * len(present):
        return None
    if kind == "category":
        shapes = (
            description
            for description, pattern in _SHAPES.items()
            if present.str.fullmatch(pattern).mean() > 0.8
        )
        return f"{next(shapes, 'an id or a name')}: nearly every value differs"
    unique_integers = kind == "number" and distinct == len(values) and (present % 1 == 0).all()
    # In a range this narrow, a real measurement in whole numbers would have repeated values.
    if unique_integers and (
        _ID.search(name) or present.max() - present.min() < len(present) ** 2 / 20
    ):
        return "an id, since its whole numbers never repeat"
    return None
