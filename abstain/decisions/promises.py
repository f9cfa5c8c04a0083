"""Several promises at once, also for single classes, which hold together with probability 1 − δ.

A sample is answered where its score is above the threshold for the class that it would be given.
The samples must be as guarantees.py says.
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
    """Each sample's score, the class that it would be given, and its true class."""

    score: np.ndarray
    answer: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, sample: LabelledSample) -> Self:
        return cls(sample.predictions.ranking, sample.predictions.answer, sample.target)

    def scored(self, chosen: np.ndarray | slice = slice(None)) -> ScoredSamples:
        return ScoredSamples(self.score[chosen], (self.answer != self.target)[chosen])


class Promise(NamedTuple):
    """A limit on a share.

    `max_error` is the share of the answers that is wrong: of all, or of those that name `label`.
    `max_missed` is the share of that class's samples that gets a wrong answer.
    `max_rejection` is the share of all samples that goes to review.
    """

    kind: str
    limit: float
    label: int | None = None

    @classmethod
    def of(cls, limit: Limit, classes: Sequence[str]) -> Self:
        label = classes.index(limit.class_name) if limit.class_name else None
        return cls(limit.kind, limit.limit, label)

    def count_in(self, outcomes: Outcomes, rows: np.ndarray | bool = True) -> tuple[int, int]:
        """Count how often these rows get the decision that is limited, and how often they could."""
        answered = ~outcomes.decisions.abstain
        score = np.where(answered, 1.0, -1.0)
        chosen = np.broadcast_to(rows, score.shape)
        samples = ClassSamples(score, outcomes.decisions.answer, outcomes.sample.target)
        events, trials = self.counts(ClassSamples(*(x[chosen] for x in samples)), np.zeros(1))
        return int(events[0]), int(trials[0])

    def counts(self, samples: ClassSamples, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the events and the trials at each threshold."""
        classes = samples.target if self.kind == "max_missed" else samples.answer
        among = samples.scored(slice(None) if self.label is None else classes == self.label)
        (answers, errors), rows = among.above(grid), np.full(len(grid), len(among.score))
        if self.kind == "max_rejection":
            return rows - answers, rows
        return errors, rows if self.kind == "max_missed" else answers

    def margins(self, guide: ClassSamples, grid: np.ndarray, growth: float) -> np.ndarray:
        """Foresee by how many standard errors each threshold would pass, on `growth` × the rows."""
        events, trials = self.counts(guide, grid)
        # A standard error is added, or a lucky stretch of the guide would always look best.
        rates = np.minimum(1, (events + np.sqrt(events)) / np.maximum(trials, 1))
        return np.sqrt(growth * trials / (self.limit * (1 - self.limit))) * (self.limit - rates)


def find_thresholds(
    promises: Sequence[Promise], fresh: ClassSamples, guide: ClassSamples, delta: float
) -> Thresholds | None:
    """Return thresholds that are shown to keep all promises, or None.

    Where a class has a promise, they stay as near to the model's own, 0, as the promises allow.
    """
    (first, *more), named = promises, [p for p in promises if _names_a_class(p)]
    if not more and first.label is None:
        lone = (
            guarantees.error_threshold(fresh.scored(), guide.scored(), first.limit, delta)
            if first.kind == "max_error"
            else guarantees.rejection_threshold(fresh.score, first.limit, delta)
        )
        return None if lone is None else Thresholds(lone, {})
    if len(named) == len(promises):
        return _each_by_itself(promises, fresh, guide, delta)

    growth = len(fresh.score) / len(guide.score)
    own = {int(p.label or 0): _safe_threshold(p, guide, growth, delta) for p in named}
    shared = _shared_threshold(promises, _settled(fresh, own), _settled(guide, own), delta)
    return None if shared is None else Thresholds(shared, own)


def _names_a_class(promise: Promise) -> bool:
    return promise.kind == "max_error" and promise.label is not None


def _each_by_itself(
    promises: Sequence[Promise], fresh: ClassSamples, guide: ClassSamples, delta: float
) -> Thresholds | None:
    """Test the answers of each class apart, with an equal part of δ."""
    own = {}
    for promise in promises:
        parts = (ClassSamples(*(x[s.answer == promise.label] for x in s)) for s in (fresh, guide))
        tested, guiding = parts
        if not (len(tested.score) and len(guiding.score)):
            return None
        found = _shared_threshold([promise], tested, guiding, delta / len(promises))
        if found is None:
            return None
        own[int(promise.label or 0)] = found
    return Thresholds(0.0, own)


def _shared_threshold(
    promises: Sequence[Promise], fresh: ClassSamples, guide: ClassSamples, delta: float
) -> float | None:
    """Learn then Test, in which a threshold passes only if its largest p-value does."""
    grid, growth = _grid(promises, guide), len(fresh.score) / len(guide.score)
    chances = np.max([binomial_cdf(*p.counts(fresh, grid), p.limit) for p in promises], axis=0)
    margins = np.min([each.margins(guide, grid, growth) for each in promises], axis=0)
    expected = growth * guide.scored().above(grid)[0]
    fewest = guarantees.labels_for_rejection(min(each.limit for each in promises), delta)
    shares = guarantees.share_out(int(margins.argmax()), expected, len(fresh.score), fewest)
    passed = grid[guarantees.fallback(chances, delta * shares)]
    return float(passed[np.abs(passed).argmin()]) if len(passed) else None


def _grid(promises: Sequence[Promise], guide: ClassSamples) -> np.ndarray:
    """Return falling thresholds, finer where a protected class is missed.

    They end at the model's own, unless reviews are limited: a laxer one would only cost more.
    """
    missed = [p.label for p in promises if p.kind == "max_missed"]
    chosen = [np.isfinite(guide.score)]
    chosen += [chosen[0] & (guide.target == k) & (guide.answer != k) for k in missed]
    grids = (guarantees.grid_of(guide.score[each]) for each in chosen if each.any())
    grid = np.unique(np.concatenate([[0.0], *grids]))[::-1]
    return grid if any(p.kind == "max_rejection" for p in promises) else grid[grid >= 0]


def _safe_threshold(promise: Promise, guide: ClassSamples, growth: float, delta: float) -> float:
    """Choose on the guide alone: the laxest that should pass with ease, or else the safest."""
    grid = _grid([promise], ClassSamples(*(x[guide.answer == promise.label] for x in guide)))
    margins = promise.margins(guide, grid, growth)
    safe = np.flatnonzero(margins >= 1.5 - ndtri(delta))
    return float(grid[safe[-1] if len(safe) else margins.argmax()])


def _settled(samples: ClassSamples, own: dict[int, float]) -> ClassSamples:
    """Put the samples of classes with their own threshold beyond the reach of the shared one."""
    score = samples.score.copy()
    for label, threshold in own.items():
        named = samples.answer == label
        score[named] = np.where(score[named] > threshold, np.inf, -np.inf)
    return samples._replace(score=score)
