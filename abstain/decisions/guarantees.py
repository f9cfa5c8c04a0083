"""Thresholds that keep several promises together with probability 1 − δ.

This is Learn then Test (Angelopoulos et al.). A `guide` sample chooses which thresholds to test and
how to share δ among them, and a `test` sample tests them. The test sample must be a fair sample of
future rows, and neither the answers nor their ranking may have been learnt from its labels.

- A limit on the error: up to 200 thresholds are tested from strict to lax, by Wiens's fallback
  procedure. The threshold that is likeliest to pass starts with 80% of δ, a few others share the
  rest, and one that passes hands its share on.
- A limit on reviews alone: the thresholds are tested from lax to strict, each at the level δ.
- Only limits on the errors of single answers: each such answer gets a threshold of its own, which
  is tested with an equal part of δ. Beside other limits, that threshold is chosen on the guide, and
  then tested together with them.

Promises about several segments are simply several promises. A threshold passes only if the largest
of their p-values does, so δ is not divided among the segments.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrik, ndtri

from abstain.decisions.promises import Promise, total_above
from abstain.decisions.rates import binomial_cdf
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds

FAVOURITE_SHARE = 0.8  # the share of δ for the threshold that is likeliest to pass
_GRID_SIZE = 200
FEWEST_TO_JUDGE = 30  # with fewer rows, a segment is expected to fare as all rows together do
_AS_GOOD_AS_SURE = 0.95  # a predicted chance of passing, beyond which the margin decides


@dataclass(frozen=True)
class ThresholdSearch:
    """Looks for certified thresholds. The model's own threshold is 0.

    Args:
        to_limit: go as far as the limits allow, rather than staying near the model's own rule.
        preferred: without `to_limit`, the certified threshold that is closest to this one is taken.
    """

    promises: Sequence[Promise]
    test: LabelledSample
    guide: LabelledSample
    delta: float
    to_limit: bool = False
    preferred: float = 0.0

    def run(self) -> Thresholds | None:
        if all(promise.kind == "max_rejection" for promise in self.promises):
            shared = self._threshold_for_reviews()
            return None if shared is None else Thresholds(shared)
        class_promises: dict[int, list[Promise]] = {}
        for promise in self.promises:
            if promise.kind == "max_error" and promise.label is not None:
                class_promises.setdefault(promise.label, []).append(promise)
        if sum(map(len, class_promises.values())) == len(self.promises):
            return self._separate_thresholds(class_promises)

        by_class = {label: self._safe_threshold(label, x) for label, x in class_promises.items()}
        test = _decided_by_class(self.test, by_class)
        guide = _decided_by_class(self.guide, by_class)
        shared = replace(self, test=test, guide=guide)._shared_threshold()
        return None if shared is None else Thresholds(shared, by_class)

    def _threshold_for_reviews(self) -> float | None:
        """Certify a limit on reviews alone.

        Reviews only rise with the threshold, so no correction for multiple testing is needed.
        """
        ranking = self.test.predictions.ranking
        levels = np.unique(ranking[ranking > -np.inf])
        if not len(levels):
            return None
        # Go a little below each score, so that rounding rejects none of the rows that tie with it.
        candidates = levels - np.minimum(np.diff(levels, prepend=-np.inf) / 2, 1e-3)

        def fails(threshold: float) -> bool:
            return any(
                promise.rate(self.test, ranking > threshold).p_value_below(promise.limit)
                > self.delta
                for promise in self.promises
            )

        passing = bisect_left(candidates.tolist(), True, key=fails)
        if not passing:
            return None
        strictest = float(candidates[passing - 1])
        return strictest if self.to_limit else min(strictest, self.preferred)

    def _separate_thresholds(self, class_promises: dict[int, list[Promise]]) -> Thresholds | None:
        """Certify a threshold for each class separately, with an equal share of δ."""
        by_class = {}
        for label, promises in class_promises.items():
            test = _answered_as(self.test, label)
            guide = _answered_as(self.guide, label)
            if not (len(test) and len(guide)):
                return None
            delta = self.delta / len(class_promises)
            of_class = replace(self, promises=promises, test=test, guide=guide, delta=delta)
            threshold = of_class._shared_threshold()
            if threshold is None:
                return None
            by_class[label] = threshold
        return Thresholds(self.preferred, by_class)

    def _shared_threshold(self) -> float | None:
        """Certify one threshold. Its p-value is the largest over the promises."""
        grid = candidate_grid(self.promises, self.guide)
        p_values = np.max([promise.p_values(self.test, grid) for promise in self.promises], axis=0)
        passed = grid[fallback(p_values, self.delta * self._delta_shares(grid))]
        if not len(passed):
            return None
        return float(passed[-1] if self.to_limit else passed[abs(passed - self.preferred).argmin()])

    def _delta_shares(self, grid: np.ndarray) -> np.ndarray:
        """Return each threshold's share of δ. The shares sum to 1.

        Most goes to the favourite. In case that fails, the rest is divided among reserves, which
        answer about all of the rows, a half, a quarter and so on.
        """
        favourite = self._favourite(grid)
        rows = self._test_rows()
        ranking = self.guide.predictions.ranking
        answers = total_above(ranking, self.guide.row_weights, grid) * rows / len(self.guide)
        fewest = fewest_trials(min(promise.limit for promise in self.promises), self.delta)
        smallest = min(_segment_share(self.test, promise) for promise in self.promises)
        sizes = [rows / 2**n for n in range(6) if smallest * rows / 2**n >= 1.5 * fewest]
        loosest = len(grid) - 1 if self.to_limit else max(favourite, (grid > 0).sum())
        reserves = np.searchsorted(answers, sizes).clip(max=loosest)
        shares = (
            np.bincount(reserves, minlength=len(grid)) * (1 - FAVOURITE_SHARE) / max(1, len(sizes))
        )
        shares[favourite] += 1 - shares.sum()
        return shares

    def _favourite(self, grid: np.ndarray) -> int:
        """Return the position of the threshold that is likeliest to pass.

        The tests go on from the favourite to looser thresholds. So to reach the model's own rule,
        the favourite must be at least as strict, unless that would halve its chance.
        """
        outlooks = [self._outlook(promise, grid) for promise in self.promises]
        chance = np.prod([chance for chance, _ in outlooks], axis=0).clip(max=_AS_GOOD_AS_SURE)
        margin = np.min([margin for _, margin in outlooks], axis=0)
        best_first = np.lexsort((-margin, -chance.round(2)))
        strict_enough = best_first[grid[best_first] >= 0]
        if not self.to_limit and 2 * chance[strict_enough[0]] >= chance[best_first[0]]:
            return int(strict_enough[0])
        return int(best_first[0])

    def _outlook(self, promise: Promise, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predict each threshold's chance of passing, and its margin in standard errors."""
        test_rows = self._test_rows() * _segment_share(self.test, promise)
        if self.guide.in_segment(promise.segment).sum() < FEWEST_TO_JUDGE:
            promise = promise.in_segment(None)
        guide_rows = len(self.guide) * _segment_share(self.guide, promise)
        events, guide_trials = promise.counts(self.guide, grid)
        # Add a standard error, or a threshold that was lucky in the guide would always look best.
        rates = np.minimum(1, (events + np.sqrt(events)) / np.maximum(guide_trials, 1))
        trials = guide_trials * test_rows / guide_rows
        limit = promise.limit
        margin = np.sqrt(trials / (limit * (1 - limit))) * (limit - rates)
        # The number of trials is random too, so count on one standard deviation fewer.
        fewer = trials - np.sqrt(trials * (1 - guide_trials / guide_rows).clip(min=0))
        allowed = most_events(fewer, limit, FAVOURITE_SHARE * self.delta)
        return np.where(allowed < 0, 0, binomial_cdf(allowed.clip(min=0), trials, rates)), margin

    def _test_rows(self) -> float:
        """Return how many independent rows the test sample is worth at least."""
        everything = self.test.rate(np.zeros(len(self.test)))
        return float(everything.trials.sum() / everything.largest)

    def _safe_threshold(self, label: int, promises: Sequence[Promise]) -> float:
        """Choose a class's threshold from the guide alone.

        It is the lowest threshold that should pass its test easily. If there is none, it is the one
        with the largest margin.
        """
        grid = candidate_grid(promises, _answered_as(self.guide, label))
        grid = grid[grid >= 0]
        margin = np.min([self._outlook(promise, grid)[1] for promise in promises], axis=0)
        safe = np.flatnonzero(margin >= 1.5 - ndtri(self.delta))
        return float(grid[safe[-1] if len(safe) else margin.argmax()])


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


