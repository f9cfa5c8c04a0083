"""The backbone of the `table` recipe."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from abstain.losses.numerics import soft_clip
from abstain.networks.backbones import dense_layers
from abstain.runtime.errors import InputError

# For each variant: the gain (a fixed multiplier) of the pieces, and that of the clipped features.
_GAINS = ((0.0, 1.0), (1.0, 0.5))


class TableNet(nn.Module):
    """An MLP on softly clipped features and their piecewise linear encoding.

    The encoding is that of Gorishniy et al. (2022). Each feature is split into bins at quantiles,
    and each bin has a "piece": an input that rises from −½ to ½ across the bin. Pieces let the
    network form steps, as a tree does. Smooth tables do better without them, so an ensemble trains
    each of the `variants`, and weights them on out-of-fold rows.

    Args:
        hidden: the widths of the hidden layers.
        dropout: the probability of dropping a hidden unit during training.
    """

    variants = len(_GAINS)
    source: Tensor
    left: Tensor
    width: Tensor
    gain: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        edges: Sequence[Sequence[float]] | None = None,
        variant: int = -1,
        hidden: Sequence[int] = (128, 128),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if len(input_shape) != 1:
            raise InputError(
                f"tablenet needs rows of features, got inputs of shape {list(input_shape)}. "
                "For images, use --model.backbone resnet."
            )
        source, left, width = _bins(edges or [])
        for name, buffer in (("source", source.long()), ("left", left), ("width", width)):
            self.register_buffer(name, buffer.contiguous(), persistent=False)
        piece_gain, feature_gain = _GAINS[variant]
        gains = [feature_gain] * input_shape[0] + [piece_gain] * len(source)
        self.register_buffer("gain", torch.tensor(gains))
        self.scale = nn.Parameter(torch.ones(len(self.gain)))
        self.layers = nn.Sequential(*dense_layers(len(self.gain), hidden, dropout, nn.SiLU))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(self.encode(inputs) * (self.gain * self.scale))

    def encode(self, inputs: Tensor) -> Tensor:
        """Return the clipped features and then their pieces, which are the same in all variants."""
        pieces = ((inputs.index_select(1, self.source) - self.left) / self.width).clamp(0, 1) - 0.5
        return torch.cat([soft_clip(inputs), pieces], 1)

    @torch.no_grad()
    def widen_outer_bins(self, edges: Sequence[Sequence[float]]) -> None:
        """Adopt `edges`, in which only each feature's first and last edge have moved outward.

        Within the old edges, each old piece is an affine function of the new one. The first layer
        absorbs that function, so the outputs there stay the same.
        """
        _, left, width = (values.to(self.left) for values in _bins(edges))
        slope = width / self.width
        intercept = (slope - 1) / 2 + (left - self.left) / self.width
        first_piece = len(self.gain) - len(self.source)
        multiplier = (self.gain * self.scale)[first_piece:]
        layer = cast(nn.Linear, self.layers[0])
        weights = layer.weight[:, first_piece:]
        layer.bias.add_(weights @ (multiplier * intercept))
        # The weights of unused pieces have not trained, so a change would reveal the old edges.
        weights *= torch.where(multiplier == 0, 1, slope)
        self.left = left.contiguous()
        self.width = width.contiguous()


def _bins(edges: Sequence[Sequence[float]]) -> tuple[Tensor, ...]:
    """Return each bin's feature, left edge and width."""
    bins = [
        (feature, lower, upper - lower)
        for feature, feature_edges in enumerate(edges)
        for lower, upper in pairwise(feature_edges)
    ]
    return torch.tensor(bins).reshape(-1, 3).unbind(1)
