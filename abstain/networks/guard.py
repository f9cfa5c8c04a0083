"""The guard, which finds the rows that are unlike any that a model has trained on."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.networks.buffers import resize_buffers

_CLIP = 5.0  # standard deviations, so that one long tail does not make all the distance
_BY_FEATURE = ("least", "most", "low", "high", "gap", "known", "mean", "scale")


class Guard(nn.Module):
    """A row is unfamiliar if a feature is out of bounds, most are empty, or it is far from all.

    Its buffers get their sizes when it is fitted or loaded. Embeddings are compared by `direction`.
    """

    least: Tensor  # the extremes that training has seen
    most: Tensor
    low: Tensor  # and the bounds, which are infinite for a feature that is no number
    high: Tensor
    gap: Tensor  # see `Roles`
    known: Tensor
    mean: Tensor
    scale: Tensor
    most_gaps: Tensor  # less the number of categorical columns
    centres: Tensor
    radius: Tensor  # squared

    def __init__(self, direction: bool) -> None:
        super().__init__()
        self.direction = direction
        for name in (*_BY_FEATURE, "most_gaps", "centres", "radius"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(resize_buffers)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs[:, : len(self.low)].float()
        outside = ((inputs < self.low) | (inputs > self.high)).any(1)
        far = nearest(self.placed(inputs), self.centres)[0] > self.radius
        return outside | (self.gaps(inputs) > self.most_gaps) | far

    def gaps(self, inputs: Tensor) -> Tensor:
        return (inputs == self.gap).sum(1) - inputs @ self.known

    def placed(self, inputs: Tensor) -> Tensor:
        """Return the rows in the space where distances are measured."""
        if self.direction:
            return F.normalize(inputs)
        return ((inputs - self.mean) * self.scale).clamp(-_CLIP, _CLIP)

    def limits(self) -> dict[str, Any]:
        """Return what it takes to say why a row is unfamiliar, as JSON holds it."""
        return {k: getattr(self, k).nan_to_num().tolist() for k in (*_BY_FEATURE[:4], "most_gaps")}

    def widen(self, other: "Guard") -> None:
        """Take in all that another guard of the same model finds familiar."""
        for name in ("least", "low"):
            setattr(self, name, getattr(self, name).minimum(getattr(other, name)))
        for name in ("most", "high", "most_gaps", "radius"):
            setattr(self, name, getattr(self, name).maximum(getattr(other, name)))
        self.centres = torch.cat([self.centres, other.centres])


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's squared distance to the nearest centre, and which that is."""
    least, which = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).min(1)
    return least + points.square().sum(1), which
