"""Means over seeds, with intervals and tests that allow for overlapping splits.

Random splits of one data set share rows, so their figures are not independent, and the usual
variance of a mean, s²/n, is too small. Nadeau and Bengio (2003) replace it with s²·(1/n + overlap),
where the overlap is test rows ÷ all other rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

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
    half_width = float(stdtrit(count - 1, 1 - LEVEL / 2)) * standard_error
    # Values that differ only by rounding say nothing about their spread.
    p = float(2 * stdtr(count - 1, -abs(mean) / standard_error)) if standard_error > 1e-12 else 1.0
    return Estimate(mean, count, half_width, p, stdev(values))
