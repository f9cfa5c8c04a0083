"""What a scorer is, and the scorer that reads another model's scores from a table's columns."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from abstain.decisions.policy import Policy
from abstain.decisions.predictions import Predictions, log_softmax
from abstain.runs.writer import dump_arrays
from abstain.tables.schema import Schema
from abstain.tables.score_format import LEAST_PROBABILITY, NO_SCORE, ScoreFormat

CONFUSION_KEY = "network.confusion"  # in the weights file


class Scorer(Protocol):
    """Gives predictions for a batch of encoded inputs. It knows nothing of prices."""

    def score(self, inputs: Any) -> Predictions: ...


class RunScorer(Scorer, Protocol):
    """The scorer of a run, which can be stored again and given another policy."""

    @property
    def method_name(self) -> str: ...

    @property
    def confidence_follows_fee(self) -> bool:
        """Whether its confidence rises by exactly as much as the fee for an expert does."""

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray | None:
        """Return the probabilities that its logits stand for, or None if its method has none."""

    def weights(self) -> bytes:
        """Return its weights as a safetensors file."""


def class_scores(scorer: Scorer, policy: Policy, inputs: np.ndarray) -> np.ndarray:
    """Return log-probabilities, with any calibration. A method that has none gives logits."""
    predictions = scorer.score(inputs)
    if predictions.log_probabilities is None:
        return predictions.logits
    if policy.calibration is None:
        return predictions.log_probabilities
    return policy.calibration.apply(predictions.log_probabilities)


@dataclass(frozen=True)
class ColumnScorer:
    """Turns another model's scores into log-probabilities, which the policy then calibrates.

    A row with no usable score, or whose answer is no class, is marked as unfamiliar.

    Args:
        score_format: what the inputs mean. An answer is one-hot, and its confidence follows it.
        confusion: for each answer, how its mistakes are shared among the true classes.
    """

    score_format: ScoreFormat
    confusion: np.ndarray | None = None

    method_name = "scores"
    confidence_follows_fee = False

    @classmethod
    def of(cls, schema: Schema, confusion: np.ndarray | None = None) -> Self:
        assert schema.scores
        return cls(ScoreFormat(**schema.scores), confusion)

    def fit(self, inputs: np.ndarray, target: np.ndarray) -> Self:
        """Learn which classes each answer is mistaken for. Other kinds have nothing to learn."""
        if self.score_format.kind != "answer":
            return self
        answers = inputs[:, :-1]
        classes = answers.shape[1]
        counts = answers.T @ np.eye(classes, dtype=np.float32)[target] + 2 / classes
        np.fill_diagonal(counts, 0)
        return replace(self, confusion=counts / counts.sum(1, keepdims=True))

    def score(self, inputs: np.ndarray) -> Predictions:
        unscored = (inputs == NO_SCORE).any(1)
        given_answer = None
        if self.score_format.kind == "answer":
            has_answer = inputs[:, :-1].max(1) > 0
            given_answer = np.where(has_answer, inputs[:, :-1].argmax(1), -1)
            unscored = unscored | ~has_answer
        log_probabilities = log_softmax(np.where(unscored[:, None], 0, self._logits(inputs)))
        predictions = Predictions.from_logits(
            log_probabilities,
            confidence=log_probabilities.max(1),
            log_probabilities=log_probabilities,
            features=inputs,
            uncalibrated=log_probabilities,
            given_answer=given_answer,
        )
        return replace(predictions, answer=predictions.best_guess, unfamiliar=unscored)

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def weights(self) -> bytes:
        return dump_arrays({} if self.confusion is None else {CONFUSION_KEY: self.confusion})

    def _logits(self, inputs: np.ndarray) -> np.ndarray:
        score_format = self.score_format
        if score_format.kind == "logits":
            logits = inputs / score_format.temperature
            return self._with_other_class(logits, np.zeros_like(logits))
        values = inputs[:, -1:] if score_format.kind == "answer" else inputs
        if score_format.logarithms:
            values = np.exp(values)
        if score_format.kind == "answer":  # spread the doubt over the other classes
            answer = inputs[:, :-1]
            doubt = 0.5 * (1 - values / score_format.top)
            values = answer * (1 - doubt) + answer @ self.confusion * doubt
        probabilities = self._with_other_class(values, 1 - values)
        return np.log(probabilities.clip(min=LEAST_PROBABILITY))

    def _with_other_class(self, values: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Add the negative class's column, if the model scores only the positive class."""
        if self.score_format.positive is None:
            return values
        return np.concatenate([other, values] if self.score_format.positive else [values, other], 1)
