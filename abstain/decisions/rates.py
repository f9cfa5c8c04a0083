"""Tests and intervals for a rate, on rows that may come in groups or stand for several others.

The independent unit is a group, or else a row. Plain rows get the exact binomial test. Other units
get Gaffke's test for a bounded mean, which equals the binomial test on plain rows. It adds one
unit of the worst possible value to the sample, and weights all units at random. That it keeps its
level on other data is a long-standing conjecture, which our simulations bear out.

SciPy is imported where it is used, because `predict` needs none of it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

_TAIL = 0.025  # on each side of a 95% interval


class Share(NamedTuple):
    """An estimate with its 95% interval. It has none if the rows are not a fair sample."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Rate:
    """The events and trials of each independent unit. The rate is the ratio of their totals.

    An event may also be an amount, such as a row's cost. The rate is then a mean.

    Args:
        largest: the most trials that a unit may have.
        lowest, highest: the least and the most that one trial may add to the events.
    """

    events: np.ndarray
    trials: np.ndarray
    largest: float = 1.0
    lowest: float = 0.0
    highest: float = 1.0

    @property
    def estimate(self) -> float | None:
        trials = self.trials.sum()
        return float(self.events.sum() / trials) if trials else None

    @property
    def is_binomial(self) -> bool:
        if (self.largest, self.lowest, self.highest) != (1, 0, 1):
            return False
        return all(((counts == 0) | (counts == 1)).all() for counts in (self.events, self.trials))

    def with_events(self, count: int) -> Self:
        """Add so many trials that are all events, in as few units as possible: the worst case."""
        if not count:
            return self
        full_units, rest = divmod(count, self.largest)
        added = np.append(np.full(int(full_units), self.largest), rest)
        return replace(
            self, events=np.append(self.events, added), trials=np.append(self.trials, added)
        )

    def p_value_below(self, limit: float) -> float:
        """Return a p-value that is small if the true rate is below `limit`."""
        if self.is_binomial:
            return float(binomial_cdf(self.events.sum(), self.trials.sum(), limit))
        worst_unit = self.largest * (self.highest - limit)
        return _gaffke(np.append(self.events - limit * self.trials, worst_unit))

    def p_value_above(self, limit: float) -> float:
        """Return a p-value that is small if the true rate is above `limit`."""
        if self.is_binomial:
            trials = self.trials.sum()
            return float(binomial_cdf(trials - self.events.sum(), trials, 1 - limit))
        best_unit = self.largest * (limit - self.lowest)
        return _gaffke(np.append(limit * self.trials - self.events, best_unit))

    def interval(self, tail: float = _TAIL) -> tuple[float, float]:
        """Return a lower and an upper bound, each of which fails with the chance `tail`."""
        if self.estimate is None or self.lowest == self.highest:
            return self.lowest, self.highest
        if self.is_binomial:
            return _clopper_pearson(self.events.sum(), self.trials.sum(), tail)
        from scipy.optimize import brentq

        low = self.lowest
        high = self.highest
        step = 1e-9 * (high - low)
        if self.p_value_above(low + step) < tail:
            low = brentq(
                lambda x: self.p_value_above(x) - tail, low + step, self.highest, rtol=1e-6
            )
        if self.p_value_below(high - step) < tail:
            high = brentq(
                lambda x: self.p_value_below(x) - tail, self.lowest, high - step, rtol=1e-6
            )
        return float(low), float(high)


def binomial_cdf(events: np.ndarray, trials: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    """Return P(X ≤ events) for X ~ Binomial(trials, chance). Counts may be fractional."""
    from scipy.special import betainc

    non_events = np.maximum(trials - events, 1e-300)
    return np.where(events < trials, betainc(non_events, events + 1, 1 - chance), 1.0)


def _clopper_pearson(events: float, trials: float, tail: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = betaincinv(events, trials - events + 1, tail) if events else 0
    high = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1
    return float(low), float(high)


def _gaffke(values: np.ndarray) -> float:
    """Return the chance that Σ Eᵢ·valueᵢ ≥ 0, for independent exponential weights Eᵢ.

    It is computed by the saddlepoint approximation, which is right to within a few per cent of the
    chance itself, also far out in the tail.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr

    values = values[values != 0]
    if not (values < 0).any():
        return 1.0
    if not (values > 0).any():
        return 0.0
    values = values / abs(values).max()
    poles = 1 / values.min(), 1 / values.max()
    just_inside = [(1 - 1e-13) * pole for pole in poles]
    saddle = brentq(lambda s: (values / (1 - s * values)).sum(), *just_inside, maxiter=500)
    root = np.sign(saddle) * np.sqrt(max(0, 2 * np.log1p(-saddle * values).sum()))
    if abs(root) < 1e-4:
        return 0.5
    standardised = saddle * np.linalg.norm(values / (1 - saddle * values))
    return float(ndtr(-root - np.log(standardised / root) / root))
