"""A learning rate and a weight decay for each network of a stack, as parameter groups."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from torch import Tensor, nn

from abstain.config import Config, Spec

MEMBER_SETTINGS = ("lr", "weight_decay")  # the optimizer settings that may differ among members


class ParameterGroups:
    """One parameter group for each sequence of adjacent networks with equal optimizer settings.

    A group's parameters are views of the stacked weights, so torch's optimizers and schedules work
    unchanged. `numbers` holds the index of each network's group.
    """

    def __init__(self, optimizers: Sequence[Spec]) -> None:
        self.settings: list[Config] = []
        self.sizes: list[int] = []
        for settings, networks in groupby(map(_member_settings, optimizers)):
            self.settings.append(settings)
            self.sizes.append(len(list(networks)))
        self.numbers = [number for number, size in enumerate(self.sizes) for _ in range(size)]

    def of(self, weights: list[nn.Parameter]) -> list[Any]:
        """Return the parameter groups for these stacked weights, or the weights for one group."""
        if len(self.sizes) <= 1:
            return weights
        views = [list(map(nn.Parameter, weight.data.split(self.sizes))) for weight in weights]
        for weight, parts in zip(weights, views, strict=True):
            weight.register_post_accumulate_grad_hook(partial(self._split_gradient, parts))
        return [
            {"params": list(parts), **settings}
            for settings, parts in zip(self.settings, zip(*views, strict=True), strict=True)
        ]

    def _split_gradient(self, parts: list[nn.Parameter], weight: Tensor) -> None:
        """Move the gradient of a stacked weight to its views, which the optimizer updates."""
        assert weight.grad is not None
        for part, gradient in zip(parts, weight.grad.split(self.sizes), strict=True):
            part.grad = gradient if part.grad is None else part.grad + gradient
        weight.grad = None


def _member_settings(optimizer: Spec) -> Config:
    return {key: value for key, value in optimizer["init_args"].items() if key in MEMBER_SETTINGS}
