"""Means over seeds, with intervals and tests that allow for overlapping splits.

Random splits of one data set share rows, so their figures are not independent, and the usual
variance of a mean, s²/n, is too small. Nadeau and Bengio (2003) replace it with s²·(1/n + overlap),
where the overlap is test rows ÷ all other rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean over `count` values, with its uncertainty.

    `half` is the half-width of the 95% confidence interval, `p` is the two-sided p-value against a
    mean of 0, and `std` is the standard deviation. All three are None for a single value.
    """

    mean: float
    count: int
    half: float | None = None
    p: float | None = None
    std: float | None = None


def estimate(values: Sequence[float], overlap: float) -> Estimate | None:
    """Return the mean of `values` with its interval and p-value, or None if there are no values.

    `overlap` is the ratio of test rows to other rows, or 0 for no correction.
    """
    if len(values) < 2:
        return Estimate(values[0], 1) if values else None
    mean = fmean(values)
    count = len(values)
    standard_error = math.sqrt(variance(values) * (1 / count + overlap))
    half_width = _t_quantile(count) * standard_error
    # Values that differ only by rounding say nothing about their spread.
    p = float(2 * stdtr(count - 1, -abs(mean) / standard_error)) if standard_error > 1e-12 else 1.0
    return Estimate(mean, count, half_width, p, stdev(values))


def half_widths(values: np.ndarray, overlap: float) -> np.ndarray:
    """Return the half-width of `estimate`'s interval for each column of [seeds, points]."""
    count = len(values)
    return _t_quantile(count) * np.sqrt(values.var(0, ddof=1) * (1 / count + overlap))


def holm(p_values: Sequence[float], count: int | None = None) -> list[float]:
    """Return the p-values after Holm's correction, in their order.

    `count` is the number of tests in all, if some are not listed. Those are taken to have p = 1.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    remaining = count or len(p_values)
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for position in np.argsort(p_values):
        highest = max(highest, remaining * p_values[position])
        adjusted[position] = min(highest, 1.0)
        remaining -= 1
    return adjusted


def format_p(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _t_quantile(count: int) -> float:
    return float(stdtrit(count - 1, 1 - LEVEL / 2))
