"""The forward pass of stacked MLPs as batched matrix products, over twice as quick as `vmap`.

Activations are [members, width, rows], so that the long axis is innermost also in a narrow head.
"""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output
from abstain.networks.backbones import MLP, Linear
from abstain.networks.heads import (
    FeatureRejector,
    LinearHead,
    Rejector,
    ScoreRejector,
    SeparateRejector,
    with_top_gap,
)
from abstain.networks.network import Network, Standardise

_LAYERS = (nn.Flatten, nn.Linear, nn.ReLU)


def is_plain_mlp(network: nn.Module) -> bool:
    """Return whether `batched_forward` knows every layer of this network."""
    return (
        isinstance(network, Network)
        and not network.mirror
        and isinstance(network.preprocess, nn.Identity | Standardise)
        and _is_plain_backbone(network.predictor.backbone)
        and _is_plain_rejector(network.rejector)
    )


def _is_plain_backbone(backbone: nn.Module) -> bool:
    layers = backbone.children()
    return type(backbone) in (MLP, Linear) and all(isinstance(layer, _LAYERS) for layer in layers)


def _is_plain_rejector(rejector: Rejector | None) -> bool:
    if rejector is None:
        return True
    if rejector.gap == "features":
        return False
    if isinstance(rejector, SeparateRejector):
        parts = rejector.network
        return _is_plain_backbone(parts["backbone"]) and isinstance(parts["head"], LinearHead)
    return isinstance(rejector, FeatureRejector | ScoreRejector)


def batched_forward(network: Network, inputs: Tensor) -> Output:
    """Map inputs [members, rows, …] through a stacked network. It gives no features."""
    inputs = _prepared(network.preprocess, inputs)
    rejector = network.rejector
    weights = list(network.predictor.parameters())
    if isinstance(rejector, FeatureRejector):  # one product reads the features for both heads
        pairs = zip(weights[-2:], rejector.parameters(), strict=True)
        both = perceptron(inputs, [*weights[:-2], *(torch.cat(pair, 1) for pair in pairs)])
        logits, rejector_output = (x.mT for x in both.mT.split([both.shape[-1] - 1, 1], 1))
    else:
        logits = perceptron(inputs, weights)
        if rejector is None:
            rejector_output = logits.new_zeros(*logits.shape[:2], 1)
        elif isinstance(rejector, ScoreRejector):
            rejector_output = perceptron(rejector.top_gaps(logits).mT, rejector.parameters())
        else:
            if rejector.gap == "inputs":
                inputs = with_top_gap(inputs.mT, logits).mT
            rejector_output = perceptron(inputs, rejector.parameters())
    no_features = logits.new_empty(*logits.shape[:2], 0)
    return Output(logits, rejector_output.squeeze(-1), no_features)


def _prepared(preprocess: nn.Module, inputs: Tensor) -> Tensor:
    """Standardise the inputs if the network does, and return them as [members, inputs, rows]."""
    if isinstance(preprocess, Standardise):  # it has a mean and std for each feature or channel
        mean = preprocess.mean[:, None, :, None]
        std = preprocess.std[:, None, :, None]
        inputs = (inputs.reshape(*inputs.shape[:2], mean.shape[2], -1).to(mean.dtype) - mean) / std
    return inputs.flatten(2).mT


def perceptron(inputs: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """Apply each member's MLP, mapping [members, inputs, rows] to [members, rows, outputs]."""
    return cast(Tensor, _Perceptron.apply(inputs, *weights)).mT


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
        return values

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradient = grad_outputs[0].contiguous()
        weight_grads: list[Tensor | None] = []
        while True:
            values, weight = ctx.layers.pop()
            weight_grads = [_product(gradient, values), gradient.sum(-1), *weight_grads]
            remaining = ctx.needs_input_grad[: -len(weight_grads)]
            if not any(remaining):
                no_grads = [None] * len(remaining)
                return *no_grads, *weight_grads
            gradient = torch.bmm(weight.mT, gradient).mul_(values.sign_())


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return left · rightᵀ. The wider matrix is used as the second factor, which is faster."""
    if left.shape[1] > right.shape[1]:
        return torch.bmm(right, left.mT).mT
    return torch.bmm(left, right.mT)
