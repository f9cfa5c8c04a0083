"""Summarising the distribution of each column, to compare later batches with the training data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, gaps_in, spans
from abstain.tables.rates import levels

MOST_ROWS = 200_000
_QUANTILES = 20


def describe_columns(
    features: np.ndarray, columns: Sequence[Column], like: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the number of `rows`, and a histogram of each of the `columns`, by name.

    Each column has `counts`, whose last entry is the number of missing values. The others are:

    - Category: one count for each value.
    - Number: counts below, at, between and above its `edges`. The edges are its quantiles, or those
      in `like`, an earlier result of this function. It also has a `median` and a `mean`.
    - Text: the same as a number, for the share of its n-grams that are unknown.
    - Date: a single count, because new data is expected to have later dates.
    """
    described = {}
    gaps = gaps_in(features, columns)
    for number, (column, span) in enumerate(spans(columns)):
        present = features[~gaps[:, number], span]
        summary = dict[str, Any]()
        if column["kind"] == "category":
            counts = present[:, : len(levels(column))].sum(0, dtype=np.int64).tolist()
        elif column["kind"] == "date":
            counts = [len(present)]
        else:
            values = present[:, 0]
            edges = like["columns"][column["name"]]["edges"] if like else _edges(values)
            cuts = np.array(edges, np.float32)
            bins = cuts.searchsorted(values, "left") + cuts.searchsorted(values, "right")
            counts = np.bincount(bins, minlength=2 * len(edges) + 1).tolist()
            numbers = values.astype(np.float64) + column["parts"][0]["offset"]
            summary = {"edges": edges, "median": None, "mean": None}
            if len(numbers):
                summary |= {"median": float(np.median(numbers)), "mean": float(numbers.mean())}
        described[column["name"]] = summary | {"counts": [*counts, len(features) - len(present)]}
    return {"rows": len(features), "columns": described}


def _edges(values: np.ndarray) -> list[float]:
    shares = np.linspace(0, 1, _QUANTILES + 1)
    return np.unique(np.quantile(values, shares, method="nearest")).tolist() if len(values) else []