def fewest_trials(limit: float, delta: float) -> int:
    """Return the fewest trials that can certify a rate ≤ `limit`, if none of them is an event."""
    return math.ceil(math.log(delta) / math.log1p(-limit))


def most_events(trials: np.ndarray, limit: float, delta: float) -> np.ndarray:
    """Return the most events with which so many trials certify a rate, or −1 if none would do."""
    fewest = fewest_trials(limit, delta)
    return np.where(trials < fewest, -1, np.floor(bdtrik(delta, trials.clip(min=fewest), limit)))


def implied_cost(sample: LabelledSample, threshold: float) -> float:
    """Return the error rate near the threshold: the cost at which Chow's rule puts it there."""
    ranking = sample.predictions.ranking
    order = np.argsort(ranking)
    position = np.searchsorted(ranking[order], threshold)
    size = len(order)
    half_width = max(15, min(round(size ** (2 / 3)), position, size - position))
    near = order[max(0, position - half_width) : position + half_width]
    return float(np.average(sample.wrong[near], weights=sample.row_weights[near]))


def candidate_grid(promises: Sequence[Promise], guide: LabelledSample) -> np.ndarray:
    """Return thresholds in descending order, among them the model's own and −∞.

    The grid is finer among the scores of the missed rows of a class with a `max_missed` promise.
    """
    ranking = guide.predictions.ranking
    undecided = abs(ranking) < 1e300
    protected = {promise.label for promise in promises if promise.kind == "max_missed"}
    missed = [undecided & guide.wrong & (guide.target == label) for label in protected]
    grids = (_quantile_gaps(ranking[rows]) for rows in [undecided, *missed] if rows.any())
    return np.unique(np.concatenate([[-np.inf, 0.0], *grids]))[::-1]


