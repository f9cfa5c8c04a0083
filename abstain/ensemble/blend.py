"""Ensembles: of members with a model for every cross-validation fold, and of whole runs."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensemble.members import Member
from abstain.losses.batch import Output
from abstain.networks.network import Network


class Ensemble(nn.Module):
    """Blends each variant of the network, and then the `others`, by their `weights`.

    `networks` go fold by fold, and read the first `width` inputs. They train as one stack, and the
    others are fitted afterwards.
    """

    weights: Tensor

    def __init__(
        self, networks: Sequence[Network], variants: int, width: int, others: Sequence[Member] = ()
    ) -> None:
        super().__init__()
        self.members, self.variants = nn.ModuleList(networks), variants
        self.width, self.others = width, tuple(others)
        for each in others:
            self.add_module(each.name, each)
        count = variants + len(others)
        self.register_buffer("weights", torch.full((count,), 1 / count))

    def forward(self, inputs: Tensor) -> Output:
        """Blend the members. Their outputs stand for the features."""
        networks = self.network_outputs(inputs[:, : self.width])
        nothing = networks[:, :-1, 0] * 0
        others = [each(inputs) if each.fitted else nothing for each in self.others]
        return self.blend(self.joined(networks, others))

    def network_outputs(self, inputs: Tensor, fold: int | None = None) -> Tensor:
        """Return scores and rejector, [B, K + 1, variants]: of one fold, or the mean of all."""
        start = 0 if fold is None else fold * self.variants
        chosen = list(self.members)[start : None if fold is None else start + self.variants]
        outputs = [torch.cat([s, r[:, None]], 1) for s, r, _ in (each(inputs) for each in chosen)]
        means = (torch.stack(outputs[n :: self.variants]).mean(0) for n in range(self.variants))
        return torch.stack(list(means), 2)

    @staticmethod
    def joined(networks: Tensor, others: Sequence[Tensor]) -> Tensor:
        """Add the others' scores, with a rejector of 0."""
        return torch.cat([networks, *(F.pad(each, (0, 1))[..., None] for each in others)], 2)

    def blend(self, outputs: Tensor, weights: Tensor | None = None) -> Output:
        both = (outputs * (self.weights if weights is None else weights)).sum(2)
        return Output(both[:, :-1], both[:, -1], outputs.flatten(1))

    def choice(self) -> str:
        """Say which members the blend has kept."""
        weights = self.weights.tolist()
        named = {"networks": sum(weights[: self.variants])}
        named |= {
            each.name: x for each, x in zip(self.others, weights[self.variants :], strict=True)
        }
        kept = ", ".join(f"{name.replace('_', ' ')} {x:.2f}" for name, x in named.items() if x)
        return f"The blend's weights: {kept}."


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
