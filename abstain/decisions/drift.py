"""Telling whether new data differs from the old: by its spread, and with labels by its risk."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import fisher_exact

LEAST_SHIFT = 0.1
_STAKES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7])  # shares of a bettor's wealth


class Change(NamedTuple):
    """How large a change is, whether chance cannot explain it, and whether its size matters."""

    size: float
    real: bool
    large: bool

    @property
    def alarming(self) -> bool:
        return self.real and self.large


def shift_between(before: np.ndarray, after: np.ndarray, ordered: bool, level: float) -> Change:
    """Compare two histograms, whose last bins count gaps. The size is a share of the rows.

    For `ordered` bins it is Kolmogorov's distance, with the bound of Dvoretzky, Kiefer and
    Wolfowitz. For others it is the total variation, with its mean under chance and McDiarmid's.
    """
    gaps = after / after.sum() - before / before.sum()
    scale = 1 / before.sum() + 1 / after.sum()
    if ordered:
        size, noise, level = max(abs(gaps[:-1].cumsum()).max(), abs(gaps[-1])), 0.0, level / 4
    else:
        pooled = (before + after) / (before.sum() + after.sum())
        size, noise = abs(gaps).sum() / 2, np.sqrt(pooled * (1 - pooled) * scale).sum() / 2
    beyond = size - noise
    return Change(float(size), beyond > np.sqrt(-np.log(level) * scale / 2), beyond >= LEAST_SHIFT)


def rate_change(before: tuple[int, int], after: tuple[int, int], level: float) -> Change:
    """Compare two counts of events and trials, by Fisher's exact test.

    A change matters from 10 points, or from 3 where one rate is also half as high again.
    """
    old, new = (events / trials for events, trials in (before, after))
    chance = fisher_exact([[k, n - k] for k, n in (before, after)]).pvalue
    size, steep = abs(new - old), max(old, new) >= 1.5 * min(old, new)
    return Change(new - old, bool(chance < level), size >= (0.03 if steep else LEAST_SHIFT))


def error_by_score(score: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the chance of a wrong answer as a falling function of the score, by isotonic regression.

    Returns:
        The scores at which the function bends, and its value at each. It is linear between them.
    """
    from scipy.optimize import isotonic_regression  # which is slow to import

    levels, places, counts = np.unique(score, return_inverse=True, return_counts=True)
    errors = np.bincount(places, wrong) / counts
    fitted = isotonic_regression(errors, weights=counts, increasing=False)
    corners = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
    return levels[corners], fitted.x[corners]


@dataclass
class Evidence:
    """An always-valid test that the chance of an event is at most `limit`.

    Bettors stake a fixed share of their wealth on each trial, at odds that are fair at the limit.
    While the limit holds, their sum passes 1/δ with a chance of at most δ, however long they play
    (Ville). Batch t starts new ones with 1/(t(t + 1)), so that a good past hides no bad present.
    """

    limit: float
    events: int = 0
    trials: int = 0
    batches: int = 0
    log_wealth: list[float] = field(default_factory=list)
    peak: float = 0.0  # the logarithm of the highest sum so far

    def add(self, events: int, trials: int) -> None:
        if not trials:
            return
        self.events, self.trials = self.events + events, self.trials + trials
        self.batches += 1
        fresh = -np.log(self.batches * (self.batches + 1) * len(_STAKES))
        growth = events * np.log1p(_STAKES * (1 / self.limit - 1))
        growth += (trials - events) * np.log1p(-_STAKES)
        wealth = np.logaddexp(self.log_wealth or -np.inf, fresh) + growth
        self.log_wealth = wealth.tolist()
        self.peak = max(self.peak, float(logsumexp([*wealth, -np.log(self.batches + 1)])))

    def refutes(self, delta: float) -> bool:
        return bool(self.peak >= -np.log(delta))
