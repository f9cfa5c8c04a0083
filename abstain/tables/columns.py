"""Encoding parsed columns as features, with statistics learnt from the training rows.

A column is described in plain JSON. It has a `name`, a `kind`, and further keys for each kind:

- Category: `categories` lists the values, each with a one-hot feature. `gap` is the category that
  stands for a missing value, if any. A column with many values has `rates` (a target encoding) in
  place of most of the one-hot features.
- Number or date: each of the `parts` is one feature, and `gaps` says whether one more feature marks
  missing values. A part's feature is its value minus `offset`, with `fill` in place of a missing
  value. In a user's own table, `spelling` records how the training data was written. If training
  had no missing value, `fill` is the next float above `offset`. That difference is too small to
  affect the model, but it lets the guard detect a missing value.
- Text: like a number, with two parts: the share of its n-grams that are unknown, and its length.
  The ids of its n-grams and tokens come after the features of all columns.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abstain.tables.names import codes, is_gap
from abstain.tables.rates import levels
from abstain.tables.text import token_width, tokenize

Column = dict[str, Any]
MOST_CATEGORIES = 200
CALENDAR = ("month", "day", "day_of_week", "hour")


def fit_column(
    name: str, kind: str, values: pd.Series, trend: bool = True, most: int = MOST_CATEGORIES
) -> Column:
    """Learn a column's encoding from its training values, and return its description.

    Args:
        trend: whether a date also gets the days since 1970 as a feature. Without it, a date has
            only calendar features, such as the month.
        most: the maximum number of categories to keep.
    """
    if kind == "category":
        # Sort by frequency, then first appearance, so that renaming a value changes no feature.
        counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
        known = counts.index[:most].to_series()
        gap = "" if "" in known.index else next(iter(known[is_gap(known)]), None)
        return {"name": name, "kind": kind, "categories": known.tolist(), "gap": gap}
    if kind == "text":
        parts = [{"part": part, "fill": 0.0, "offset": 0.0} for part in ("unknown", "length")]
        return {"name": name, "kind": kind, "parts": parts, "gaps": bool((values == "").any())}
    parts = []
    if kind == "number":
        part_names = ["value"]
    elif trend:
        part_names = ["days", *CALENDAR]
    else:
        part_names = list(CALENDAR)
    for part in part_names:
        part_values = _part(values_of(values.dropna(), {"kind": kind}), part)
        if kind == "number" or len(np.unique(part_values)) > 1:
            median = float(np.median(part_values)) if len(part_values) else 0.0
            parts.append({"part": part, "fill": median, "offset": median})
    return {"name": name, "kind": kind, "parts": parts, "gaps": bool(values.isna().any())}


def with_marked_gaps(column: Column) -> Column:
    """Return the column with a `fill` that no real value has, so that missing values show.

    Categories, and columns that already have a missing-value feature, are returned unchanged.
    """
    if column["kind"] == "category" or column["gaps"]:
        return column
    parts = [part | {"fill": part["offset"] + _fill_step(part)} for part in column["parts"]]
    return column | {"parts": parts}


def _fill_step(part: Mapping[str, Any]) -> float:
    """Return the tiny step from a part's `offset` to the `fill` that marks a missing value."""
    return max(math.ulp(part["offset"]), 2.0**-100)


class Roles(NamedTuple):
    """How the guard should interpret each feature. Each field is an array [F].

    Args:
        offset: for a numeric feature, what to add to get the original value; otherwise NaN.
        gap: the feature's value when its cell is missing, or NaN if the feature does not show that.
        known: whether it is the one-hot feature of a category other than the missing value.
        compared: whether it counts in distances between rows. Dates do not, because new data has
            later dates.
    """

    offset: np.ndarray
    gap: np.ndarray
    known: np.ndarray
    compared: np.ndarray


def roles_of(columns: Sequence[Column]) -> Roles:
    """Return how the guard should interpret each feature of these columns."""
    size = sum(map(width, columns))
    roles = Roles(
        np.full(size, np.nan), np.full(size, np.nan), np.zeros(size, bool), np.ones(size, bool)
    )
    for column, span in spans(columns):
        if column["kind"] == "category":
            known = [name != column["gap"] for name in levels(column)]
            roles.known[span.start : span.start + len(known)] = known
            continue
        first = column["parts"][0] if column["parts"] else None
        if column["gaps"]:
            roles.gap[span.stop - 1] = 1
        elif first and first["fill"] == first["offset"] + _fill_step(first):
            roles.gap[span.start] = first["fill"] - first["offset"]
        if first and column["kind"] != "date":
            roles.offset[span.start] = first["offset"]
        roles.compared[span] = column["kind"] == "number"
    return roles


