"""How many new labels would probably lead to a certificate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from abstain.decisions.guarantees import FAVOURITE_SHARE, candidate_grid, fewest_trials, most_events
from abstain.decisions.promises import Promise, total_above
from abstain.decisions.rates import binomial_cdf
from abstain.decisions.sample import LabelledSample

_CHANCE = 0.88  # of the best threshold. The best of many is flattered, so it works 4 times in 5.
_LEAST_COVERAGE = 0.05
_SIGNIFICANCE = 0.002  # the p-value below which a threshold's lower error is not put down to luck
_QUANTILES = (np.arange(40) + 0.5) / 40
_GROWTH = 1.15 ** np.arange(50)
_MOST_CANDIDATES = 30


class LabelsNeeded(NamedTuple):
    """A number of new labels.

    Args:
        enough: whether so many should do. Otherwise it is the fewest that could.
    """

    labels: int
    enough: bool


def labels_needed(
    promises: Sequence[Promise], known: LabelledSample, delta: float
) -> LabelsNeeded | None:
    """Estimate how many labels, collected like the `known` ones, would keep all promises.

    The true rates are uncertain, so the chance of passing is averaged over their posterior. Returns
    None if nothing suggests that any threshold keeps the promises.
    """
    level = FAVOURITE_SHARE * delta
    grid = _plausible_thresholds(promises, known)
    if not len(grid):
        return None
    outlooks = [_Outlook.of(promise, known, grid) for promise in promises]
    fewest_by_threshold = np.max([x.fewest_labels(delta) for x in outlooks], axis=0)
    could_hold = np.prod([(x.rates < x.limit).mean(0) for x in outlooks], axis=0)
    if could_hold.max() < 0.1:
        return None
    fewest = math.ceil(fewest_by_threshold[could_hold >= 0.1].min())
    for labels in fewest * _GROWTH if could_hold.max() > _CHANCE else []:
        chances = np.prod([outlook.chance(labels, level) for outlook in outlooks], axis=0)
        if chances.max() >= _CHANCE:
            return LabelsNeeded(math.ceil(labels), enough=True)
    return LabelsNeeded(fewest, enough=False)


class _Outlook(NamedTuple):
    """What is known of one promise's rate at each threshold.

    Args:
        rates: [quantiles, thresholds], of the rate's posterior.
        trials_per_label: how many independent trials one more label adds.
    """

    limit: float
    rates: np.ndarray
    trials_per_label: np.ndarray

    @classmethod
    def of(cls, promise: Promise, known: LabelledSample, grid: np.ndarray) -> "_Outlook":
        ranking = known.predictions.ranking
        counts = []
        for threshold in grid:
            rate = promise.rate(known, ranking > threshold)
            # Events that come in clumps, as in a group, are worth fewer independent ones.
            clump = (np.square(rate.events).sum() + rate.largest**2) / (
                rate.events.sum() + rate.largest
            )
            counts.append((rate.events.sum() / clump, rate.trials.sum() / clump))
        events, trials = np.transpose(counts)
        rates = betaincinv(events + 0.5, trials - events + 0.5, _QUANTILES[:, None])
        if promise.kind == "max_rejection":  # a low enough threshold surely reviews nothing
            rates[:, (grid == -np.inf) & (events == 0)] = 0
        return cls(promise.limit, rates, trials / len(known))

    def fewest_labels(self, delta: float) -> np.ndarray:
        return fewest_trials(self.limit, delta) / self.trials_per_label.clip(min=1e-9)

    def chance(self, labels: float, level: float) -> np.ndarray:
        """Return each threshold's chance of passing with so many labels."""
        trials = labels * self.trials_per_label
        allowed = most_events(trials - np.sqrt(trials), self.limit, level)
        chances = binomial_cdf(allowed.clip(min=0), trials, self.rates).mean(0)
        return np.where(allowed < 0, 0, chances)


def _plausible_thresholds(promises: Sequence[Promise], known: LabelledSample) -> np.ndarray:
    """Return some thresholds that answer a useful share, and do not just look good by luck."""
    grid = candidate_grid(promises, known)
    ranking = known.predictions.ranking
    answers, errors = total_above(ranking, np.stack([np.ones(len(known)), known.wrong]), grid)
    plausible = answers >= _LEAST_COVERAGE * len(known)
    overall_error = float(known.wrong.mean())
    overall_rate = known.rate(known.wrong)
    error_limits = [x.limit for x in promises if x.kind == "max_error"]
    if any(overall_rate.p_value_above(limit) < _SIGNIFICANCE for limit in error_limits):
        plausible &= binomial_cdf(errors, answers, overall_error) < _SIGNIFICANCE
    loosest_first = grid[plausible][::-1]
    return loosest_first[:: math.ceil(len(loosest_first) / _MOST_CANDIDATES) or 1]
