"""Thresholds with a guarantee on the error or rejection rate, which holds with probability 1 − δ.

A sample is answered if its score is above the threshold. The test samples (`fresh`) must be
independent, come from the same distribution as future samples, and have had no part in training or
model selection. A sample that the guard flags has a score of −∞, and is never answered.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

_GRID_SIZE = 200
_FAVOURITE_SHARE = 0.7  # the share of δ for the threshold that is likeliest to pass
_SIGNIFICANCE = 0.002  # the p-value below which a threshold's lower error is not put down to luck


class ScoredSamples(NamedTuple):
    """Each sample's score, and whether its answer would be wrong."""

    score: np.ndarray
    wrong: np.ndarray

    def above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of answers and of errors at each threshold."""
        order = np.argsort(self.score)
        errors = np.concatenate([[0], self.wrong[order][::-1].cumsum()])
        answers = len(order) - np.searchsorted(self.score[order], thresholds, side="right")
        return answers, errors[answers]


def binomial_cdf(events: np.ndarray, trials: np.ndarray, chance: float) -> np.ndarray:
    """Return P(X ≤ events) for X ~ Binomial(trials, chance). Counts may be fractional."""
    non_events = np.maximum(trials - events, 1e-300)
    return np.where(events < trials, betainc(non_events, events + 1, 1 - chance), 1.0)


def error_threshold(
    fresh: ScoredSamples, guide: ScoredSamples, limit: float, delta: float
) -> float | None:
    """Return the lowest threshold whose error among answers is certified ≤ `limit`, or None.

    This is Learn then Test (Angelopoulos et al.) with Wiens's fallback procedure. The thresholds
    are tested from highest to lowest. Some start with a share of δ, and a threshold that passes
    hands its significance level on to the next.

    Args:
        fresh: the samples on which the thresholds are tested.
        guide: the validation samples, which choose the thresholds and their shares of δ.
    """
    grid = grid_of(guide.score)
    answers, errors = fresh.above(grid)
    shares = delta * _delta_shares(guide, grid, len(fresh.score), limit, delta)
    passed = grid[fallback(binomial_cdf(errors, answers, limit), shares)]
    return float(passed[-1]) if len(passed) else None


def fallback(p_values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Run Wiens's fallback procedure, and return a mask of the tests that pass.

    A test's significance level is its own share of δ, plus the previous test's level if that
    test passed.
    """
    passed = np.zeros(len(p_values), bool)
    level = 0.0
    for number, (p_value, share) in enumerate(zip(p_values, shares, strict=True)):
        level += share
        passed[number] = level > 0 and p_value <= level
        if not passed[number]:
            level = 0.0
    return passed


def labels_for_error(
    fresh: ScoredSamples, limit: float, delta: float, guide: ScoredSamples | None = None
) -> int | None:
    """Estimate how many labels would certify some threshold; None if no number would.

    The estimate pools the `fresh` samples with the validation samples, `guide`. Among many
    thresholds, some look good by luck. So a threshold counts only if its error is significantly
    lower than that of answering everything, and one standard error is added to its error.
    """
    pooled = fresh
    if guide:
        pooled = ScoredSamples(*map(np.concatenate, zip(fresh, guide, strict=True)))
    answers, errors = pooled.above(grid_of(pooled.score))
    rates = (errors + np.sqrt(errors)) / np.maximum(answers, 1)
    significant = binomial_cdf(errors, answers, float(pooled.wrong.mean())) < _SIGNIFICANCE
    candidates = (rates < limit) & (answers >= 0.05 * len(pooled.score))
    candidates &= significant | (answers == answers[-1])
    for growth in 1.1 ** np.arange(1, 100):
        expected_answers = growth * answers[candidates] * len(fresh.score) / len(pooled.score)
        p_values = binomial_cdf(rates[candidates] * expected_answers, expected_answers, limit)
        if (p_values <= _FAVOURITE_SHARE * delta).any():
            return math.ceil(growth * len(fresh.score))
    return None


