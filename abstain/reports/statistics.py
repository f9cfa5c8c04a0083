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
    """A mean, with half the width of its 95% interval, the two-sided p against 0, and `std`.

    One value gives none of those.
    """

    mean: float
    count: int
    half: float | None = None
    p: float | None = None
    std: float | None = None


def estimate(values: Sequence[float], overlap: float) -> Estimate | None:
    if len(values) < 2:
        return Estimate(values[0], 1) if values else None
    mean, count = fmean(values), len(values)
    error = math.sqrt(variance(values) * (1 / count + overlap))
    half = float(stdtrit(count - 1, 1 - LEVEL / 2)) * error
    # Values that are equal but for rounding say nothing about their spread.
    p = float(2 * stdtr(count - 1, -abs(mean) / error)) if error > 1e-12 else 1.0
    return Estimate(mean, count, half, p, stdev(values))
