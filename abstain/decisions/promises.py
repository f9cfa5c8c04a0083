"""Thresholds that keep several promises together with probability 1 − δ.

A promise limits an error or rejection rate, overall or for one class. A sample is answered if its
score is above the threshold for its predicted class. The samples must meet the conditions in
guarantees.py.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from abstain.decisions import guarantees
from abstain.decisions.certificate import Limit
from abstain.decisions.guarantees import ScoredSamples, binomial_cdf
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds


class ClassSamples(NamedTuple):
    """Each sample's score, its predicted class (`answer`) and its true class (`target`)."""

    score: np.ndarray
    answer: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, sample: LabelledSample) -> Self:
        return cls(sample.predictions.ranking, sample.predictions.answer, sample.target)

    def scored(self, chosen: np.ndarray | slice = slice(None)) -> ScoredSamples:
        """Return the scores of the `chosen` samples, and whether each answer is wrong."""
        return ScoredSamples(self.score[chosen], (self.answer != self.target)[chosen])


class Promise(NamedTuple):
    """An upper limit on a rate. `kind` says which rate:

    `max_error`: the share of answers that are wrong. With `label`, only answers of that class.
    `max_missed`: the share of the samples of class `label` that get a wrong answer.
    `max_rejection`: the share of all samples that go to review.
    """

    kind: str
    limit: float
    label: int | None = None

    @classmethod
    def of(cls, limit: Limit, classes: Sequence[str]) -> Self:
        label = classes.index(limit.class_name) if limit.class_name else None
        return cls(limit.kind, limit.limit, label)

    def count_in(self, outcomes: Outcomes, rows: np.ndarray | bool = True) -> tuple[int, int]:
        """Return the events and trials of this promise's rate, in the decisions on these rows."""
        answered = ~outcomes.decisions.abstain
        score = np.where(answered, 1.0, -1.0)
        chosen = np.broadcast_to(rows, score.shape)
        samples = ClassSamples(score, outcomes.decisions.answer, outcomes.sample.target)
        events, trials = self.counts(ClassSamples(*(x[chosen] for x in samples)), np.zeros(1))
        return int(events[0]), int(trials[0])

    def counts(self, samples: ClassSamples, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the events and the trials at each threshold."""
        classes = samples.target if self.kind == "max_missed" else samples.answer
        relevant = samples.scored(slice(None) if self.label is None else classes == self.label)
        answers, errors = relevant.above(grid)
        rows = np.full(len(grid), len(relevant.score))
        if self.kind == "max_rejection":
            return rows - answers, rows
        if self.kind == "max_missed":
            return errors, rows
        return errors, answers

    def margins(self, validation: ClassSamples, grid: np.ndarray, size_ratio: float) -> np.ndarray:
        """Predict by how many standard errors each threshold would pass its test.

        `size_ratio` is the number of test samples divided by the number of validation samples.
        """
        events, trials = self.counts(validation, grid)
        # Add a standard error, or a threshold that was lucky in validation would always look best.
        rates = np.minimum(1, (events + np.sqrt(events)) / np.maximum(trials, 1))
        return np.sqrt(size_ratio * trials / (self.limit * (1 - self.limit))) * (self.limit - rates)


def find_thresholds(
    promises: Sequence[Promise], fresh: ClassSamples, guide: ClassSamples, delta: float
) -> Thresholds | None:
    """Return thresholds that are certified to keep all promises, or None.

    If a class has a promise, the thresholds stay as close to the model's default of 0 as the
    promises allow.

    Args:
        fresh: the samples on which the thresholds are tested.
        guide: the validation samples, which choose the thresholds to test.
    """
    first, *others = promises
    if not others and first.label is None:
        if first.kind == "max_error":
            shared = guarantees.error_threshold(fresh.scored(), guide.scored(), first.limit, delta)
        else:
            shared = guarantees.rejection_threshold(fresh.score, first.limit, delta)
        return None if shared is None else Thresholds(shared, {})
    class_promises = [promise for promise in promises if _limits_class_error(promise)]
    if len(class_promises) == len(promises):
        return _separate_thresholds(promises, fresh, guide, delta)

    size_ratio = len(fresh.score) / len(guide.score)
    by_class = {
        int(promise.label or 0): _safe_threshold(promise, guide, size_ratio, delta)
        for promise in class_promises
    }
    test = _apply_class_thresholds(fresh, by_class)
    validation = _apply_class_thresholds(guide, by_class)
    shared = _shared_threshold(promises, test, validation, delta)
    return None if shared is None else Thresholds(shared, by_class)


def _limits_class_error(promise: Promise) -> bool:
    return promise.kind == "max_error" and promise.label is not None


def _answered_as(samples: ClassSamples, label: int | None) -> ClassSamples:
    """Return the samples whose predicted class is `label`."""
    chosen = samples.answer == label
    return ClassSamples(*(values[chosen] for values in samples))


def _separate_thresholds(
    promises: Sequence[Promise], test: ClassSamples, validation: ClassSamples, delta: float
) -> Thresholds | None:
    """Certify a threshold for each promise's class separately, with an equal share of δ."""
    by_class = {}
    for promise in promises:
        class_test = _answered_as(test, promise.label)
        class_val = _answered_as(validation, promise.label)
        if not (len(class_test.score) and len(class_val.score)):
            return None
        threshold = _shared_threshold([promise], class_test, class_val, delta / len(promises))
        if threshold is None:
            return None
        by_class[int(promise.label or 0)] = threshold
    return Thresholds(0.0, by_class)


def _shared_threshold(
    promises: Sequence[Promise], test: ClassSamples, validation: ClassSamples, delta: float
) -> float | None:
    """Return the threshold closest to 0 that is certified to keep all promises, or None.

    This is Learn then Test, where a threshold's p-value is the largest over the promises.
    """
    grid = _grid(promises, validation)
    size_ratio = len(test.score) / len(validation.score)
    p_values = np.max([binomial_cdf(*p.counts(test, grid), p.limit) for p in promises], axis=0)
    margins = np.min([p.margins(validation, grid, size_ratio) for p in promises], axis=0)
    expected = size_ratio * validation.scored().above(grid)[0]
    fewest = guarantees.labels_for_rejection(min(p.limit for p in promises), delta)
    shares = guarantees.share_out(int(margins.argmax()), expected, len(test.score), fewest)
    passed = grid[guarantees.fallback(p_values, delta * shares)]
    return float(passed[np.abs(passed).argmin()]) if len(passed) else None


def _grid(promises: Sequence[Promise], validation: ClassSamples) -> np.ndarray:
    """Return candidate thresholds in descending order.

    The grid is finer among the scores of missed samples of a class with a `max_missed` promise. It
    stops at the model's default of 0 unless rejections are limited, since a lower threshold would
    only cost more.
    """
    protected = [p.label for p in promises if p.kind == "max_missed"]
    finite = np.isfinite(validation.score)
    missed = [finite & (validation.target == k) & (validation.answer != k) for k in protected]
    grids = (guarantees.grid_of(validation.score[mask]) for mask in [finite, *missed] if mask.any())
    grid = np.unique(np.concatenate([[0.0], *grids]))[::-1]
    return grid if any(p.kind == "max_rejection" for p in promises) else grid[grid >= 0]


def _safe_threshold(
    promise: Promise, validation: ClassSamples, size_ratio: float, delta: float
) -> float:
    """Choose a class's threshold from the validation samples alone.

    It is the lowest threshold that should pass its test easily. If there is none, it is the one
    with the largest margin.
    """
    grid = _grid([promise], _answered_as(validation, promise.label))
    margins = promise.margins(validation, grid, size_ratio)
    safe = np.flatnonzero(margins >= 1.5 - ndtri(delta))
    return float(grid[safe[-1] if len(safe) else margins.argmax()])


def _apply_class_thresholds(samples: ClassSamples, by_class: dict[int, float]) -> ClassSamples:
    """Decide the samples whose predicted class has its own threshold.

    Their scores become +∞ if answered and −∞ if not, so the shared threshold cannot affect them.
    """
    score = samples.score.copy()
    for label, threshold in by_class.items():
        in_class = samples.answer == label
        score[in_class] = np.where(score[in_class] > threshold, np.inf, -np.inf)
    return samples._replace(score=score)
