"""Turning typed columns into features, with what was learnt from the training rows.

A column is described in plain JSON, by its `name`, its `kind`, and for

- a category: its `categories`, a feature each, and the one that a `gap` stands for, if any;
- a number or a date: its `parts`, a feature each, and whether one more marks its `gaps`. A part's
  feature is its value, or `fill` in a gap, less `offset`. In a user's own table it also has the
  `spelling` of the training data, and says whether it is `optional` in new data.
"""

from collections.abc import Mapping, Sequence
from typing import Any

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
        seen = _part(values, part).dropna()
        if kind == "number" or seen.nunique() > 1:
            middle = float(seen.median()) if len(seen) else 0.0
            parts.append({"part": part, "fill": middle, "offset": middle})
    return {"name": name, "kind": kind, "parts": parts, "gaps": bool(values.isna().any())}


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
    features, start = np.zeros((len(table), sum(map(width, columns))), np.float32), 0
    for column in columns:
        values, own = (
            table[str(column["name"])],
            features[:, start : (start := start + width(column))],
        )
        if column["kind"] == "category":
            found = category_codes(values, column)
            own[np.flatnonzero(found >= 0), found[found >= 0]] = 1
            continue
        for number, part in enumerate(column["parts"]):
            own[:, number] = _part(values, part["part"]).fillna(part["fill"]) - part["offset"]
        if column["gaps"]:
            own[:, -1] = values.isna()
    return features


def _part(values: pd.Series, part: str) -> pd.Series:
    if part == "value":
        return values
    if part == "days":
        return (values - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1)
    return getattr(values.dt, part).astype("float64")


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
