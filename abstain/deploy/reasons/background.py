"""Made-up rows for a case to be compared with. They come from histograms, and from no real row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, encode_values, spans
from abstain.tables.rates import levels


def background_rows(
    columns: Sequence[Column], reference: Mapping[str, Any] | None, count: int
) -> np.ndarray:
    """Return `count` encoded rows, which are the same in every call.

    Each column takes evenly spaced quantiles of its histogram, in an order of its own (a Latin
    hypercube). Without histograms, it takes its median or its commonest value. A date always has
    the median of each of its parts, and a text is empty.

    Args:
        reference: the histograms, from `describe_columns`.
    """
    random = np.random.default_rng(0)
    arrays = []
    for column in columns:
        shares = (random.permutation(count) + 0.5) / count
        histogram = reference["columns"][column["name"]] if reference else None
        arrays.append(_values(column, histogram, shares))
    rows = encode_values(arrays, columns)
    for column, span in spans(columns):
        if column["kind"] == "date":
            rows[:, span] = 0  # a part's feature is its distance from its median
    return rows


def _values(column: Column, histogram: Mapping[str, Any] | None, shares: np.ndarray) -> np.ndarray:
    """Return a column's quantiles at these shares, as the array that `values_of` would give."""
    count = len(shares)
    if column["kind"] == "text":
        return np.full(count, "", object)
    if column["kind"] == "date":
        return np.zeros(count, "datetime64[us]")
    if column["kind"] == "category":
        if histogram is None:
            return np.zeros(count, np.int64)
        return _category_codes(column, histogram["counts"], shares)
    if histogram is None:
        return np.full(count, column["parts"][0]["fill"])
    return _numbers(column, histogram, shares)


def _category_codes(column: Column, counts: Sequence[int], shares: np.ndarray) -> np.ndarray:
    categories = column["categories"]
    bins = np.cumsum(counts).searchsorted(shares * sum(counts))
    codes = bins.copy()
    if "rates" in column:  # the rarer values share one bin, so spread its rows over them
        is_rarer = bins == column["flags"]
        codes[is_rarer] = np.linspace(column["flags"], len(categories) - 1, is_rarer.sum())
    is_missing = bins == len(levels(column))
    codes[is_missing] = -1 if column["gap"] is None else categories.index(column["gap"])
    return codes


def _numbers(column: Column, histogram: Mapping[str, Any], shares: np.ndarray) -> np.ndarray:
    if not histogram["edges"]:
        return np.full(len(shares), np.nan)
    *counts, missing = histogram["counts"]
    ranks = shares * (sum(counts) + missing)
    # Each edge ends two bins: that of the values below it, and that of the values equal to it.
    features = np.interp(ranks, np.cumsum(counts[:-1]), np.repeat(histogram["edges"], 2))
    return np.where(ranks > sum(counts), np.nan, features + column["parts"][0]["offset"])
