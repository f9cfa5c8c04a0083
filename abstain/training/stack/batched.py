"""The forward pass of stacked MLPs as batched matrix products, over twice as quick as `vmap`.

Activations are [members, width, rows], so that the long axis is innermost also in a narrow head.
"""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output
from abstain.networks.backbones import MLP
from abstain.networks.heads import FeatureRejector, ScoreRejector, SeparateRejector
from abstain.networks.network import Network, Standardise

_LAYERS = (nn.Flatten, nn.Linear, nn.ReLU)


def is_plain_mlp(network: nn.Module) -> bool:
    """Return whether `batched_forward` knows every layer of this network."""
    return (
        isinstance(network, Network)
        and not network.mirror
        and isinstance(network.preprocess, nn.Identity | Standardise)
        and type(backbone := network.predictor.backbone) is MLP
        and all(isinstance(layer, _LAYERS) for layer in backbone)
        and isinstance(network.rejector, FeatureRejector | ScoreRejector | SeparateRejector | None)
    )


def batched_forward(network: Network, inputs: Tensor) -> Output:
    """Map inputs [members, rows, …] through a stacked network. It gives no features."""
    inputs, rejector = _prepared(network.preprocess, inputs), network.rejector
    weights = list(network.predictor.parameters())
    if isinstance(rejector, FeatureRejector):  # one product reads the features for both heads
        pairs = zip(weights[-2:], rejector.parameters(), strict=True)
        both = perceptron(inputs, [*weights[:-2], *(torch.cat(pair, 1) for pair in pairs)])
        scores, own = both.split([both.shape[-1] - 1, 1], -1)
    else:
        scores = perceptron(inputs, weights)
        read = rejector.top_gaps(scores).mT if isinstance(rejector, ScoreRejector) else inputs
        none = scores.new_zeros(*scores.shape[:2], 1)
        own = none if rejector is None else perceptron(read, rejector.parameters())
    return Output(scores, own.squeeze(-1), scores.new_empty(*scores.shape[:2], 0))


def _prepared(preprocess: nn.Module, inputs: Tensor) -> Tensor:
    if isinstance(preprocess, Standardise):  # which has a pair for each feature or channel
        mean, std = preprocess.mean[:, None, :, None], preprocess.std[:, None, :, None]
        inputs = (inputs.reshape(*inputs.shape[:2], mean.shape[2], -1).to(mean.dtype) - mean) / std
    return inputs.flatten(2).mT


def perceptron(inputs: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """Map [members, inputs, rows] to [members, rows, outputs]."""
    return cast(Tensor, _Perceptron.apply(inputs, *weights))


class _Perceptron(torch.autograd.Function):
    """Linear layers, given as weight, bias, weight, …, with ReLUs between them.

    Its backward pass works in place. Autograd's would need a third tensor as large as the
    activations, and the three overflow a processor's cache.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, *weights: Tensor) -> Tensor:
        ctx.layers = []
        for weight, bias in zip(weights[::2], weights[1::2], strict=True):
            values = values.relu_() if ctx.layers else values
            ctx.layers.append((values, weight))
            values = torch.baddbmm(bias.unsqueeze(-1), weight, values)
        return values.mT.contiguous()

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        gradient, found = given[0].mT.contiguous(), list[Tensor | None]()
        while True:
            values, weight = ctx.layers.pop()
            found[:0] = _product(gradient, values), gradient.sum(-1)
            if not any(ctx.needs_input_grad[: -len(found)]):
                return *[None] * (len(ctx.needs_input_grad) - len(found)), *found
            gradient = torch.bmm(weight.mT, gradient).mul_(values.sign_())


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return left · rightᵀ, with the wider of the two last, which is quicker."""
    if left.shape[1] > right.shape[1]:
        return torch.bmm(right, left.mT).mT
    return torch.bmm(left, right.mT)
