"""The decision rule, which is fitted and stored apart from the model that gives the scores."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from abstain.decisions.calibration import Calibration
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.guard import Guard
from abstain.decisions.outcomes import cheapest_threshold
from abstain.decisions.predictions import (
    UNFAMILIAR_SCORE,
    Decisions,
    Predictions,
    log_odds_of,
    softmax,
)
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds, finite_threshold
from abstain.runtime.errors import InputError

Rule = Literal["confidence", "probability", "expected_cost"]


@dataclass(frozen=True)
class Policy:
    """Turns a scorer's predictions into decisions.

    Args:
        rule: where the score that decides comes from.
            "confidence": the scorer's own confidence, less `offset`.
            "probability": the log-odds of the best guess, less those of 1 − c (Chow's rule).
            "expected_cost": the expected cost of a review, less that of the answer. That is the
                cheapest answer if mistakes differ in price, and otherwise the best guess.
        calibration: applied to the scorer's probabilities, under the last two rules.
        guard: flags the unfamiliar rows, which go to review whatever their score.
        thresholds: what the score must exceed for a row to be answered. It is 0 unless a
            certificate has set others.
        has_expert: whether reviewed rows go to an expert who may err.
    """

    prices: Prices
    rule: Rule = "confidence"
    offset: float = 0.0
    calibration: Calibration | None = None
    guard: Guard | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    has_expert: bool = False

    @property
    def costs(self) -> Costs:
        return self.prices.costs

    def fit(self, sample: LabelledSample) -> Self:
        """Fit the rule to a scorer's predictions on held-out rows.

        A rule on the confidence gets the cheapest offset. The other rules get a calibration.
        """
        predictions = sample.predictions
        if self.rule == "confidence":
            threshold = cheapest_threshold(sample, self.prices)
            return replace(self, offset=finite_threshold(threshold, predictions.confidence))
        assert predictions.log_probabilities is not None
        known = sample.target < predictions.log_probabilities.shape[1]
        if predictions.uncalibrated is not None:  # another model, which may have failed on a row
            known &= ~predictions.unfamiliar
        if not known.any():
            raise InputError("no row to calibrate on has a score and a known class. Bring more.")
        calibration = Calibration.fit(predictions.log_probabilities[known], sample.target[known])
        return replace(self, calibration=calibration)

    def decide(self, predictions: Predictions, details: bool = False) -> Decisions:
        """Decide on a scorer's predictions. With `details`, add what helps a reviewer."""
        final = self.adjust(predictions)
        decisions = self.thresholds.decide(final)
        if not details:
            return decisions
        return replace(decisions, details=self._details(self.thresholds.ranked(final)))

    def adjust(self, predictions: Predictions) -> Predictions:
        """Return the model's final predictions: all that `decide` does before the thresholds.

        A run saves these as its outputs. Never adjust them again.
        """
        if self.guard is not None:
            assert predictions.features is not None
            predictions = replace(predictions, unfamiliar=self.guard.flags(predictions.features))
        if self.rule == "confidence":
            if not self.offset:
                return predictions
            confidence = predictions.confidence.astype(np.float64) - self.offset
            return replace(predictions, confidence=confidence)

        log_probabilities = predictions.log_probabilities
        assert log_probabilities is not None
        if self.calibration is not None:
            log_probabilities = self.calibration.apply(log_probabilities)
        calibrated = replace(
            predictions, logits=log_probabilities, log_probabilities=log_probabilities
        )
        answer = calibrated.best_guess
        if self.rule == "probability":
            confidence = log_odds_of(log_probabilities, answer) + self.cost_log_odds
        elif self.costs.mistakes:
            answer, confidence = self.prices.choose(log_probabilities, predictions.amounts)
        else:
            expected = self.prices.expected(softmax(log_probabilities), predictions.amounts)
            confidence = expected[:, -1] - expected[np.arange(len(answer)), answer]
        return replace(calibrated, answer=answer, confidence=confidence)

    def adjust_sample(self, sample: LabelledSample) -> LabelledSample:
        """Return the sample with the final predictions in the place of the scorer's."""
        return sample.with_predictions(self.adjust(sample.predictions))

    @property
    def cost_log_odds(self) -> float:
        """ln(c / (1 − c)), where a review costs c times as much as a mistake."""
        cost = self.costs.ratio
        return math.log(cost / (1 - cost)) if cost else -math.inf

    def _details(self, final: Predictions) -> dict[str, np.ndarray]:
        rows = np.arange(len(final))
        rivals = final.logits.copy()
        rivals[rows, final.best_guess] = -np.inf
        details = {"runner_up": rivals.argmax(1)}
        if final.log_probabilities is None:
            return details

        probabilities = softmax(final.log_probabilities)
        if self.costs.mistakes:
            expected = self.prices.expected(probabilities, final.amounts)
            answer_cost = expected[rows, final.answer]
            review_cost = expected[:, -1]
        else:  # which needs no table of all pairs of classes
            answer_cost = self.costs.per_mistake * (1 - probabilities[rows, final.answer])
            review_cost = np.array(self.costs.per_review)
        details |= {"probabilities": probabilities, "expected_cost": answer_cost}
        if not self.has_expert:
            # The probabilities of an unfamiliar row mean little, so it heads the queue.
            gain = answer_cost - review_cost
            details["review_gain"] = np.where(final.unfamiliar, -UNFAMILIAR_SCORE, gain)
        return details


def rule_on_probabilities(costs: Costs) -> Rule:
    """Return the rule by which calibrated probabilities decide under these costs."""
    return "expected_cost" if costs.needs_probabilities else "probability"
