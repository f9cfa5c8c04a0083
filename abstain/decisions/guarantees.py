"""Thresholds that come with a promise, which holds with probability 1 − δ.

A sample is answered where its score is above the threshold. The samples must be independent, come
from the distribution of later ones, and have had no part in training or selection. A score
of −∞ is that of a guarded sample, which is never answered.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

_GRID, _FAVOURITE, _LUCK = 200, 0.7, 0.002


class ScoredSamples(NamedTuple):
    score: np.ndarray
    wrong: np.ndarray

    def above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of answers and of errors at each threshold."""
        order = np.argsort(self.score)
        errors = np.concatenate([[0], self.wrong[order][::-1].cumsum()])
        answers = len(order) - np.searchsorted(self.score[order], thresholds, side="right")
        return answers, errors[answers]


def binomial_cdf(events: np.ndarray, trials: np.ndarray, chance: float) -> np.ndarray:
    """Return the chance of at most so many events. Counts may be fractional."""
    rest = np.maximum(trials - events, 1e-300)
    return np.where(events < trials, betainc(rest, events + 1, 1 - chance), 1.0)


def error_threshold(
    fresh: ScoredSamples, guide: ScoredSamples, limit: float, delta: float
) -> float | None:
    """Return the lowest threshold shown to err on at most `limit` of its answers, or None.

    This is Learn then Test (Angelopoulos et al.) with Wiens's fallback procedure. The thresholds
    are tested from strict to lax. Some have a share of δ, and one that passes hands all that it has
    to the next. `guide`, the validation data, places the thresholds and the shares.
    """
    grid = grid_of(guide.score)
    answers, errors = fresh.above(grid)
    shares = delta * _shares(guide, grid, len(fresh.score), limit, delta)
    passed = grid[fallback(binomial_cdf(errors, answers, limit), shares)]
    return float(passed[-1]) if len(passed) else None


def fallback(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return which of these p-values pass, each at its share of δ and all that it is handed."""
    passed, level = np.zeros(len(chances), bool), 0.0
    for number, (chance, share) in enumerate(zip(chances, shares, strict=True)):
        level += share
        passed[number] = level > 0 and chance <= level
        level *= passed[number]
    return passed


def labels_for_error(
    fresh: ScoredSamples, limit: float, delta: float, guide: ScoredSamples | None = None
) -> int | None:
    """Estimate how many labels would certify some threshold; None if no number would.

    Among many thresholds, some look good by luck. So one counts only if it errs far less than
    answering everything does, on these samples and the `guide` together, and then its error is
    taken to be a standard error higher.
    """
    both = ScoredSamples(*map(np.concatenate, zip(fresh, guide, strict=True))) if guide else fresh
    answers, errors = both.above(grid_of(both.score))
    rates = (errors + np.sqrt(errors)) / np.maximum(answers, 1)
    real = binomial_cdf(errors, answers, float(both.wrong.mean())) < _LUCK
    hopeful = (rates < limit) & (answers >= 0.05 * len(both.score))
    hopeful &= real | (answers == answers[-1])
    for growth in 1.1 ** np.arange(1, 100):
        more = growth * answers[hopeful] * len(fresh.score) / len(both.score)
        if (binomial_cdf(rates[hopeful] * more, more, limit) <= _FAVOURITE * delta).any():
            return math.ceil(growth * len(fresh.score))
    return None


def rejection_threshold(score: np.ndarray, limit: float, delta: float) -> float | None:
    """Return the highest threshold shown to refuse at most `limit` of the samples, or None.

    The share of all samples below the (k + 1)-th lowest score exceeds `limit` only if at most k
    of these fell into the lowest `limit`. That is binomial, and needs no correction.
    """
    chances = binomial_cdf(np.arange(len(score)), np.array(len(score)), limit)
    if not (passing := int((chances <= delta).sum())):
        return None
    lowest_answered = np.sort(score)[passing - 1]
    if lowest_answered == -np.inf:  # the guard alone refuses too many
        return None
    below = score[score < lowest_answered]
    # A little lower, so that rounding refuses none of the samples that tie with that score.
    gap = lowest_answered - below.max() if len(below) else 1.0
    return float(lowest_answered - min(gap / 2, 1e-3))


def labels_for_rejection(limit: float, delta: float) -> int:
    return math.ceil(math.log(delta) / math.log1p(-limit))


def implied_cost(fresh: ScoredSamples, threshold: float) -> float:
    """Return the error rate near the threshold: the cost at which Chow's rule puts it there."""
    order = np.argsort(fresh.score)
    at, size = np.searchsorted(fresh.score[order], threshold), len(order)
    reach = max(15, min(round(size ** (2 / 3)), at, size - at))
    return float(fresh.wrong[order][max(0, at - reach) : at + reach].mean())


def grid_of(score: np.ndarray) -> np.ndarray:
    """Return falling thresholds down to −∞, each between two scores, so that no tie is split."""
    if not len(score := score[score > -np.inf]):
        return np.array([-np.inf])
    distinct = np.unique(score)
    steps = np.unique(np.searchsorted(distinct, np.quantile(score, np.arange(_GRID) / _GRID)))
    steps = steps[steps > 0]
    return np.append(((distinct[steps - 1] + distinct[steps]) / 2)[::-1], -np.inf)


def _shares(
    guide: ScoredSamples, grid: np.ndarray, samples: int, limit: float, delta: float
) -> np.ndarray:
    answers, errors = guide.above(grid)
    expected = samples * answers / len(guide.score)
    # A standard error is added, or a lucky stretch of the guide would always be the favourite.
    rates = np.minimum(1, (errors + np.sqrt(errors)) / np.maximum(answers, 1))
    favourite = np.argmax(np.sqrt(expected) * (limit - rates))
    return share_out(int(favourite), expected, samples, labels_for_rejection(limit, delta))


def share_out(favourite: int, expected: np.ndarray, samples: int, fewest: int) -> np.ndarray:
    """Share out δ: most to the threshold likeliest to pass, the rest in case it does not.

    `expected` holds each threshold's answers, of which it takes `fewest` to pass at all.
    """
    rungs = (samples / 2**n for n in range(6) if samples / 2**n >= 1.5 * fewest)
    reserves = [min(np.searchsorted(expected, rung), len(expected) - 1) for rung in rungs]
    shares = (
        np.bincount(reserves, minlength=len(expected)) * (1 - _FAVOURITE) / max(1, len(reserves))
    )
    shares[favourite] += 1 - shares.sum()
    return shares
