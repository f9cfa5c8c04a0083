"""Turning typed columns into features, with what was learnt from the training rows.

A column is described in plain JSON, by its `name`, its `kind`, and for

- a category: its `categories`, a feature each, and the one that a `gap` stands for, if any;
- a number or a date: its `parts`, a feature each, and whether one more marks its `gaps`. A part's
  feature is its value, or `fill` in a gap, less `offset`. In a user's own table it also has the
  `spelling` of the training data, and says whether it is `optional` in new data. Where training
  had no gap, `fill` is the next float above `offset`: too near to matter, but the guard can tell.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abstain.data.names import codes, is_gap

Column = dict[str, Any]
MOST_CATEGORIES = 200
CALENDAR = ("month", "day", "day_of_week", "hour")


def fit_column(name: str, kind: str, values: pd.Series, trend: bool = True) -> Column:
    """Learn a column's encoding. Without `trend`, a date gives only its place in the calendar."""
    if kind == "category":
        # By frequency and then first appearance, so that their spelling changes no number.
        counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
        known = counts.index[:MOST_CATEGORIES].to_series()
        gap = "" if "" in known.index else next(iter(known[is_gap(known)]), None)
        return {"name": name, "kind": kind, "categories": known.tolist(), "gap": gap}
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
            roles.known[own] = [name != column["gap"] for name in column["categories"]]
            continue
        first = column["parts"][0] if column["parts"] else None
        if column["gaps"]:
            roles.gap[own.stop - 1] = 1
        elif first and first["fill"] == first["offset"] + _mark(first):
            roles.gap[own.start] = first["fill"] - first["offset"]
        if first and column["kind"] == "number":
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
        return len(column["categories"])
    return len(column["parts"]) + int(column["gaps"])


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
    """Return a typed column as an array: of category codes, of floats, or of datetime64."""
    if column["kind"] == "category":
        return category_codes(typed, column)
    return typed.to_numpy("float64" if column["kind"] == "number" else "datetime64[us]")


def encode_values(arrays: Sequence[np.ndarray], columns: Sequence[Column]) -> np.ndarray:
    features = np.zeros((len(arrays[0]), sum(map(width, columns))), np.float32)
    for values, (column, place) in zip(arrays, spans(columns), strict=True):
        if column["kind"] == "category":
            rows = (values >= 0).nonzero()[0]
            features[rows, place.start + values[rows]] = 1
            continue
        gaps = np.isnan(values)
        for number, part in enumerate(column["parts"], place.start):
            filled = np.where(gaps, part["fill"], _part(values, part["part"]))
            features[:, number] = filled - part["offset"]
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


_ROWS, _MOST_PIECES, _ALL_PIECES = 50_000, 16, 256


def robust_scales(features: np.ndarray, rows: np.ndarray) -> tuple[list[float], list[float]]:
    """Return a centre and a scale for each feature. One that is 0 or 1 is only centred."""
    sample = features[rows[:_ROWS]].astype(np.float64)
    low, lower, middle, upper, high = np.quantile(sample, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    spread = np.maximum((upper - lower) / 1.35, np.clip(sample, low, high).std(0) / 2)
    spread = np.where(spread > 1e-20, spread, sample.std(0))
    flag = np.isin(sample, (0, 1)).all(0)
    centre, scale = np.where(flag, sample.mean(0), middle), np.where(spread > 1e-20, spread, 1)
    return centre.astype("f4").tolist(), np.where(flag, 1, scale).astype("f4").tolist()


def quantile_edges(
    features: np.ndarray, rows: np.ndarray, mean: list[float], std: list[float]
) -> list[list[float]]:
    """Return where to cut each standardised feature into pieces; nowhere if it has two values."""
    sample = (features[rows[:_ROWS]] - np.array(mean, "f4")) / np.array(std, "f4")
    varied = (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(0) > 1
    pieces = min(_MOST_PIECES, _ALL_PIECES // max(1, varied.sum()))
    edges = np.quantile(sample, np.linspace(0, 1, pieces + 1), axis=0, method="nearest").T
    distinct = (np.unique(each.round(4)).tolist() for each in edges.astype(np.float64))
    return [
        each if many and pieces > 1 else [] for each, many in zip(distinct, varied, strict=True)
    ]
