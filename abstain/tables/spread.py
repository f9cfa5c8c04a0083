"""Summarising the distribution of each column, to compare later batches with the training data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, gaps_in, spans
from abstain.tables.extremes import Rounding
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.rates import levels

MOST_ROWS = 200_000
_QUANTILES = 20


def describe_columns(
    features: np.ndarray,
    columns: Sequence[Column],
    like: Mapping[str, Any] | None = None,
    units: np.ndarray | None = None,
    min_rows: int = MIN_ROWS,
) -> dict[str, Any]:
    """Return the number of `rows`, and a histogram of each of the `columns`, by name.

    Each column has `counts`, whose last entry is the number of missing values. The others are:

    - Category: one count for each value.
    - Number: counts below, at, between and above its `edges`. The edges are its quantiles, or those
      in `like`, an earlier result of this function. It also has a `median` and a `mean`.
    - Text: the same as a number, for the share of its n-grams that are unknown.
    - Date: a single count, because new data is expected to have later dates.

    Args:
        units: for each row, the number of its group, if the rows come in groups.
        min_rows: how many rows, or groups, must reach a quantile for it to be an edge. The outer
            edges are rounded otherwise.
    """
    units = np.arange(len(features)) if units is None else units
    described = {}
    gaps = gaps_in(features, columns)
    for number, (column, span) in enumerate(spans(columns)):
        is_present = ~gaps[:, number]
        present = features[is_present, span]
        summary = dict[str, Any]()
        if column["kind"] == "category":
            counts = present[:, : len(levels(column))].sum(0, dtype=np.int64).tolist()
        elif column["kind"] == "date":
            counts = [len(present)]
        else:
            values = present[:, 0]
            offset = column["parts"][0]["offset"]
            if like:
                edges = like["columns"][column["name"]]["edges"]
            else:
                edges = _edges(values, offset, Rounding(units[is_present], min_rows))
            cuts = np.array(edges, np.float32)
            bins = cuts.searchsorted(values, "left") + cuts.searchsorted(values, "right")
            counts = np.bincount(bins, minlength=2 * len(edges) + 1).tolist()
            numbers = values.astype(np.float64) + offset
            summary = {"edges": edges, "median": None, "mean": None}
            if len(numbers):
                summary |= {"median": float(np.median(numbers)), "mean": float(numbers.mean())}
        described[column["name"]] = summary | {"counts": [*counts, len(features) - len(present)]}
    return {"rows": len(features), "columns": described}


def _edges(values: np.ndarray, offset: float, rounding: Rounding) -> list[float]:
    if not len(values):
        return []
    shares = np.linspace(0, 1, _QUANTILES + 1)
    quantiles = np.quantile(values, shares, method="nearest")
    inner = quantiles[~rounding.in_tails(quantiles, values)]
    least = rounding.least(values, offset).limit
    greatest = rounding.greatest(values, offset).limit
    edges: list[float] = np.unique(np.array([least, *inner, greatest], values.dtype)).tolist()
    return edges
