"""The rates that a promise can limit, and how each is counted."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from abstain.decisions.certificate import Limit
from abstain.decisions.rates import Rate, binomial_cdf
from abstain.decisions.sample import UNLABELLED, LabelledSample
from abstain.decisions.sampling import REVIEW, Doubt


class Promise(NamedTuple):
    """An upper limit on a rate. `kind` says which rate:

    `max_error`: the share of answers that are wrong. With `label`, only answers of that class.
    `max_missed`: the share of the samples of class `label` that get a wrong answer.
    `max_rejection`: the share of all samples that go to review.

    A row that has no label counts as whatever is worst for the promise, unless `at_best` is set.
    With `segment`, the promise speaks only of that segment's rows.
    `blank_weight` stands for further rows of which nothing is known, not even the model's answer.
    Each of them counts against the promise, at any threshold and in any segment.
    """

    kind: str
    limit: float
    label: int | None = None
    segment: str | None = None
    blank_weight: float = 0.0

    @classmethod
    def of(cls, limit: Limit, classes: Sequence[str]) -> Self:
        label = classes.index(limit.class_name) if limit.class_name else None
        return cls(limit.kind, limit.limit, label)

    def in_segment(self, name: str | None) -> Self:
        return self._replace(segment=name)

    def survives(self, doubt: Doubt) -> bool:
        """Return whether the promise speaks only of rows that a sample in doubt has not lost."""
        if not doubt.absent or self.kind != "max_error":
            return False
        absent_answers = set(doubt.absent) - {REVIEW}
        return not absent_answers if self.label is None else self.label not in absent_answers

    def masks(
        self, answer: np.ndarray, target: np.ndarray, answered: np.ndarray, at_best: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the rows that are events, and one of those that are trials."""
        if self.kind == "max_rejection":
            return ~answered, np.ones_like(answered)
        unknown = target == UNLABELLED
        if self.kind == "max_error":
            trials = answered if self.label is None else answered & (answer == self.label)
            wrong = (answer != target) & ~unknown if at_best else answer != target
            return trials & wrong, trials
        answered_otherwise = answered & (answer != self.label)
        presumed = unknown & (~answered_otherwise if at_best else answered_otherwise)
        trials = (target == self.label) | presumed
        return trials & answered_otherwise, trials

    def rate(self, sample: LabelledSample, answered: np.ndarray, at_best: bool = False) -> Rate:
        """Return the rate on a sample, of which these rows are answered."""
        events, trials = self.masks(sample.predictions.answer, sample.target, answered, at_best)
        rate = sample.rate(events, trials & sample.in_segment(self.segment))
        return rate if at_best else rate.with_events(sample.rows_worth(self.blank_weight))

    def counts(self, sample: LabelledSample, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted events and trials at each threshold."""
        answer = sample.predictions.answer
        everywhere = np.ones(len(sample), bool)
        weights = sample.row_weights * sample.in_segment(self.segment)
        if_answered = np.stack(self.masks(answer, sample.target, everywhere)) * weights
        if_reviewed = np.stack(self.masks(answer, sample.target, ~everywhere)) * weights
        changes = total_above(sample.predictions.ranking, if_answered - if_reviewed, grid)
        events, trials = (if_reviewed.sum(1, keepdims=True) + changes).clip(min=0)
        return events, trials

    def p_values(self, sample: LabelledSample, grid: np.ndarray) -> np.ndarray:
        """Return for each threshold a p-value that is small if the promise holds there."""
        if sample.is_simple:
            events, trials = self.counts(sample, grid)
            blanks = sample.rows_worth(self.blank_weight)
            return binomial_cdf(events + blanks, trials + blanks, self.limit)
        ranking = sample.predictions.ranking
        rates = (self.rate(sample, ranking > threshold) for threshold in grid)
        return np.array([rate.p_value_below(self.limit) for rate in rates])


def in_each_segment(promises: Sequence[Promise], segments: Sequence[str]) -> list[Promise]:
    """Return each promise once for each segment, or as it is if there are no segments."""
    if not segments:
        return list(promises)
    return [promise.in_segment(name) for promise in promises for name in segments]


def total_above(score: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return [..., thresholds]: the sum of `values` over the rows whose score is above each."""
    order = np.argsort(score)
    totals = np.insert(values[..., order[::-1]].cumsum(-1), 0, 0, axis=-1)
    return totals[..., len(order) - np.searchsorted(score[order], grid, side="right")]