def spans(columns: Sequence[Column]) -> Iterator[tuple[Column, slice]]:
    """Yield each column with the slice that its features occupy in an encoded row."""
    start = 0
    for column in columns:
        stop = start + width(column)
        yield column, slice(start, stop)
        start = stop


def gaps_in(features: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return a mask [N, columns] of the cells that were missing or held an unseen category."""
    roles = roles_of(columns)
    return np.column_stack(
        [
            features[:, span] @ roles.known[span] == 0
            if column["kind"] == "category"
            else (features[:, span] == roles.gap[span].astype(np.float32)).any(1)
            for column, span in spans(columns)
        ]
    )


def width(column: Column) -> int:
    """Return the number of a column's features, not counting any n-gram and token ids."""
    if column["kind"] == "category":
        if "rates" in column:
            return len(levels(column)) + len(column["rates"][0])
        return len(column["categories"])
    return len(column["parts"]) + int(column["gaps"])


def token_spans(columns: Sequence[Column]) -> Iterator[tuple[Column, slice]]:
    """Yield each text column with the slice that its n-gram and token ids occupy in a row."""
    start = sum(map(width, columns))
    for column in columns:
        if column["kind"] == "text":
            stop = start + token_width(column)
            yield column, slice(start, stop)
            start = stop


def kinds_of(columns: Sequence[Column]) -> Mapping[str, str]:
    return {column["name"]: column["kind"] for column in columns}


def category_codes(values: pd.Series, column: Column) -> np.ndarray:
    """Return each value's position among the column's categories, or -1 for an unseen one."""
    indices = codes(values, column["categories"])
    if column["gap"] is not None:
        missing = (indices < 0) & is_gap(values).to_numpy()
        indices[missing] = column["categories"].index(column["gap"])
    return indices


def encode(table: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Return the features [N, F] in float32. An unseen category has all its features at 0."""
    values = [values_of(table[str(column["name"])], column) for column in columns]
    return encode_values(values, columns)


def values_of(typed: pd.Series, column: Column) -> np.ndarray:
    """Return a typed column as an array: of category codes, floats, datetime64 or strings."""
    if column["kind"] == "category":
        return category_codes(typed, column)
    if column["kind"] == "text":
        return typed.to_numpy(object)
    return typed.to_numpy("float64" if column["kind"] == "number" else "datetime64[us]")


def gaps_among(values: np.ndarray) -> np.ndarray:
    """Return a mask of the missing values in a number, date or text array from `values_of`."""
    return values == "" if values.dtype == object else np.isnan(values)


def encode_values(
    arrays: Sequence[np.ndarray], columns: Sequence[Column], cuts: Counter[str] | None = None
) -> np.ndarray:
    """Return the features [N, F] in float32, given each column's array from `values_of`.

    If `cuts` is given, the number of truncated texts in each column is added to it.
    """
    size = sum(width(column) + token_width(column) for column in columns)
    features = np.zeros((len(arrays[0]), size), np.float32)
    text_spans = token_spans(columns)
    for values, (column, span) in zip(arrays, spans(columns), strict=True):
        if column["kind"] == "category":
            rows = (values >= 0).nonzero()[0]
            flag_count = column.get("flags", len(column["categories"]))
            features[rows, span.start + np.minimum(values[rows], flag_count)] = 1
            if "rates" in column and len(rows):
                rates = [column["rates"][code] for code in values[rows].tolist()]
                features[rows, span.start + flag_count + 1 : span.stop] = rates
            continue
        if column["kind"] == "text":
            tokens = tokenize(values, column)
            _, token_span = next(text_spans)
            features[:, token_span] = tokens.numbers
            parts = [tokens.unknown, tokens.length]
            if cuts is not None:
                cuts[column["name"]] += int(tokens.cut.sum())
        else:
            parts = [_part(values, part["part"]) for part in column["parts"]]
        gaps = gaps_among(values)
        pairs = zip(column["parts"], parts, strict=True)
        for feature, (part, part_values) in enumerate(pairs, span.start):
            features[:, feature] = np.where(gaps, part["fill"], part_values) - part["offset"]
        if column["gaps"]:
            features[:, span.stop - 1] = gaps
    return features


def _part(values: np.ndarray, part: str) -> np.ndarray:
    """Return one part of a number or date column. The result is meaningless for missing cells."""
    if part == "value":
        return values
    if part == "days":
        return (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    day, month, hour = (values.astype(f"datetime64[{unit}]") for unit in "DMh")
    if part == "day":
        return (day - month).astype(np.int64) + 1.0
    if part == "month":
        return month.astype(np.int64) % 12 + 1.0
    if part == "hour":
        return (hour.astype(np.int64) % 24).astype(np.float64)
    # The day of the week, with Monday as 0. Day 0, 1 January 1970, was a Thursday.
    return ((day.astype(np.int64) + 3) % 7).astype(np.float64)
