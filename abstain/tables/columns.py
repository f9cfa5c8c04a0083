"""Turning typed columns into features, with what was learnt from the training rows.

A column is described in plain JSON, by its `name`, its `kind`, and for

- a category: its `categories`, a feature each, and the one that a `gap` stands for, if any.
  One with many values has `rates` in the place of most of those features;
- a number or a date: its `parts`, a feature each, and whether one more marks its `gaps`. A part's
  feature is its value, or `fill` in a gap, less `offset`. In a user's own table it also has the
  `spelling` of the training data. Where training had no gap, `fill` is the next float above
  `offset`: too near to matter, but the guard can tell them apart.
- text: the same, with the share of its n-grams that are unknown and its length for parts. The
  numbers of its n-grams and tokens follow the features of all columns.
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
    """Learn a column's encoding. Without `trend`, a date gives only its place in the calendar."""
    if kind == "category":
        # By frequency and then first appearance, so that their spelling changes no number.
        counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
        known = counts.index[:most].to_series()
        gap = "" if "" in known.index else next(iter(known[is_gap(known)]), None)
        return {"name": name, "kind": kind, "categories": known.tolist(), "gap": gap}
    if kind == "text":
        parts = [{"part": part, "fill": 0.0, "offset": 0.0} for part in ("unknown", "length")]
        return {"name": name, "kind": kind, "parts": parts, "gaps": bool((values == "").any())}
    parts = []
    for part in ["value"] if kind == "number" else ["days"] * trend + list(CALENDAR):
        seen = _part(values_of(values.dropna(), {"kind": kind}), part)
        if kind == "number" or len(np.unique(seen)) > 1:
            middle = float(np.median(seen)) if len(seen) else 0.0
            parts.append({"part": part, "fill": middle, "offset": middle})
    return {"name": name, "kind": kind, "parts": parts, "gaps": bool(values.isna().any())}


def with_marked_gaps(column: Column) -> Column:
    """Return the column with a fill that no real value has, unless a feature marks its gaps."""
    if column["kind"] == "category" or column["gaps"]:
        return column
    return column | {"parts": [x | {"fill": x["offset"] + _mark(x)} for x in column["parts"]]}


def _mark(part: Mapping[str, Any]) -> float:
    return max(math.ulp(part["offset"]), 2.0**-100)


class Roles(NamedTuple):
    """What each feature is to the guard, as arrays [F].

    Args:
        offset: for a number, what makes its value of it; else NaN.
        gap: the value at which it shows that its column is empty; NaN if there is none.
        known: whether it marks a category other than the gap.
        compared: whether it counts in a distance. A date does not, as time moves on.
    """

    offset: np.ndarray
    gap: np.ndarray
    known: np.ndarray
    compared: np.ndarray


def roles_of(columns: Sequence[Column]) -> Roles:
    size = sum(map(width, columns))
    roles = Roles(
        np.full(size, np.nan), np.full(size, np.nan), np.zeros(size, bool), np.ones(size, bool)
    )
    for column, own in spans(columns):
        if column["kind"] == "category":
            known = [name != column["gap"] for name in levels(column)]
            roles.known[own.start : own.start + len(known)] = known
            continue
        first = column["parts"][0] if column["parts"] else None
        if column["gaps"]:
            roles.gap[own.stop - 1] = 1
        elif first and first["fill"] == first["offset"] + _mark(first):
            roles.gap[own.start] = first["fill"] - first["offset"]
        if first and column["kind"] != "date":
            roles.offset[own.start] = first["offset"]
        roles.compared[own] = column["kind"] == "number"
    return roles


def spans(columns: Sequence[Column]) -> Iterator[tuple[Column, slice]]:
    """Yield each column with the place of its features."""
    start = 0
    for column in columns:
        yield column, slice(start, start := start + width(column))


def gaps_in(features: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return [N, columns]: where a cell was empty, or an unseen category."""
    roles = roles_of(columns)
    return np.column_stack(
        [
            features[:, own] @ roles.known[own] == 0
            if column["kind"] == "category"
            else (features[:, own] == roles.gap[own].astype(np.float32)).any(1)
            for column, own in spans(columns)
        ]
    )


def width(column: Column) -> int:
    if column["kind"] == "category":
        return (
            len(levels(column)) + len(column["rates"][0])
            if "rates" in column
            else len(column["categories"])
        )
    return len(column["parts"]) + int(column["gaps"])


def token_spans(columns: Sequence[Column]) -> Iterator[tuple[Column, slice]]:
    """Yield each text column with the place of its numbers."""
    start = sum(map(width, columns))
    for column in (each for each in columns if each["kind"] == "text"):
        yield column, slice(start, start := start + token_width(column))


def kinds_of(columns: Sequence[Column]) -> Mapping[str, str]:
    return {column["name"]: column["kind"] for column in columns}


def category_codes(values: pd.Series, column: Column) -> np.ndarray:
    """Return each value's position among the column's categories, or -1 for an unseen one."""
    found = codes(values, column["categories"])
    if column["gap"] is not None:
        found[(found < 0) & is_gap(values).to_numpy()] = column["categories"].index(column["gap"])
    return found


def encode(table: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Return the features [N, F] in float32. Those of an unseen category are all 0."""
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
    """Return where the `values_of` a number, a date or text are empty."""
    return values == "" if values.dtype == object else np.isnan(values)


def encode_values(
    arrays: Sequence[np.ndarray], columns: Sequence[Column], cuts: Counter[str] | None = None
) -> np.ndarray:
    """`cuts` counts, for each column, the texts that were too long."""
    size = sum(width(column) + token_width(column) for column in columns)
    features, places = np.zeros((len(arrays[0]), size), np.float32), token_spans(columns)
    for values, (column, place) in zip(arrays, spans(columns), strict=True):
        if column["kind"] == "category":
            rows = (values >= 0).nonzero()[0]
            flags = column.get("flags", len(column["categories"]))
            features[rows, place.start + np.minimum(values[rows], flags)] = 1
            if "rates" in column and len(rows):
                rates = [column["rates"][code] for code in values[rows].tolist()]
                features[rows, place.start + flags + 1 : place.stop] = rates
            continue
        if column["kind"] == "text":
            tokens = tokenize(values, column)
            features[:, next(places)[1]], parts = tokens.numbers, [tokens.unknown, tokens.length]
            if cuts is not None:
                cuts[column["name"]] += int(tokens.cut.sum())
        else:
            parts = [_part(values, part["part"]) for part in column["parts"]]
        gaps = gaps_among(values)
        for number, (part, own) in enumerate(zip(column["parts"], parts, strict=True), place.start):
            features[:, number] = np.where(gaps, part["fill"], own) - part["offset"]
        if column["gaps"]:
            features[:, place.stop - 1] = gaps
    return features


def _part(values: np.ndarray, part: str) -> np.ndarray:
    """Return a number, or a part of a date as one. In a gap, it is meaningless."""
    if part == "value":
        return values
    if part == "days":
        return (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    day, month, hour = (values.astype(f"datetime64[{unit}]") for unit in "DMh")
    if part == "day":
        return (day - month).astype(np.int64) + 1.0
    counted, first, period = {"month": (month, 0, 12), "hour": (hour, 0, 24)}.get(part, (day, 3, 7))
    return (counted.astype(np.int64) + first) % period + float(part == "month")
