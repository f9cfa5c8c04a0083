"""Predictions together with the truth. All statistics are computed on these."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from abstain.decisions.predictions import UNFAMILIAR_SCORE, Predictions

UNLABELLED = -1
_OPTIONAL_COLUMNS = ("expert", "weights", "posterior", "repeat", "source_row")


@dataclass(frozen=True)
class LabelledSample:
    """A model's predictions for some rows, their true classes, and how the rows were sampled.

    Args:
        target: each row's true class, or `UNLABELLED`.
        index: each row's number in its data set.
        expert: the answer that an expert gives, where reviewed rows go to one who may err.
        weights: [N, 2], for positive and unlabelled (PU) data: how much of the negatives and of the
            positives each row stands for. `target` then only says whether the row has a label.
        posterior: [N, K], the true probability of each class, which synthetic data knows.
        repeat: whether the row is a copy of another row, and so adds no evidence.
        source_row: the row's number in the original data. PU data may hold a row twice, once
            unlabelled and once as a labelled positive.
    """

    predictions: Predictions
    target: np.ndarray
    index: np.ndarray
    expert: np.ndarray | None = None
    weights: np.ndarray | None = None
    posterior: np.ndarray | None = None
    repeat: np.ndarray | None = None
    source_row: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def has_true_labels(self) -> bool:
        """False for PU data, whose figures can only be estimated."""
        return self.weights is None

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return self.target != UNLABELLED

    @property
    def wrong(self) -> np.ndarray:
        """A mask of the rows whose answer would be wrong, whether or not it is given."""
        return self.predictions.answer != self.target

    def select(self, rows: Any) -> Self:
        """Return the rows that a mask, a slice or an array of positions picks."""
        columns = {name: values[rows] for name, values in self._optional_columns().items()}
        predictions = self.predictions.select(rows)
        return type(self)(predictions, self.target[rows], self.index[rows], **columns)

    def without_copies(self) -> Self:
        return self if self.repeat is None else self.select(~self.repeat)

    def with_predictions(self, predictions: Predictions | None = None, **changes: Any) -> Self:
        """Return the same rows with other predictions, or with some of their columns changed."""
        chosen = self.predictions if predictions is None else predictions
        return replace(self, predictions=replace(chosen, **changes))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the columns under the names that they have in a run's outputs/."""
        predictions = self.predictions
        arrays = {
            "index": self.index,
            "target": self.target,
            "scores": predictions.logits,
            "acceptance": predictions.score,
            "answer": predictions.answer,
        }
        if predictions.amounts is not None:
            arrays["amounts"] = predictions.amounts
        return arrays | self._optional_columns()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Read what `to_arrays` has given."""
        predictions = Predictions(
            logits=arrays["scores"],
            answer=arrays["answer"],
            confidence=arrays["acceptance"],
            unfamiliar=arrays["acceptance"] == UNFAMILIAR_SCORE,
            amounts=arrays.get("amounts"),
        )
        columns = {name: arrays.get(name) for name in _OPTIONAL_COLUMNS}
        return cls(predictions, arrays["target"], arrays["index"], **columns)

    def _optional_columns(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name) for name in _OPTIONAL_COLUMNS}
        return {name: values for name, values in columns.items() if values is not None}
