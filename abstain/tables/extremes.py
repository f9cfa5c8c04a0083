"""Rounding a column's least and greatest values, so that a model does not store one person's.

An extreme that `min_rows` rows or groups share stays exact. Any other is rounded outward, to a
multiple of a round step such as 0.2, 5 or 1,000. The step is 2% to 5% of the column's range. It is
always larger than the gap between neighbouring values, so that whole numbers are hidden too.
"""

import math
from typing import NamedTuple

import numpy as np

_STEPS_IN_RANGE = 20
_STEPS_FROM_ZERO = 4  # so that a positive least value keeps its order of magnitude
_ROUND_DIGITS = (1, 2, 5, 10)
_INWARD = 0.75  # in steps, from a limit to its estimate
_TOLERANCE = 1e-3  # in steps: how far float32 may have moved a value that lies on the grid


class Extreme(NamedTuple):
    """What a model may store of the least or the greatest value.

    Args:
        limit: a number that no value lies beyond.
        estimate: a guess at the true extreme, from the limit and the step alone. It leans inward,
            so that a guard which builds on it is hardly looser than with the true value.
    """

    limit: float
    estimate: float


class Rounding:
    """Rounds the extremes of columns that have the same rows.

    The values may be features, which are a column's values less its `offset`. The results are then
    features too.

    Args:
        units: for each row, the number of its group, or else its own.
        min_rows: how many units must share an extreme for it to stay exact.

    Example:
        >>> rounding = Rounding(np.arange(8), min_rows=5)
        >>> debts = np.array([0, 0, 0, 0, 0, 310, 315, 91_234.5])
        >>> rounding.least(debts).limit, rounding.greatest(debts).limit
        (0.0, 92000.0)
    """

    def __init__(self, units: np.ndarray, min_rows: int) -> None:
        self._units = np.unique(units, return_inverse=True)[1]
        self._min_rows = min_rows

    def least(self, values: np.ndarray, offset: float = 0.0, max_step: float = math.inf) -> Extreme:
        """Round the least value down. If no value is negative, neither is the limit."""
        feature = float(values.min())
        if feature == -self._upper_tail_start(-values):
            return Extreme(feature, feature)
        value = feature + offset
        is_positive = value > _float32_error(offset)
        if is_positive:
            max_step = min(max_step, value / _STEPS_FROM_ZERO)
        elif value >= -_float32_error(offset):
            return Extreme(feature, feature)
        step = _step(values, offset, max_step)
        limit = -_next_multiple(-value, step)
        if is_positive:
            limit = max(0.0, limit)  # in this order, −0.0 becomes 0.0
        return Extreme(limit - offset, limit + _INWARD * step - offset)

    def greatest(
        self, values: np.ndarray, offset: float = 0.0, max_step: float = math.inf
    ) -> Extreme:
        """Round the greatest value up."""
        feature = float(values.max())
        if feature == self._upper_tail_start(values):
            return Extreme(feature, feature)
        step = _step(values, offset, max_step)
        limit = _next_multiple(feature + offset, step)
        return Extreme(limit - offset, limit - _INWARD * step - offset)

    def in_tails(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return a mask of the points that fewer than `min_rows` units reach, from either side."""
        too_low = points < -self._upper_tail_start(-values)
        return too_low | (points > self._upper_tail_start(values))

    def _upper_tail_start(self, values: np.ndarray) -> float:
        """Return the greatest value that `min_rows` units reach, or −∞ if there are fewer units."""
        by_unit = np.full(max(len(values), self._min_rows), -np.inf, values.dtype)
        np.maximum.at(by_unit, self._units, values)
        return float(np.partition(by_unit, -self._min_rows)[-self._min_rows])


def _step(values: np.ndarray, offset: float, max_step: float) -> float:
    distinct = np.unique(values).astype(np.float64)
    if len(distinct) == 1:
        return _round_numbers_around(abs(distinct[0] + offset) or 1.0)[0]
    wanted = min(max_step, np.ptp(distinct) / _STEPS_IN_RANGE)
    coarse, _ = _round_numbers_around(wanted)
    _, above_resolution = _round_numbers_around(1.5 * np.diff(distinct).min())
    return max(coarse, above_resolution)


def _round_numbers_around(size: float) -> tuple[float, float]:
    """Return the round numbers just below and just above a positive size."""
    power = 10.0 ** math.floor(math.log10(size))
    candidates = [digit * power for digit in _ROUND_DIGITS]
    below = max((x for x in candidates if x <= size), default=power)
    above = min((x for x in candidates if x >= size), default=10 * power)
    return below, above


def _next_multiple(value: float, step: float) -> float:
    """Return the first multiple of `step` above `value`. A value on the grid moves too."""
    return (math.floor(value / step + _TOLERANCE) + 1) * step


def _float32_error(offset: float) -> float:
    """Return how far from 0 a value of 0 may come back, after a round trip through a feature."""
    return 2e-7 * abs(offset)
