"""Tests of whether new data differs from old data: in distribution, and given labels, in risk."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

LEAST_SHIFT = 0.1
_STAKES = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7])  # fractions of wealth to bet


class Change(NamedTuple):
    """A measured change between old and new data.

    Args:
        size: how large the change is.
        real: whether it is statistically significant.
        large: whether it is large enough to matter.
    """

    size: float
    real: bool
    large: bool

    @property
    def alarming(self) -> bool:
        return self.real and self.large


def shift_between(before: np.ndarray, after: np.ndarray, ordered: bool, level: float) -> Change:
    """Test whether two histograms differ. The last bin of each counts missing values.

    The size of the change is a share of the rows. For `ordered` bins it is the Kolmogorov distance,
    tested with the Dvoretzky-Kiefer-Wolfowitz bound. Otherwise it is the total variation distance,
    tested with McDiarmid's bound after subtracting the distance expected by chance.
    """
    differences = after / after.sum() - before / before.sum()
    scale = 1 / before.sum() + 1 / after.sum()
    if ordered:
        size = max(abs(differences[:-1].cumsum()).max(), abs(differences[-1]))
        noise = 0.0
        level = level / 4
    else:
        pooled = (before + after) / (before.sum() + after.sum())
        size = abs(differences).sum() / 2
        noise = np.sqrt(pooled * (1 - pooled) * scale).sum() / 2
    excess = size - noise
    critical_value = np.sqrt(-np.log(level) * scale / 2)
    return Change(float(size), real=excess > critical_value, large=excess >= LEAST_SHIFT)


def fisher_p_value(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Return the two-sided p-value of two equal rates, each given as (events, trials)."""
    from scipy.stats import fisher_exact  # imported here, as the import is slow

    return float(
        fisher_exact([[events, trials - events] for events, trials in (one, other)]).pvalue
    )


def rate_change(before: tuple[int, int], after: tuple[int, int], level: float) -> Change:
    """Compare two rates, each given as (events, trials), by Fisher's exact test.

    A change is large from 10 percentage points, or from 3 if one rate is at least 1.5 × the other.
    """
    old, new = (events / trials for events, trials in (before, after))
    p_value = fisher_p_value(before, after)
    steep = max(old, new) >= 1.5 * min(old, new)
    least_change = 0.03 if steep else LEAST_SHIFT
    return Change(new - old, real=p_value < level, large=abs(new - old) >= least_change)


def error_by_score(score: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the chance of a wrong answer as a falling function of the score, by isotonic regression.

    Returns:
        The scores at which the function bends, and its value at each. It is linear between them.
    """
    from scipy.optimize import isotonic_regression  # imported here, as the import is slow

    levels, level_index, counts = np.unique(score, return_inverse=True, return_counts=True)
    errors = np.bincount(level_index, wrong) / counts
    fitted = isotonic_regression(errors, weights=counts, increasing=False)
    corners = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
    return levels[corners], fitted.x[corners]


@dataclass
class Evidence:
    """An anytime-valid test of the hypothesis that a rate or a mean cost is at most `limit`.

    This is a test by betting. Each bettor stakes a fixed share of its wealth on every unit, at
    odds that are fair at the limit. If the hypothesis holds, the total wealth ever reaches 1/δ with
    probability at most δ (Ville's inequality). Batch t adds new bettors with a total wealth of
    1/(t(t + 1)), so that a long good history cannot hide a recent rise.
    """

    limit: float
    batches: int = 0
    log_wealth: list[float] = field(default_factory=list)
    peak: float = 0.0  # the logarithm of the highest total wealth so far

    def add(self, events: np.ndarray, trials: np.ndarray, largest: float = 1) -> None:
        """Update the bettors' wealth with a batch of units, each of at most `largest` trials."""
        if not trials.any():
            return
        self.batches += 1
        new_log_wealth = -np.log(self.batches * (self.batches + 1) * len(_STAKES))
        returns = (events / self.limit - trials) / largest
        log_growth = np.log1p(_STAKES[:, None] * returns).sum(1)
        log_wealth = np.logaddexp(self.log_wealth or -np.inf, new_log_wealth) + log_growth
        self.log_wealth = log_wealth.tolist()
        log_reserve = -np.log(self.batches + 1)  # the wealth kept for later batches' bettors
        self.peak = max(self.peak, float(np.logaddexp.reduce([*log_wealth, log_reserve])))

    def refutes(self, delta: float) -> bool:
        """Return whether the hypothesis is rejected at significance level `delta`."""
        return bool(self.peak >= -np.log(delta))
