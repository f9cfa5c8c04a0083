"""Fitting the scaling of a table's features, and the bin edges for piecewise encodings."""

import numpy as np

from abstain.tables.columns import roles_of
from abstain.tables.extremes import Rounding
from abstain.tables.schema import Schema

_ROWS = 50_000
_MOST_PIECES = 16
_ALL_PIECES = 256
_STEPS_IN_BIN = 4  # so that rounding widens an outer bin only a little


def robust_scales(features: np.ndarray, rows: np.ndarray) -> tuple[list[float], list[float]]:
    """Return an outlier-resistant centre and scale per feature. Binary ones are only centred."""
    sample = features[rows[:_ROWS]].astype(np.float64)
    low, lower, median, upper, high = np.quantile(sample, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    spread = np.maximum((upper - lower) / 1.35, np.clip(sample, low, high).std(0) / 2)
    spread = np.where(spread > 1e-20, spread, sample.std(0))
    is_binary = np.isin(sample, (0, 1)).all(0)
    centre = np.where(is_binary, sample.mean(0), median)
    scale = np.where(spread > 1e-20, spread, 1)
    return centre.astype("f4").tolist(), np.where(is_binary, 1, scale).astype("f4").tolist()


def quantile_edges(
    features: np.ndarray, rows: np.ndarray, mean: list[float], std: list[float]
) -> list[list[float]]:
    """Return the quantile bin edges of each standardised feature.

    A feature with at most two distinct values gets no edges.
    """
    sample = (features[rows[:_ROWS]] - np.array(mean, "f4")) / np.array(std, "f4")
    varied = (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(0) > 1
    pieces = min(_MOST_PIECES, _ALL_PIECES // max(1, varied.sum()))
    edges = np.quantile(sample, np.linspace(0, 1, pieces + 1), axis=0, method="nearest").T
    distinct = (np.unique(row.round(4)).tolist() for row in edges.astype(np.float64))
    return [
        feature_edges if is_varied and pieces > 1 else []
        for feature_edges, is_varied in zip(distinct, varied, strict=True)
    ]


def with_rounded_ends(
    schema: Schema, features: np.ndarray, rows: np.ndarray, units: np.ndarray, min_rows: int
) -> list[list[float]]:
    """Return the schema's edges, with each feature's first and last edge rounded outward.

    Args:
        rows: those on which the edges were fitted.
        units: for each of these rows, the number of its group, or else its own.
    """
    assert schema.columns
    assert schema.edges
    assert schema.mean
    assert schema.std
    rounding = Rounding(units[:_ROWS], min_rows)
    offsets = np.nan_to_num(roles_of(schema.columns).offset)
    rounded = [list(edges) for edges in schema.edges]
    for feature, edges in enumerate(rounded):
        if len(edges) < 2:
            continue
        values = features[rows[:_ROWS], feature]
        mean = schema.mean[feature]
        std = schema.std[feature]
        max_steps = np.diff(edges) * std / _STEPS_IN_BIN
        least = rounding.least(values, offsets[feature], max_steps[0]).limit
        greatest = rounding.greatest(values, offsets[feature], max_steps[-1]).limit
        if least < values.min():
            edges[0] = min(edges[0], round(float(least - mean) / std, 4))
        if greatest > values.max():
            edges[-1] = max(edges[-1], round(float(greatest - mean) / std, 4))
    return rounded
