"""How decisions turn out: counted against true labels, or estimated for PU data."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from abstain.decisions.costs import Costs, Prices
from abstain.decisions.predictions import Decisions
from abstain.decisions.rates import Share
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import (
    Thresholds,
    best_threshold_by_row,
    candidate_thresholds,
    descending_levels,
)


class Tally(NamedTuple):
    """The numbers of wrong answers, abstentions and rows. Estimates may be fractional."""

    errors: float
    abstentions: float
    samples: float

    @property
    def answers(self) -> float:
        return self.samples - self.abstentions

    @property
    def error_among_answers(self) -> float:
        """The share of the answers that is wrong, or NaN if there are no answers."""
        return self.errors / self.answers if self.answers else math.nan

    @property
    def rejection_ratio(self) -> float:
        return self.abstentions / self.samples

    def mean_cost(self, costs: Costs) -> float:
        """Return the cost of a row, where all mistakes have one price."""
        return float(costs.price(self.errors, self.abstentions) / self.samples)


class ClassTally(NamedTuple):
    """For each true class, its numbers of wrong answers, abstentions and rows."""

    missed: np.ndarray
    abstentions: np.ndarray
    samples: np.ndarray


class RiskCoverage(NamedTuple):
    """A risk–coverage curve. Each point answers the rows whose confidence is at least its level.

    Args:
        coverage: the share of the rows that is answered.
        risk: the share of those answers that is wrong.
    """

    coverage: np.ndarray
    risk: np.ndarray
    level: np.ndarray

    @classmethod
    def of_rows(
        cls, confidence: np.ndarray, wrong: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Return the curve with a point for each distinct confidence. Weights must be positive."""
        if np.isnan(confidence).any():
            raise ValueError("the confidence holds NaN, so the samples cannot be ranked")
        if weights is None:
            weights = np.ones(len(wrong), np.int64)
        order, levels, rows = descending_levels(confidence)
        answers = weights[order].cumsum()[rows - 1]
        errors = (weights * wrong)[order].cumsum()[rows - 1]
        return cls(answers / answers[-1], errors / answers, levels)

    def risk_at(self, coverage: Any) -> Any:
        """Return the error among this share of the surest rows. Ties are broken at random."""
        errors = np.append(0, self.risk * self.coverage)
        return np.interp(coverage, np.append(0, self.coverage), errors) / coverage

    def aurc(self) -> float:
        """Return the area under the curve, which is level from 0 to its first point."""
        return float(np.trapezoid(np.append(self.risk[0], self.risk), np.append(0, self.coverage)))

    def augrc(self) -> float:
        """Return the area under the curve of wrong answers as a share of all rows."""
        errors = np.append(0, self.risk * self.coverage)
        return float(np.trapezoid(errors, np.append(0, self.coverage)))

    def best_threshold(self, costs: Costs) -> float:
        """Return the cheapest threshold, which may be infinite. In a tie it is the highest."""
        errors = np.append(0, self.risk * self.coverage)
        abstentions = 1 - np.append(0, self.coverage)
        return float(candidate_thresholds(self.level)[costs.price(errors, abstentions).argmin()])


