"""What is kept of each sample while an epoch runs. In a stack, every tensor has a leading axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from abstain.losses.pu import estimated_shares, weights_under
from abstain.losses.risks import Risk
from abstain.metrics.functional import Counts, count

Figures = dict[str, float | None]


class Heard(NamedTuple):
    """What the network said: scores [N, K], and rejector, target and row [N]."""

    scores: Tensor
    rejector: Tensor
    target: Tensor
    row: Tensor

    @classmethod
    def join(cls, batches: Sequence["Heard"]) -> "Heard":
        axis = batches[0].target.ndim - 1
        return cls(*(torch.cat(parts, axis) for parts in zip(*batches, strict=True)))


class Judged(NamedTuple):
    """What an epoch's figures need of each sample, each [N]. `risk` is that of its batch."""

    risk: Tensor
    wrong: Tensor
    acceptance: Tensor
    margin: Tensor
    rejector: Tensor
    target: Tensor

    @classmethod
    def join(cls, batches: Sequence["Judged"]) -> "Judged":
        return cls(*(torch.cat(parts, -1) for parts in zip(*batches, strict=True)))

    def broken(self) -> Tensor:
        """Whether any number is not finite. An acceptance may well be infinite."""
        finite = self.risk.isfinite() & self.margin.isfinite() & self.rejector.isfinite()
        return (~finite | self.acceptance.isnan()).any(-1)

    def figures(self, split: str, costs: Sequence[float], risk: Risk) -> list[Figures]:
        """Those of each member, under their names in metrics.csv."""
        if (weights := weights_under(risk, self.target)) is None:
            counts = count(self.wrong, self.acceptance)
            error = self.wrong.sum(-1).cpu().double() / self.wrong.shape[-1]
        else:
            guess = self.target ^ self.wrong
            errors, refused = estimated_shares(guess, self.acceptance > 0, weights)
            counts = Counts(errors, refused, torch.ones_like(errors))
            error = risk(lambda labels: (guess != labels).to(weights.dtype), self.target)
        columns = {
            "surrogate_loss": self.risk.mean(-1),
            "abstention_loss": counts.abstention_loss(torch.tensor(costs, dtype=torch.float64)),
            "misclassification_error": counts.misclassification_error(),
            "rejection_ratio": counts.rejection_ratio(),
            "error_without_abstention": error,
        }
        names = [f"{split}_{name}" for name in columns]
        return [
            {name: None if math.isnan(x) else x for name, x in zip(names, row, strict=True)}
            for row in zip(*(each.reshape(-1).tolist() for each in columns.values()), strict=True)
        ]


def mean_figures(members: Sequence[Figures]) -> Figures:
    known = {name: [x for each in members if (x := each[name]) is not None] for name in members[0]}
    return {name: sum(values) / len(values) if values else None for name, values in known.items()}
