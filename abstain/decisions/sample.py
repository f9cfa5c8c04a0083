"""Predictions together with the truth. All statistics are computed on these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from abstain.decisions.predictions import UNFAMILIAR_SCORE, Predictions
from abstain.decisions.rates import Rate, Share
from abstain.decisions.sampling import Doubt

UNLABELLED = -1
_OPTIONAL_COLUMNS = (
    "expert",
    "weights",
    "posterior",
    "repeat",
    "source_row",
    "group",
    "sampling_weight",
    "blanks",
    "segment",
)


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
        group: a number that the rows of one group share. Only groups are independent.
        sampling_weight: how many rows each row stands for, if they were not sampled alike.
        blanks: how many further rows go with each row, which had no label and were left out before
            the model could score them. Estimates ignore them, and certificates assume the worst.
        segment: the name of each row's segment, such as its region. A run never stores it.
        doubt: why these rows may not be a fair sample. They then give no interval and no promise.
    """

    predictions: Predictions
    target: np.ndarray
    index: np.ndarray
    expert: np.ndarray | None = None
    weights: np.ndarray | None = None
    posterior: np.ndarray | None = None
    repeat: np.ndarray | None = None
    source_row: np.ndarray | None = None
    group: np.ndarray | None = None
    sampling_weight: np.ndarray | None = None
    doubt: Doubt | None = None
    segment: np.ndarray | None = None
    blanks: np.ndarray | None = None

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

    def in_segment(self, name: str | None) -> np.ndarray:
        """Return a mask of the rows that are known to be in a segment, or for None of all rows."""
        if name is None or self.segment is None:
            return np.full(len(self), name is None)
        return np.asarray(self.segment == name)

    # Statistics

    @cached_property
    def row_weights(self) -> np.ndarray:
        """The sampling weights, scaled to a mean of 1. Without any, they are the integer 1."""
        if self.sampling_weight is None or not self.sampling_weight.any():
            return np.ones(len(self), np.int64)
        return self.sampling_weight / self.sampling_weight.mean()

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent, and were all sampled with the same chance."""
        return self.group is None and self.sampling_weight is None and self.repeat is None

    def rate(self, events: np.ndarray, trials: np.ndarray | bool = True) -> Rate:
        """Total a mask or an amount for each independent unit, over the rows in `trials`."""
        trials = np.broadcast_to(trials, len(self))
        largest = self._by_unit(np.ones(len(self))).max(initial=0)
        return Rate(self._by_unit(events * trials), self._by_unit(trials), float(largest) or 1.0)

    def share(self, events: np.ndarray, trials: np.ndarray | bool = True) -> Share | None:
        """Return the share of the `trials` that are `events`, or None if there are no trials."""
        weights = self.row_weights * trials
        if not weights.any():
            return None
        return self.with_interval(
            float(weights @ events / weights.sum()), self.rate(events, trials)
        )

    def with_interval(self, value: float, rate: Rate) -> Share:
        """Add the rate's interval to an estimate, unless the sample is in doubt."""
        if self.doubt:
            return Share(value)
        low, high = rate.interval()
        return Share(value, min(low, value), max(high, value))  # the value counts copies too

    @property
    def blank_weight(self) -> float:
        """The number of all `blanks`. In a weighted sample, it is their total sampling weight."""
        if self.blanks is None:
            return 0.0
        weights = 1 if self.sampling_weight is None else self.sampling_weight
        return float((self.blanks * weights).sum())

    def rows_worth(self, weight: float) -> int:
        """Return how many of this sample's heaviest rows it takes to reach a sampling weight."""
        if self.sampling_weight is not None and self.sampling_weight.any():
            weight /= self.sampling_weight.max()
        return math.ceil(round(weight, 6))

    @property
    def effective_size(self) -> int:
        """The number of independent rows that would say at least as little as these do.

        This is Kish's effective sample size, for groups whose rows all turn out alike.
        """
        sizes = self._by_unit(np.ones(len(self)))
        return round(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0

    @property
    def group_size(self) -> float:
        """How many rows are worth one independent row, on account of groups and copies."""
        return len(self) / max(1, replace(self, sampling_weight=None).effective_size)

    @cached_property
    def units(self) -> np.ndarray:
        """The number of each row's independent unit, from 0."""
        if self.group is None:
            return np.arange(len(self))
        return np.unique(self.group, return_inverse=True)[1]

    @cached_property
    def _evidence_weights(self) -> np.ndarray:
        weights = np.ones(len(self))
        if self.sampling_weight is not None and self.sampling_weight.any():
            weights = self.sampling_weight / self.sampling_weight.max()
        return weights if self.repeat is None else weights * ~self.repeat

    def _by_unit(self, values: np.ndarray) -> np.ndarray:
        weighted = values * self._evidence_weights
        return weighted if self.group is None else np.bincount(self.units, weighted)

    # Other samples

    def select(self, rows: Any) -> Self:
        """Return the rows that a mask, a slice or an array of positions picks."""
        columns: dict[str, Any] = {name: x[rows] for name, x in self._optional_columns().items()}
        predictions = self.predictions.select(rows)
        return replace(
            self,
            predictions=predictions,
            target=self.target[rows],
            index=self.index[rows],
            **columns,
        )

    def without_copies(self) -> Self:
        return self if self.repeat is None else replace(self.select(~self.repeat), repeat=None)

    def weighted(self, sampling_weight: np.ndarray) -> Self:
        """Return the rows that have a positive sampling weight. The highest weight becomes 1."""
        kept = sampling_weight[sampling_weight > 0]
        scaled = kept / kept.max() if len(np.unique(kept)) > 1 else None
        return replace(self.select(sampling_weight > 0), sampling_weight=scaled)

    def with_predictions(self, predictions: Predictions | None = None, **changes: Any) -> Self:
        """Return the same rows with other predictions, or with some of their columns changed."""
        chosen = self.predictions if predictions is None else predictions
        return replace(self, predictions=replace(chosen, **changes))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join samples of one population. A column is kept if all of them have it."""
        by_part = [part._optional_columns() for part in parts]
        for name, neutral in (("repeat", False), ("sampling_weight", 1.0), ("blanks", 0.0)):
            if any(name in columns for columns in by_part):
                for part, columns in zip(parts, by_part, strict=True):
                    columns.setdefault(name, np.full(len(part), neutral))
        shared = [name for name in by_part[0] if all(name in columns for columns in by_part)]
        joined: dict[str, Any] = {
            name: np.concatenate([x[name] for x in by_part]) for name in shared
        }
        return cls(
            Predictions.concatenate([part.predictions for part in parts]),
            np.concatenate([part.target for part in parts]),
            np.concatenate([part.index for part in parts]),
            doubt=next((part.doubt for part in parts if part.doubt), None),
            **joined,
        )

    # Storing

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
        if predictions.log_probabilities is not None:
            arrays["log_probabilities"] = predictions.log_probabilities
        if predictions.amounts is not None:
            arrays["amounts"] = predictions.amounts
        if predictions.uncalibrated is not None:
            arrays["uncalibrated"] = predictions.uncalibrated
        if predictions.given_answer is not None:
            arrays["given_answer"] = predictions.given_answer
        if predictions.fees is not None:
            arrays["fees"] = predictions.fees
        return arrays | self._optional_columns()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], doubt: Doubt | None = None) -> Self:
        """Read what `to_arrays` has given."""
        predictions = Predictions(
            logits=arrays["scores"],
            answer=arrays["answer"],
            confidence=arrays["acceptance"],
            unfamiliar=arrays["acceptance"] == UNFAMILIAR_SCORE,
            log_probabilities=arrays.get("log_probabilities"),
            amounts=arrays.get("amounts"),
            uncalibrated=arrays.get("uncalibrated"),
            given_answer=arrays.get("given_answer"),
            fees=arrays.get("fees"),
        )
        columns = {name: arrays.get(name) for name in _OPTIONAL_COLUMNS}
        return cls(predictions, arrays["target"], arrays["index"], doubt=doubt, **columns)

    def _optional_columns(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name) for name in _OPTIONAL_COLUMNS}
        return {name: values for name, values in columns.items() if values is not None}