def _quantile_gaps(score: np.ndarray) -> np.ndarray:
    """Return a threshold at each quantile, midway between two scores so that no tie is split."""
    distinct = np.unique(score)
    quantiles = np.quantile(score, np.arange(_GRID_SIZE) / _GRID_SIZE)
    steps = np.unique(np.searchsorted(distinct, quantiles))
    steps = steps[steps > 0]
    return (distinct[steps - 1] + distinct[steps]) / 2


def _segment_share(sample: LabelledSample, promise: Promise) -> float:
    """Return the share of the rows that a promise's segment has. It uses no label."""
    return float(np.average(sample.in_segment(promise.segment), weights=sample.row_weights))


def _answered_as(sample: LabelledSample, label: int) -> LabelledSample:
    return sample.select(sample.predictions.answer == label)


def _decided_by_class(sample: LabelledSample, by_class: dict[int, float]) -> LabelledSample:
    """Decide the rows whose answer has its own threshold, so that no shared one affects them."""
    predictions = sample.predictions
    has_own = np.isin(predictions.answer, list(by_class))
    reviewed = Thresholds(by_class=by_class).decide(predictions).abstain
    return sample.with_predictions(
        confidence=np.where(has_own, np.inf, predictions.confidence),
        unfamiliar=predictions.unfamiliar | (has_own & reviewed),
    )
