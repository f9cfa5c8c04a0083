"""Per-sample values that a run collects during an epoch, and the metrics computed from them.

In a stack of models that train together, every tensor has a leading axis for the members.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from abstain.losses.margins import margin
from abstain.losses.outcomes import UnitCosts
from abstain.losses.risks import Risk, labels_under
from abstain.losses.rule import TensorDecision, abstains, best_guess
from abstain.losses.surrogate import Surrogate
from abstain.metrics.row_prices import RowPrices

Metrics = dict[str, float | None]
COLUMNS = (
    "surrogate_loss",
    "abstention_loss",
    "misclassification_error",
    "rejection_ratio",
    "error_without_abstention",
)


class NetworkOutputs(NamedTuple):
    """A network's scores [N, K] and rejector [N], beside each sample's target and index [N]."""

    scores: Tensor
    rejector: Tensor
    target: Tensor
    index: Tensor  # type: ignore[assignment]


class SampleStats(NamedTuple):
    """Per-sample statistics, each of shape [N]. `loss` is the loss of the sample's whole batch."""

    loss: Tensor
    guess: Tensor
    target: Tensor
    acceptance: Tensor
    margin: Tensor
    rejector: Tensor
    row: Tensor

    @classmethod
    def of(cls, method: Surrogate, predictions: NetworkOutputs, loss: Tensor) -> "SampleStats":
        scores, rejector, target, row = predictions
        acceptance = method.acceptance(scores, rejector)
        guess = best_guess(scores)
        margins = margin(scores, target)
        return cls(loss, guess, target, acceptance, margins, rejector, row)

    def diverged(self) -> Tensor:
        """Return whether a loss, margin or rejector is not finite, or an acceptance is NaN.

        An infinite acceptance is allowed.
        """
        largest = [values.abs().amax(-1) for values in (self.loss, self.margin, self.rejector)]
        return ~torch.stack(largest).isfinite().all(0) | self.acceptance.amax(-1).isnan()

    def metrics(
        self, split: str, costs: UnitCosts, risk: Risk, by_row: RowPrices | None = None
    ) -> list[Metrics]:
        """Return each member's metrics, under their names in metrics.csv."""
        labels = labels_under(risk, self.target)
        decision = TensorDecision(self.guess, abstains(self.acceptance))
        counts = labels.count(decision)
        paid = by_row.paid(self.target, decision, self.row) if by_row else None
        columns = (
            self.loss.mean(-1),
            counts.abstention_loss(costs) if paid is None else paid.mean(-1),
            counts.misclassification_error(),
            counts.rejection_ratio(),
            labels.error(self.guess),
        )
        names = [f"{split}_{name}" for name in COLUMNS]
        return [
            {name: None if math.isnan(x) else x for name, x in zip(names, row, strict=True)}
            for row in zip(*(column.reshape(-1).tolist() for column in columns), strict=True)
        ]


Samples = TypeVar("Samples", NetworkOutputs, SampleStats)


def concatenate(batches: Sequence[Samples]) -> Samples:
    axis = batches[0].target.ndim - 1
    return type(batches[0])(*(torch.cat(parts, axis) for parts in zip(*batches, strict=True)))
