"""How decisions turn out: counted against true labels, or estimated for PU data."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from abstain.decisions.costs import Costs, Prices
from abstain.decisions.predictions import Decisions
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import (
    Thresholds,
    best_threshold_by_row,
    candidate_thresholds,
    descending_levels,
)


class Tally(NamedTuple):
    """The numbers of wrong answers, abstentions and rows. Estimates for PU data are fractional."""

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
    def of_rows(cls, confidence: np.ndarray, wrong: np.ndarray) -> Self:
        """Return the curve with a point for each distinct confidence."""
        if np.isnan(confidence).any():
            raise ValueError("the confidence holds NaN, so the samples cannot be ranked")
        order, levels, answers = descending_levels(confidence)
        errors = wrong[order].cumsum()[answers - 1]
        return cls(answers / len(wrong), errors / answers, levels)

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
        return cls(sample, (thresholds or Thresholds()).decide(sample.predictions), prices)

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
            return Tally(int(self.mistakes.sum()), int(abstain.sum()), len(abstain))
        return _estimated_tally(self.sample, self.decisions.answer, abstain)

    def by_class(self) -> ClassTally:
        sample = self.sample
        abstain = self.decisions.abstain
        if sample.weights is None:
            masks = self.mistakes, abstain, np.ones_like(abstain)
            classes = len(self.prices.classes)
            return ClassTally(*(np.bincount(sample.target[x], minlength=classes) for x in masks))
        rows_stood_for = sample.weights * (sample.target == 0).sum()
        missed = ~abstain[:, None] & (self.decisions.answer[:, None] != np.arange(2))
        masks = missed, abstain[:, None], np.ones_like(missed)
        return ClassTally(*((rows_stood_for * mask).sum(0).clip(min=0) for mask in masks))

    def class_counts(self) -> list[dict[str, Any]]:
        """Return each class's counts as JSON values.

        `samples`, `abstentions` and `missed` count the rows that truly have the class. With true
        labels, `named` counts the answers that name it, and `named_wrongly` the wrong ones.
        """
        counts = self.by_class()._asdict()
        if self.sample.has_true_labels:
            answer = self.decisions.answer
            classes = len(self.prices.classes)
            counts["named"] = np.bincount(answer[~self.decisions.abstain], minlength=classes)
            counts["named_wrongly"] = np.bincount(answer[self.mistakes], minlength=classes)
        return [
            {"class": name} | {key: values[number].item() for key, values in counts.items()}
            for number, name in enumerate(self.prices.classes)
        ]

    @property
    def priced_by_row(self) -> bool:
        """Whether the cost depends on which rows go wrong, and not only on how many."""
        return bool(self.prices.costs.mistakes) or self.sample.expert is not None

    def paid(self) -> np.ndarray:
        """Return what each row costs. It needs true labels."""
        sample = self.sample
        return self.prices.paid(
            sample.target, self.decisions.prediction, sample.predictions.amounts, sample.expert
        )

    def mean_cost(self) -> float:
        if self.priced_by_row:
            return float(self.paid().mean())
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
        return metrics | {
            "system_error": float(wrong.mean()),
            "coverage": float((~deferred).mean()),
            "expert_error": float(wrong[deferred].mean()) if deferred.any() else None,
        }


def risk_coverage(sample: LabelledSample) -> RiskCoverage:
    """Return a sample's curve. For PU data it is an estimate, with a point for each percentile."""
    answer = sample.predictions.answer
    ranking = sample.predictions.ranking
    if sample.has_true_labels:
        return RiskCoverage.of_rows(ranking, sample.wrong)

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


def cheapest_threshold(
    sample: LabelledSample, prices: Prices, row_weights: np.ndarray | None = None
) -> float:
    """Return the threshold on the confidence at which a sample costs least. It may be infinite.

    Args:
        row_weights: how many rows each row stands for, if they were not sampled alike.
    """
    outcomes = Outcomes.of(sample, prices)
    if row_weights is None and not outcomes.priced_by_row:
        return risk_coverage(sample).best_threshold(prices.costs)
    weights = 1 if row_weights is None else row_weights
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
