"""A trained ensemble as a few large operations, for serving and for ONNX."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.blend import Blend
from abstain.ensembles.boosting import BoostedTrees
from abstain.ensembles.bulk import is_bulk
from abstain.ensembles.byte_trees import ByteTrees
from abstain.ensembles.forests import Forests
from abstain.ensembles.members import Member
from abstain.ensembles.sessions import Session, has_onnxruntime
from abstain.ensembles.tree_operator import CompiledForests
from abstain.losses.batch import Output
from abstain.networks.network import Network
from abstain.networks.tables import TableNet

_BATCH_SIZE = 512  # small enough that the hidden activations stay in the CPU cache


class FusedBlend(nn.Module):
    """A faster form of a trained `Blend`, whose outputs differ from it only by rounding.

    It cannot be trained, and it returns its logits in place of features. On many rows, its members
    run side by side, in as many threads as torch has.
    """

    weights: Tensor

    def __init__(self, ensemble: Blend) -> None:
        super().__init__()
        networks = cast(list[Network], list(ensemble.members))
        count = ensemble.variants
        self.preprocess = networks[0].preprocess
        self.encoding = _backbone(networks[0])
        self.width = ensemble.width
        kept = ensemble.weights > 0
        self.variants = nn.ModuleList(_Folds(networks[n::count]) for n in range(count) if kept[n])
        self.others = nn.ModuleList(
            _faster_form(member)
            for member, is_kept in zip(ensemble.others, kept[count:], strict=True)
            if is_kept
        )
        self.register_buffer("weights", ensemble.weights[kept])

    @staticmethod
    def suits(network: nn.Module) -> bool:
        """Return whether `network` can be fused: a blend of `TableNet`s without rejectors."""
        if not isinstance(network, Blend):
            return False
        first = cast(Network, network.members[0])
        return first.rejector is None and type(first.predictor.backbone) is TableNet

    def forward(self, inputs: Tensor) -> Output:
        if is_bulk(inputs):
            members = self._members_in_threads(inputs)
        else:
            members = self._networks(inputs) + [member(inputs) for member in self.others]
        logits = torch.stack(members, 2) @ self.weights
        return Output(logits, logits[:, 0] * 0, logits)

    def _networks(self, inputs: Tensor) -> list[Tensor]:
        encoded = self.encoding.encode(self.preprocess(inputs[:, : self.width]))
        return [variant(encoded) for variant in self.variants]

    def _members_in_threads(self, inputs: Tensor) -> list[Tensor]:
        """Return each member's logits. The networks' short tasks start last, to fill the gaps."""
        blocks = inputs.split(_BATCH_SIZE) if self.variants else ()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            others = [pool.submit(member, inputs) for member in self.others]
            by_variant = zip(*pool.map(self._networks, blocks), strict=True)
            return [*map(torch.cat, by_variant), *(task.result() for task in others)]


def _faster_form(member: Member) -> nn.Module:
    if isinstance(member, Forests):
        return CompiledForests(member)
    return ByteTrees(member) if isinstance(member, BoostedTrees) else member


class _Folds(nn.Module):
    """One variant's networks from all folds. Each layer runs as one batched matrix product.

    Many rows go to onnxruntime instead, if it is installed. On AMD's CPUs its products are twice as
    fast as torch's.
    """

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        backbones = list(map(_backbone, networks))
        # The inputs with a gain of 0 come last, so they can be cut off.
        self.width = int(backbones[0].gain.count_nonzero())
        layers_by_fold = [
            [module for module in network.modules() if isinstance(module, nn.Linear)]
            for network in networks
        ]
        weights = []
        biases = []
        for layers in zip(*layers_by_fold, strict=True):
            weights.append(torch.stack([layer.weight.detach().T for layer in layers]))
            biases.append(torch.stack([layer.bias.detach()[None] for layer in layers]))
        gains = torch.stack([backbone.gain * backbone.scale.detach() for backbone in backbones])
        weights[0] = (weights[0] * gains[..., None])[:, : self.width].contiguous()
        self.weights = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in weights)
        self.biases = nn.ParameterList(nn.Parameter(x, requires_grad=False) for x in biases)
        self._session = Session(self._write) if has_onnxruntime() else None

    def forward(self, encoded: Tensor) -> Tensor:
        if self._session and is_bulk(encoded):
            (logits,) = self._session.run(encoded[:, : self.width].numpy())
            return torch.from_numpy(logits)
        hidden = encoded[:, : self.width].expand(len(self.weights[0]), -1, -1)
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if number > 0:
                hidden = F.silu(hidden, inplace=True)
            hidden = torch.baddbmm(bias, hidden, weight)
        return hidden.mean(0)

    def _write(self, graph: Any) -> list[str]:
        """Write the networks into an ONNX graph, one after another."""
        from onnx import numpy_helper

        def constant(values: Tensor) -> str:
            name = f"constant{len(graph.initializer)}"
            graph.initializer.append(numpy_helper.from_array(values.numpy(), name))
            return name

        def operation(kind: str, *inputs: str) -> str:
            name = f"result{len(graph.node)}"
            graph.node.add(op_type=kind, input=inputs, output=[name])
            return name

        logits = []
        for fold in range(len(self.weights[0])):
            hidden = "inputs"
            for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
                if number > 0:
                    hidden = operation("Mul", hidden, operation("Sigmoid", hidden))
                hidden = operation("Gemm", hidden, constant(weight[fold]), constant(bias[fold, 0]))
            logits.append(hidden)
        return [operation("Mean", *logits)]


def _backbone(network: Network) -> TableNet:
    return cast(TableNet, network.predictor.backbone)