@dataclass(frozen=True)
class Outcomes:
    """Decisions on a labelled sample, and the prices by which they are judged."""

    sample: LabelledSample
    decisions: Decisions
    prices: Prices

    @classmethod
    def of(
        cls, sample: LabelledSample, prices: Prices, thresholds: Thresholds | None = None
    ) -> Self:
        """Decide on a model's final predictions, by its own threshold or by a certificate's."""
        thresholds = thresholds or Thresholds()
        ranked = sample.with_predictions(thresholds.ranked(sample.predictions))
        return cls(ranked, thresholds.decide(sample.predictions), prices)

    def select(self, rows: Any) -> Self:
        """Return the outcomes of the rows that a mask or an array of positions picks."""
        decisions = Decisions(
            **{name: x[rows] for name, x in vars(self.decisions).items() if name != "details"}
        )
        return replace(self, sample=self.sample.select(rows), decisions=decisions)

    def without_copies(self) -> Self:
        return self if self.sample.repeat is None else self.select(~self.sample.repeat)

    def reviewing(self, rows: np.ndarray | bool) -> Self:
        """Return the outcomes of reviewing exactly the rows of this mask, or all rows, or none."""
        return replace(self, decisions=self.decisions.reviewing(rows))

    @property
    def mistakes(self) -> np.ndarray:
        """A mask of the rows that get a wrong answer."""
        return ~self.decisions.abstain & (self.decisions.answer != self.sample.target)

    @cached_property
    def tally(self) -> Tally:
        abstain = self.decisions.abstain
        if self.sample.has_true_labels:
            weights = self.sample.row_weights
            abstentions = len(abstain) if abstain.all() else (weights @ abstain).item()
            return Tally((weights @ self.mistakes).item(), abstentions, len(abstain))
        return _estimated_tally(self.sample, self.decisions.answer, abstain)

    def by_class(self) -> ClassTally:
        sample = self.sample
        abstain = self.decisions.abstain
        if sample.weights is None:
            masks = self.mistakes, abstain, np.ones_like(abstain)
            classes = len(self.prices.classes)
            weights = sample.row_weights
            return ClassTally(*(np.bincount(sample.target, weights * x, classes) for x in masks))
        rows_stood_for = sample.weights * (sample.target == 0).sum()
        missed = ~abstain[:, None] & (self.decisions.answer[:, None] != np.arange(2))
        masks = missed, abstain[:, None], np.ones_like(missed)
        return ClassTally(*((rows_stood_for * mask).sum(0).clip(min=0) for mask in masks))

    def class_shares(self) -> list[dict[str, Any]]:
        """Return each class's number of `samples`, and its shares, any of which may be None.

        `reviewed`, `missed` and `error` are among the rows that truly have the class. With true
        labels, `named_wrongly` is among the answers that name it.
        """
        if not self.sample.has_true_labels:
            return self._estimated_class_shares()
        sample = self.sample
        abstain = self.decisions.abstain
        mistakes = self.mistakes
        shares = []
        for label, name in enumerate(self.prices.classes):
            in_class = sample.target == label
            shares.append(
                {
                    "class": name,
                    "samples": int(in_class.sum()),
                    "reviewed": sample.share(abstain, in_class),
                    "missed": sample.share(mistakes, in_class),
                    "error": sample.share(mistakes, in_class & ~abstain),
                    "named_wrongly": sample.share(mistakes, self.decisions.prediction == label),
                }
            )
        return shares

    def _estimated_class_shares(self) -> list[dict[str, Any]]:
        def estimate(events: float, trials: float) -> Share | None:
            return Share(min(1, events / trials)) if trials > 0 else None

        by_class = zip(self.prices.classes, *self.by_class(), strict=True)
        return [
            {
                "class": name,
                "samples": samples,
                "reviewed": estimate(reviewed, samples),
                "missed": estimate(missed, samples),
                "error": estimate(missed, samples - reviewed),
            }
            for name, missed, reviewed, samples in by_class
        ]

    @property
    def priced_by_row(self) -> bool:
        """Whether the cost depends on which rows go wrong, and not only on how many."""
        has_fees = self.sample.predictions.fees is not None
        return bool(self.prices.costs.mistakes) or self.sample.expert is not None or has_fees

    def paid(self) -> np.ndarray:
        """Return what each row costs. It needs true labels."""
        sample = self.sample
        if not self.priced_by_row:  # which needs no table of all pairs of classes
            return self.prices.costs.price(self.mistakes, self.decisions.abstain).astype(float)
        paid = self.prices.paid(
            sample.target, self.decisions.prediction, sample.predictions.amounts, sample.expert
        )
        return paid if sample.predictions.fees is None else paid + sample.predictions.fees

    def mean_cost(self) -> float:
        if self.priced_by_row:
            return float((self.sample.row_weights * self.paid()).mean())
        return self.tally.mean_cost(self.prices.costs)

    def metrics(self) -> dict[str, Any]:
        """Return the loss, the error and the rejection ratio, under their names in result.json."""
        error = self.tally.error_among_answers
        metrics = {
            "abstention_loss": self.mean_cost(),
            "misclassification_error": None if math.isnan(error) else error,
            "rejection_ratio": self.tally.rejection_ratio,
        }
        if self.sample.expert is None:
            return metrics
        deferred = self.decisions.abstain
        wrong = np.where(deferred, self.sample.expert, self.decisions.answer) != self.sample.target
        weights = self.sample.row_weights
        reviews = weights @ deferred
        return metrics | {
            "system_error": float((weights * wrong).mean()),
            "coverage": float((weights * ~deferred).mean()),
            "expert_error": float(weights @ (wrong & deferred) / reviews) if reviews else None,
        }


def risk_coverage(sample: LabelledSample) -> RiskCoverage:
    """Return a sample's curve. For PU data it is an estimate, with a point for each percentile."""
    answer = sample.predictions.answer
    ranking = sample.predictions.ranking
    if sample.has_true_labels:
        counted = sample.row_weights > 0
        weights = sample.row_weights[counted]
        return RiskCoverage.of_rows(ranking[counted], sample.wrong[counted], weights)

    if sample.source_row is not None:
        # Rounding may give the two copies of a row different scores. A threshold between them would
        # count the labelled copy's negative weight without the other's error, and seem too cheap.
        _, first, inverse = np.unique(sample.source_row, return_index=True, return_inverse=True)
        answer = answer[first[inverse]]
        ranking = ranking[first[inverse]]
    population = np.sort(ranking[sample.target == 0])
    levels = np.unique(population[np.arange(100) * len(population) // 100])[::-1]
    points = [_estimated_tally(sample, answer, ranking < level) for level in levels]
    coverage = np.array([1 - point.rejection_ratio for point in points])
    risk = np.array([point.error_among_answers for point in points])
    return RiskCoverage(coverage, risk, levels)


def cheapest_threshold(sample: LabelledSample, prices: Prices) -> float:
    """Return the threshold on the confidence at which a sample costs least. It may be infinite."""
    outcomes = Outcomes.of(sample, prices)
    if not outcomes.priced_by_row:
        return risk_coverage(sample).best_threshold(prices.costs)
    weights = sample.row_weights
    answer_costs = weights * outcomes.reviewing(False).paid()
    review_costs = weights * outcomes.reviewing(True).paid()
    return best_threshold_by_row(sample.predictions.ranking, answer_costs, review_costs)


def _estimated_tally(sample: LabelledSample, answer: np.ndarray, abstain: np.ndarray) -> Tally:
    """Estimate the counts among the unlabelled rows of PU data, as the non-negative risk does."""
    assert sample.weights is not None
    weights = sample.weights.astype(np.float64)
    false_positives = weights[~abstain & (answer == 1), 0].sum()
    false_negatives = weights[~abstain & (answer == 0), 1].sum()
    reviewed_weight = weights[abstain].sum()
    answered_weight = weights[~abstain].sum()
    reviewed = reviewed_weight / (reviewed_weight + answered_weight)  # exactly 1 if all rows are
    errors = min(false_negatives + max(false_positives, 0), 1 - reviewed)
    samples = int((sample.target == 0).sum())
    return Tally(float(errors * samples), float(reviewed * samples), samples)