def rejection_threshold(score: np.ndarray, limit: float, delta: float) -> float | None:
    """Return the highest threshold whose rejection rate is certified ≤ `limit`, or None.

    A threshold at the (k + 1)-th lowest score rejects more than `limit` of the population only if
    at most k samples fell below the population's `limit` quantile. That count is binomial, so no
    correction for multiple testing is needed.
    """
    p_values = binomial_cdf(np.arange(len(score)), np.array(len(score)), limit)
    passing = int((p_values <= delta).sum())
    if not passing:
        return None
    lowest_answered = np.sort(score)[passing - 1]
    if lowest_answered == -np.inf:  # the guard alone refuses too many
        return None
    below = score[score < lowest_answered]
    # Go a little below that score, so that rounding rejects none of the samples that tie with it.
    gap = lowest_answered - below.max() if len(below) else 1.0
    return float(lowest_answered - min(gap / 2, 1e-3))


def labels_for_rejection(limit: float, delta: float) -> int:
    """Return the fewest samples that can certify a rate ≤ `limit`, if none of them is an event."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def implied_cost(fresh: ScoredSamples, threshold: float) -> float:
    """Return the error rate near the threshold: the cost at which Chow's rule puts it there."""
    order = np.argsort(fresh.score)
    position = np.searchsorted(fresh.score[order], threshold)
    size = len(order)
    half_width = max(15, min(round(size ** (2 / 3)), position, size - position))
    return float(fresh.wrong[order][max(0, position - half_width) : position + half_width].mean())


def grid_of(score: np.ndarray) -> np.ndarray:
    """Return candidate thresholds at quantiles of the scores, in descending order down to −∞.

    Each lies midway between two distinct scores, so that no tie is split.
    """
    score = score[score > -np.inf]
    if not len(score):
        return np.array([-np.inf])
    distinct = np.unique(score)
    quantiles = np.quantile(score, np.arange(_GRID_SIZE) / _GRID_SIZE)
    steps = np.unique(np.searchsorted(distinct, quantiles))
    steps = steps[steps > 0]
    return np.append(((distinct[steps - 1] + distinct[steps]) / 2)[::-1], -np.inf)


def _delta_shares(
    validation: ScoredSamples, grid: np.ndarray, samples: int, limit: float, delta: float
) -> np.ndarray:
    """Return each threshold's share of δ, for a test on this many `samples`."""
    answers, errors = validation.above(grid)
    expected = samples * answers / len(validation.score)
    # Add a standard error, or a threshold that was lucky in validation would always look best.
    rates = np.minimum(1, (errors + np.sqrt(errors)) / np.maximum(answers, 1))
    favourite = np.argmax(np.sqrt(expected) * (limit - rates))
    return share_out(int(favourite), expected, samples, labels_for_rejection(limit, delta))


def share_out(favourite: int, expected: np.ndarray, samples: int, fewest: int) -> np.ndarray:
    """Return each threshold's share of δ. The shares sum to 1.

    Most goes to the favourite. In case that fails, the rest is divided among reserve thresholds,
    which answer about all of the samples, a half, a quarter and so on.

    Args:
        favourite: the index of the threshold that is likeliest to pass.
        expected: the expected number of answers at each threshold.
        samples: the number of test samples.
        fewest: the fewest answers with which a threshold can pass.
    """
    reserve_sizes = (samples / 2**n for n in range(6) if samples / 2**n >= 1.5 * fewest)
    reserves = [min(np.searchsorted(expected, size), len(expected) - 1) for size in reserve_sizes]
    reserve_counts = np.bincount(reserves, minlength=len(expected))
    shares = reserve_counts * (1 - _FAVOURITE_SHARE) / max(1, len(reserves))
    shares[favourite] += 1 - shares.sum()
    return shares
