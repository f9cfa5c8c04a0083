"""How a table's columns are spread, so that a later batch can be compared with training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, gaps_in, spans
from abstain.tables.rates import levels

MOST_ROWS, _QUANTILES = 200_000, 20


def describe_columns(
    features: np.ndarray, columns: Sequence[Column], like: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the number of `rows`, and by name each column's `counts`, the last of them its gaps.

    A category has a count for each value. A number has one below, at and between its `edges`, which
    are its quantiles or those of `like`, and a `median` and a `mean`. So has text, for the share of
    its n-grams that are unknown. A date has only one count, as time moves on.
    """
    described, gaps = {}, gaps_in(features, columns)
    for number, (column, place) in enumerate(spans(columns)):
        own, found = features[~gaps[:, number], place], dict[str, Any]()
        if column["kind"] == "category":
            counts = own[:, : len(levels(column))].sum(0, dtype=np.int64).tolist()
        elif column["kind"] == "date":
            counts = [len(own)]
        else:
            values = own[:, 0]
            edges = like["columns"][column["name"]]["edges"] if like else _edges(values)
            cuts = np.array(edges, np.float32)
            bins = cuts.searchsorted(values, "left") + cuts.searchsorted(values, "right")
            counts = np.bincount(bins, minlength=2 * len(edges) + 1).tolist()
            numbers = values.astype(np.float64) + column["parts"][0]["offset"]
            found = {"edges": edges, "median": None, "mean": None}
            if len(numbers):
                found |= {"median": float(np.median(numbers)), "mean": float(numbers.mean())}
        described[column["name"]] = found | {"counts": [*counts, len(features) - len(own)]}
    return {"rows": len(features), "columns": described}


def _edges(values: np.ndarray) -> list[float]:
    shares = np.linspace(0, 1, _QUANTILES + 1)
    return np.unique(np.quantile(values, shares, method="nearest")).tolist() if len(values) else []
