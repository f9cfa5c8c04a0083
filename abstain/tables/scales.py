"""How a network scales a table's features, and where it cuts them into pieces."""

import numpy as np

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
