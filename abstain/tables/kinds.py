"""Telling what each column holds, and which are of no use to a model."""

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
_SAMPLE, _STRAY_SHARE, _FEW_AMOUNTS = 20_000, 0.005, 20


def kind_of(values: pd.Series, legacy_reading: bool = False) -> str:
    """Return one of `KINDS`. A few odd cells change nothing, and are refused later."""
    if holds_numbers(values):
        return "number"
    if is_datetime64_any_dtype(values):
        return "date"
    counts = (cells := as_text(values)).value_counts(sort=False)
    counts = counts[~is_gap(counts.index.to_series())]
    rows, distinct, counts = counts.sum(), len(counts), counts.head(_SAMPLE)
    text = pd.Series(counts.index, dtype="string")

    def nearly_all(fits: pd.Series) -> bool:
        odd_rows = counts[~fits.to_numpy()].sum()
        stray = not legacy_reading and rows > 10 and odd_rows <= max(1, _STRAY_SHARE * rows)
        return bool(
            fits.any() and (fits.all() or stray or (fits.mean() >= 0.8 and fits.sum() > 10))
        )

    point, comma = numbers.readable(numbers.undecorated(text)).values()
    if nearly_all(point | comma):
        varied = not legacy_reading and distinct > max(10, min(MOST_CATEGORIES, rows / 2))
        is_code = text.str.fullmatch("0[0-9]+").any() and not varied  # such as 007
        return "category" if is_code else "number"
    if nearly_all(dates.look_like_dates(text)):
        return "date"
    if not legacy_reading and (unit := units.unit_of(text)):
        # A few amounts, such as 36 and 60 months, are learnt as well as they are.
        varied = distinct > min(_FEW_AMOUNTS, rows / 2)
        timed = unit == units.SECONDS and (varied or text.str.contains(":").any())
        return "number" if varied or timed else "category"
    return "text" if not legacy_reading and is_free_text(cells) else "category"


def reason_to_drop(name: str, values: pd.Series, kind: str) -> str | None:
    """Return why a typed column is left out, if it is."""
    seen = values[values != ""] if kind in AS_WRITTEN else values.dropna()
    distinct = seen.nunique()
    if not distinct:
        return "empty"
    if distinct == 1 and len(seen) == len(values):
        return "constant"
    if len(seen) < 10 or distinct < 0.9 * len(seen):
        return None
    if kind == "category":
        shapes = (what for what, shape in _SHAPES.items() if seen.str.fullmatch(shape).mean() > 0.8)
        return f"{next(shapes, 'an id or a name')}: nearly every value differs"
    counting = kind == "number" and distinct == len(values) and (seen % 1 == 0).all()
    # A measurement in whole numbers would repeat itself in so narrow a range.
    if counting and (_ID.search(name) or seen.max() - seen.min() < len(seen) ** 2 / 20):
        return "an id: whole numbers that never repeat"
    return None
