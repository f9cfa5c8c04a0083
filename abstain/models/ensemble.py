"""Ensembles: of members with a model for every cross-validation fold, and of whole runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output
from abstain.models.forests import Forests
from abstain.models.network import Network


class Member(Protocol):
    """One kind of model in an ensemble. Its tensors are in the ensemble's `state_dict`."""

    def __call__(self, inputs: Tensor, fold: int | None, /) -> Tensor:
        """Return the scores and then the rejector, [B, K + 1]: of one fold, or the mean of all."""


@dataclass(frozen=True)
class _Networks:
    """One variant of the backbone, with a network for each fold."""

    by_fold: Sequence[nn.Module]

    def __call__(self, inputs: Tensor, fold: int | None) -> Tensor:
        networks = self.by_fold if fold is None else [self.by_fold[fold]]
        outputs = (network(inputs) for network in networks)
        return torch.stack([torch.cat([s, r[:, None]], 1) for s, r, _ in outputs]).mean(0)


class Ensemble(nn.Module):
    """Its members are each variant of the network, and then any forests.

    `networks` go fold by fold. They train as one stack, and the forests are fitted afterwards.
    """

    weights: Tensor

    def __init__(self, networks: Sequence[Network], variants: int, *forests: Forests) -> None:
        super().__init__()
        self.members, self.variants, self.kinds_of_forest = (
            nn.ModuleList(networks),
            variants,
            forests,
        )
        for each in forests:
            self.add_module("random_forests" if each.exact else "forests", each)
        count = len(self._members())
        self.register_buffer("weights", torch.full((count,), 1 / count))

    def forward(self, inputs: Tensor) -> Output:
        """Blend the members. Their outputs stand for the features."""
        return self.blend(self.member_outputs(inputs))

    def member_outputs(self, inputs: Tensor, fold: int | None = None) -> Tensor:
        """Return each member's output, [B, K + 1, members]."""
        return torch.stack([member(inputs, fold) for member in self._members()], 2)

    def blend(self, outputs: Tensor, weights: Tensor | None = None) -> Output:
        both = (outputs * (self.weights if weights is None else weights)).sum(2)
        return Output(both[:, :-1], both[:, -1], outputs.flatten(1))

    def _members(self) -> list[Member]:
        by_variant = (list(self.members)[n :: self.variants] for n in range(self.variants))
        return [*map(_Networks, by_variant), *self.kinds_of_forest]


class DeepEnsemble(nn.Module):
    """The mean probability of models that were trained apart, each at its own temperature."""

    temperatures: Tensor

    def __init__(self, members: Sequence[nn.Module]) -> None:
        """Each member has a method `output`, from inputs to an `Output`."""
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("temperatures", torch.ones(len(members)))

    def forward(self, inputs: Tensor) -> Output:
        scores = self.blend(torch.stack([cast(Any, x).output(inputs).scores for x in self.members]))
        return Output(scores, scores[:, 0] * 0, scores)

    def blend(self, scores: Tensor, present: Tensor | None = None) -> Tensor:
        """Return ln of the mean p, from scores [members, N, K] of the members `present` there."""
        log_p = (scores / self.temperatures[:, None, None]).log_softmax(-1)
        if present is not None:
            log_p = log_p.masked_fill(~present[..., None], -torch.inf)
        return log_p.logsumexp(0).log_softmax(-1)
