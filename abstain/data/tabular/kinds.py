"""Telling what each column holds, and which are of no use to a model."""

import re

import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from abstain.data.names import as_text, is_gap
from abstain.data.tabular import dates, numbers
from abstain.data.tabular.parser import holds_numbers

KINDS = ("number", "category", "date")
_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\W*$|^unnamed|^column 1$)|[a-z]I[dD]$"
)
_SAMPLE = 20_000


def kind_of(values: pd.Series) -> str:
    """Return number, date or category. A few odd cells change nothing, and are refused later."""
    if holds_numbers(values):
        return "number"
    if is_datetime64_any_dtype(values):
        return "date"
    text = as_text(values).drop_duplicates()
    text = text[~is_gap(text)].head(_SAMPLE)
    point, comma = numbers.readable(numbers.undecorated(text)).values()
    for kind, fits in (("number", point | comma), ("date", dates.look_like_dates(text))):
        if len(text) and (fits.all() or (fits.mean() >= 0.8 and fits.sum() > 10)):
            is_code = kind == "number" and text.str.fullmatch("0[0-9]+").any()  # such as 007
            return "category" if is_code else kind
    return "category"


def reason_to_drop(name: str, values: pd.Series, kind: str) -> str | None:
    """Return why a typed column is left out, if it is."""
    seen = values[values != ""] if kind == "category" else values.dropna()
    distinct = seen.nunique()
    if not distinct:
        return "empty"
    if distinct == 1 and len(seen) == len(values):
        return "constant"
    if len(seen) < 10 or distinct < 0.9 * len(seen):
        return None
    if kind == "category":
        return "an id or free text: nearly every value differs"
    counting = kind == "number" and distinct == len(values) and (seen % 1 == 0).all()
    # A measurement in whole numbers would repeat itself in so narrow a range.
    if counting and (_ID.search(name) or seen.max() - seen.min() < len(seen) ** 2 / 20):
        return "an id: whole numbers that never repeat"
    return None
