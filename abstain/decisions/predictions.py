"""What a model makes of some rows, and the decisions that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

# The `score` that is written for an unfamiliar row. It is below every threshold, and float32 holds
# it exactly.
UNFAMILIAR_SCORE = -(2.0**100)
UNCALIBRATED_DECIMALS = 4  # so that equal confidences of different classes stay tied


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for N rows, as NumPy arrays.

    Args:
        logits: [N, K], one for each class. K is 0 for an ONNX file, which does not give them.
        answer: the class that each row gets, unless it goes to review.
        confidence: higher for surer rows, and above 0 where the model would answer.
        unfamiliar: whether the row must go to review, because it is unlike the training data or
            another model has given it no usable score.
        log_probabilities: [N, K], if the method estimates probabilities.
        features: [N, F], the numbers by which the guard and the monitor compare rows.
        amounts: [N, A], the columns on which the prices depend.
        uncalibrated: [N, K], another model's log-probabilities, if the scorer has read those.
        given_answer: the class that another model has named, if it names one; −1 where it has not.
        fees: what each row has paid for the calls to a chain's models.
    """

    logits: np.ndarray
    answer: np.ndarray
    confidence: np.ndarray
    unfamiliar: np.ndarray
    log_probabilities: np.ndarray | None = None
    features: np.ndarray | None = None
    amounts: np.ndarray | None = None
    uncalibrated: np.ndarray | None = None
    given_answer: np.ndarray | None = None
    fees: np.ndarray | None = None

    @classmethod
    def from_logits(
        cls, logits: np.ndarray, confidence: np.ndarray, **columns: np.ndarray | None
    ) -> Self:
        """Return predictions that answer the class with the highest logit."""
        return cls(logits, logits.argmax(1), confidence, np.zeros(len(logits), bool), **columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join predictions. A column is kept if all of them have it."""
        columns = {
            column.name: np.concatenate([getattr(part, column.name) for part in parts])
            for column in fields(cls)
            if all(getattr(part, column.name) is not None for part in parts)
        }
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.answer)

    def select(self, rows: Any) -> Self:
        """Return the rows that a mask, a slice or an array of positions picks."""
        columns = {name: values[rows] for name, values in vars(self).items() if values is not None}
        return type(self)(**columns)

    def without_calibration(self) -> Self:
        """Return the other model's own answers. The confidence is their log-odds."""
        assert self.uncalibrated is not None
        confidence = top_log_odds(self.uncalibrated).round(UNCALIBRATED_DECIMALS)
        predictions = replace(self, logits=self.uncalibrated, confidence=confidence)
        return replace(predictions, answer=predictions.best_guess)

    @property
    def best_guess(self) -> np.ndarray:
        """The class that another model has named, or else the likeliest class.

        It differs from the answer where mistakes differ in price.
        """
        likeliest = self.logits.argmax(1) if self.logits.shape[1] else self.answer
        if self.given_answer is None:
            return likeliest
        return np.where(self.given_answer >= 0, self.given_answer, likeliest)

    @property
    def ranking(self) -> np.ndarray:
        """The confidence in float64, with unfamiliar rows at −∞ and all other rows above that."""
        finite = self.confidence.astype(np.float64).clip(-1e300, 1e300)
        return np.where(self.unfamiliar, -np.inf, finite)

    @property
    def score(self) -> np.ndarray:
        """The confidence as it is written to files: unfamiliar rows get `UNFAMILIAR_SCORE`."""
        return np.where(self.unfamiliar, UNFAMILIAR_SCORE, self.confidence)


@dataclass(frozen=True)
class Decisions:
    """Whether each row is answered or goes to review.

    Args:
        abstain: true for the rows that go to review.
        details: further outputs for reviewers, by name, if they were asked for.
    """

    answer: np.ndarray
    abstain: np.ndarray
    score: np.ndarray
    best_guess: np.ndarray
    unfamiliar: np.ndarray
    details: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def prediction(self) -> np.ndarray:
        """The class that is answered, or −1 for a row that goes to review."""
        return np.where(self.abstain, -1, self.answer)

    def reviewing(self, rows: np.ndarray | bool) -> Self:
        """Return decisions that review exactly the rows of this mask, or all rows, or none."""
        return replace(self, abstain=np.broadcast_to(rows, self.abstain.shape))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return log-probabilities along the last axis. SciPy's is slow for a single row."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return probabilities along the last axis, in float64."""
    return np.exp(log_softmax(logits.astype(np.float64)))


def log_odds_of(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return ln(p / (1 − p)) for the probability p of one class in each row."""
    rows = np.arange(len(logits))
    others = logits.astype(np.float64)
    others[rows, classes] = -np.inf
    return logits[rows, classes] - np.logaddexp.reduce(np.sort(others, axis=1), axis=1)


def top_log_odds(logits: np.ndarray) -> np.ndarray:
    """Return ln(p / (1 − p)) for each row's highest probability p.

    Unlike p, which rounds to 1, the log-odds keep very sure rows in their order.
    """
    return log_odds_of(logits, logits.argmax(1))
