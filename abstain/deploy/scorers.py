"""What a scorer is, and the scorer that reads another model's scores from a table's columns."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from abstain.decisions.predictions import Predictions, log_softmax
from abstain.runs.writer import dump_arrays
from abstain.tables.schema import Schema

CONFUSION_KEY = "network.confusion"  # in the weights file
LEAST_PROBABILITY = 1e-7  # below this, float32 cannot tell 1 − p from 0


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


@dataclass(frozen=True)
class ColumnScorer:
    """Turns another model's scores into log-probabilities, which the policy then calibrates.

    Args:
        kind: "probabilities" or "logits", with a column for each class, or one column for the class
            `positive`; or "answer", with a one-hot answer and then a confidence from 0 to `top`.
        confusion: for each answer, how its mistakes are shared among the true classes.
    """

    kind: str
    positive: int | None = None
    top: float = 1
    confusion: np.ndarray | None = None

    method_name = "scores"
    confidence_follows_fee = False

    @classmethod
    def of(cls, schema: Schema, confusion: np.ndarray | None = None) -> Self:
        assert schema.scores
        return cls(**schema.scores, confusion=confusion)

    def fit(self, inputs: np.ndarray, target: np.ndarray) -> Self:
        """Learn which classes each answer is mistaken for. Other kinds have nothing to learn."""
        if self.kind != "answer":
            return self
        answers = inputs[:, :-1]
        classes = answers.shape[1]
        counts = answers.T @ np.eye(classes, dtype=np.float32)[target] + 2 / classes
        np.fill_diagonal(counts, 0)
        return replace(self, confusion=counts / counts.sum(1, keepdims=True))

    def score(self, inputs: np.ndarray) -> Predictions:
        values = self._answer_probabilities(inputs) if self.kind == "answer" else inputs
        if self.positive is not None:
            negative = np.zeros_like(values) if self.kind == "logits" else 1 - values
            values = np.concatenate([negative, values] if self.positive else [values, negative], 1)
        if self.kind != "logits":
            values = np.log(values.clip(min=LEAST_PROBABILITY))
        log_probabilities = log_softmax(values)
        return Predictions.from_logits(
            log_probabilities,
            confidence=log_probabilities.max(1),
            log_probabilities=log_probabilities,
            features=inputs,
            uncalibrated=log_probabilities,
        )

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def weights(self) -> bytes:
        return dump_arrays({} if self.confusion is None else {CONFUSION_KEY: self.confusion})

    def _answer_probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Spread the doubt over the other classes. An answer that is no class gives all zeros."""
        answer = inputs[:, :-1]
        doubt = 0.5 * (1 - inputs[:, -1:] / self.top)
        return answer * (1 - doubt) + answer @ self.confusion * doubt
