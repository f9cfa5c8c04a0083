"""A trained ensemble as a few large operations, for serving and for ONNX."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.blend import Blend
from abstain.ensembles.forests import Forests
from abstain.ensembles.tree_operator import CompiledForests
from abstain.losses.batch import Output
from abstain.networks.network import Network
from abstain.networks.tables import TableNet

_ROWS = 512  # whose hidden layers stay in the processor's cache


class FusedBlend(nn.Module):
    """Gives what the ensemble gives, but for rounding. It has no features, and does not train."""

    weights: Tensor

    def __init__(self, ensemble: Blend) -> None:
        super().__init__()
        networks, count = cast(list[Network], list(ensemble.members)), ensemble.variants
        self.preprocess, self.encoding = networks[0].preprocess, _backbone(networks[0])
        kept, self.width = ensemble.weights > 0, ensemble.width
        self.variants = nn.ModuleList(_Folds(networks[n::count]) for n in range(count) if kept[n])
        self.others = nn.ModuleList(
            CompiledForests(each) if isinstance(each, Forests) else each
            for each, counts in zip(ensemble.others, kept[count:], strict=True)
            if counts
        )
        self.register_buffer("weights", ensemble.weights[kept])

    @staticmethod
    def suits(network: nn.Module) -> bool:
        if not isinstance(network, Blend):
            return False
        first = cast(Network, network.members[0])
        return first.rejector is None and type(first.predictor.backbone) is TableNet

    def forward(self, inputs: Tensor) -> Output:
        encoded = self.encoding.encode(self.preprocess(inputs[:, : self.width]))
        blocks = [encoded] if torch.compiler.is_exporting() else encoded.split(_ROWS)
        members = [torch.cat([variant(block) for block in blocks]) for variant in self.variants]
        members += [each(inputs) for each in self.others]
        scores = torch.stack(members, 2) @ self.weights
        return Output(scores, scores[:, 0] * 0, scores)


class _Folds(nn.Module):
    """One variant's networks, with each layer of all folds in one batched product."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        backbones = list(map(_backbone, networks))
        self.width = int(backbones[0].gain.count_nonzero())  # what has no gain comes last
        layers = [[x for x in each.modules() if isinstance(x, nn.Linear)] for each in networks]
        weights = [
            torch.stack([x.weight.detach().T for x in own]) for own in zip(*layers, strict=True)
        ]
        biases = [
            torch.stack([x.bias.detach()[None] for x in own]) for own in zip(*layers, strict=True)
        ]
        gains = torch.stack([each.gain * each.scale.detach() for each in backbones])
        weights[0] = (weights[0] * gains[..., None])[:, : self.width].contiguous()
        self.weights, self.biases = (
            nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in each)
            for each in (weights, biases)
        )

    def forward(self, encoded: Tensor) -> Tensor:
        hidden = encoded[:, : self.width].expand(len(self.weights[0]), -1, -1)
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, F.silu(hidden, inplace=True) if number else hidden, weight)
        return hidden.mean(0)


def _backbone(network: Network) -> TableNet:
    return cast(TableNet, network.predictor.backbone)
