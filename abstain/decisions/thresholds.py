"""Thresholds on the confidence: applying them, and finding the cheapest one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from abstain.decisions.predictions import Decisions, Predictions


@dataclass(frozen=True)
class Thresholds:
    """A row is answered if its confidence is above the threshold for its answer.

    Args:
        shared: the threshold for every answer that is not in `by_class`.
        by_class: the classes that have a threshold of their own, by number.
        uncalibrated: whether they apply to another model's own answer and confidence.
    """

    shared: float = 0.0
    by_class: Mapping[int, float] = field(default_factory=dict)
    uncalibrated: bool = False

    @property
    def are_the_models_own(self) -> bool:
        return not (self.uncalibrated or self.shared or any(self.by_class.values()))

    def ranked(self, predictions: Predictions) -> Predictions:
        """Return the predictions with the answer and the confidence that these apply to."""
        return predictions.without_calibration() if self.uncalibrated else predictions

    def for_answers(self, answers: np.ndarray) -> np.ndarray:
        """Return the threshold that applies to each of these answers."""
        thresholds = np.full(answers.shape, self.shared)
        for label, threshold in self.by_class.items():
            thresholds[answers == label] = threshold
        return thresholds

    def decide(self, predictions: Predictions) -> Decisions:
        """Review the unfamiliar rows, and those whose confidence is too low or is NaN."""
        predictions = self.ranked(predictions)
        confident = predictions.confidence > self.for_answers(predictions.answer)
        return Decisions(
            answer=predictions.answer,
            abstain=predictions.unfamiliar | ~confident,
            score=predictions.score.astype(np.float64),
            best_guess=predictions.best_guess,
            unfamiliar=predictions.unfamiliar,
        )


def descending_levels(confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort rows from the surest to the least sure.

    Returns:
        The rows' order, the distinct confidences from high to low, and the number of rows at or
        above each of them.
    """
    order = np.argsort(-confidence, kind="stable")
    negated_levels, ties = np.unique(-confidence.astype(np.float64), return_counts=True)
    return order, -negated_levels, ties.cumsum()


def candidate_thresholds(levels: np.ndarray) -> np.ndarray:
    """Return +∞, the midpoint between each two falling levels, and −∞."""
    return np.concatenate([[np.inf], (levels[:-1] + levels[1:]) / 2, [-np.inf]])


def best_threshold_by_row(
    confidence: np.ndarray, answer_costs: np.ndarray, review_costs: np.ndarray
) -> float:
    """Return the cheapest threshold, given what each row costs if answered and if reviewed."""
    order, levels, answered = descending_levels(confidence)
    extra_cost = (answer_costs - review_costs)[order].cumsum()[answered - 1]
    return float(candidate_thresholds(levels)[np.append(0, extra_cost).argmin()])


def finite_threshold(threshold: float, confidence: np.ndarray) -> float:
    """Replace an infinite threshold with a finite one that lies well beyond all of `confidence`."""
    lowest = float(confidence.min())
    highest = float(confidence.max())
    return min(max(threshold, 2 * lowest - highest - 1), 2 * highest - lowest + 1)
