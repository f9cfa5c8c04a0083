"""The forward pass of stacked MLPs as batched matrix products, over twice as quick as `vmap`.

Activations are [members, width, rows], so that the long axis is innermost also in a narrow head.
"""

from collections.abc import Iterable, Iterator, Sequence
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
# The activations of a block of members. Smaller blocks would spend more time in Python.
_BLOCK_BYTES = 900_000

_Layer = tuple[Tensor, Tensor]  # a linear layer's inputs and its weight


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
        by_channel = inputs.reshape(*inputs.shape[:2], mean.shape[2], -1).to(mean.dtype)
        inputs = (by_channel - mean).div_(std)
    return inputs.flatten(2).mT


def perceptron(inputs: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """Apply each member's MLP, mapping [members, inputs, rows] to [members, rows, outputs].

    The weights are given as weight, bias, weight, …, and there is a ReLU between two layers.
    """
    if torch.is_grad_enabled():
        return cast(Tensor, _Perceptron.apply(inputs, *weights)).mT
    return torch.cat([_forward(*block)[0] for block in _blocks(inputs, list(weights))]).mT


class _Perceptron(torch.autograd.Function):
    """Takes one block of members through all layers at a time, so that it stays in the cache.

    The backward pass works in place. Autograd's would need a third tensor as large as the
    activations.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        passes = [_forward(*block) for block in _blocks(inputs, weights)]
        ctx.blocks = [layers for _, layers in passes]
        ctx.sizes = [len(outputs) for outputs, _ in passes]
        return torch.cat([outputs for outputs, _ in passes])

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        frozen = ctx.needs_input_grad.index(True)  # the arguments before the first that learns
        frozen_layers = max(0, frozen - 1) // 2
        gradients = list(grad_outputs[0].contiguous().split(ctx.sizes))
        by_block = []
        while ctx.blocks:  # the last block first, as it may still be in the cache
            by_block.append(_backward(gradients.pop(), ctx.blocks.pop()[frozen_layers:]))
        weight_grads = [torch.cat(parts[::-1]) for parts in zip(*by_block, strict=True)]
        no_grads = [None] * (1 + 2 * frozen_layers)
        return *no_grads, *weight_grads


def _blocks(inputs: Tensor, weights: Sequence[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """Yield the inputs and weights of as many members at a time as fit the processor's cache."""
    members = len(inputs)
    if inputs.is_cpu:
        width = sum(weight.shape[1] for weight in weights[::2])
        activation_bytes = width * inputs.shape[2] * inputs.element_size()
        members = torch.get_num_threads() * max(1, _BLOCK_BYTES // activation_bytes)
    columns = [tensor.unsqueeze(-1) if tensor.ndim == 2 else tensor for tensor in weights]
    return zip(*(tensor.split(members) for tensor in (inputs, *columns)), strict=True)


def _forward(values: Tensor, *weights: Tensor) -> tuple[Tensor, list[_Layer]]:
    """Return a block's outputs, and what its backward pass needs."""
    layers: list[_Layer] = []
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        if layers:
            values.relu_()
        layers.append((values, weight))
        values = torch.baddbmm(bias, weight, values)
    return values, layers


def _backward(gradient: Tensor, layers: list[_Layer]) -> list[Tensor]:
    """Return the gradients of a block's weights and biases. This overwrites its activations."""
    weight_grads: list[Tensor] = []
    while True:
        values, weight = layers.pop()
        weight_grads = [_product(gradient, values), gradient.sum(-1), *weight_grads]
        if not layers:
            return weight_grads
        gradient = torch.bmm(weight.mT, gradient).mul_(values.sign_())


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return left · rightᵀ. The wider matrix is used as the second factor, which is faster."""
    if left.shape[1] > right.shape[1]:
        return torch.bmm(right, left.mT).mT
    return torch.bmm(left, right.mT)
