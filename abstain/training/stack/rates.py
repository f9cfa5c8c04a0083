"""A learning rate and a weight decay for each network of a stack, as parameter groups."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from torch import Tensor, nn

from abstain.config import Config, Spec

OWN_SETTINGS = ("lr", "weight_decay")


class ParameterGroups:
    """A group for each run of neighbours whose optimizers have the same settings.

    Its parameters are views of the stacked weights, so torch's optimizers and schedules serve as
    they are. `numbers` gives each network's group.
    """

    def __init__(self, optimizers: Sequence[Spec]) -> None:
        runs = [(settings, len(list(run))) for settings, run in groupby(map(_own, optimizers))]
        self.settings, self.sizes = [each for each, _ in runs], [size for _, size in runs]
        self.numbers = [number for number, size in enumerate(self.sizes) for _ in range(size)]

    def of(self, weights: list[nn.Parameter]) -> list[Any]:
        """Return what the optimizer is to be given for these stacked weights."""
        if len(self.sizes) <= 1:
            return weights
        views = [list(map(nn.Parameter, each.data.split(self.sizes))) for each in weights]
        for weight, parts in zip(weights, views, strict=True):
            weight.register_post_accumulate_grad_hook(partial(self._hand_on, parts))
        return [
            {"params": list(parts), **settings}
            for settings, parts in zip(self.settings, zip(*views, strict=True), strict=True)
        ]

    def _hand_on(self, parts: list[nn.Parameter], weight: Tensor) -> None:
        assert weight.grad is not None
        for part, gradient in zip(parts, weight.grad.split(self.sizes), strict=True):
            part.grad = gradient if part.grad is None else part.grad + gradient
        weight.grad = None


def _own(optimizer: Spec) -> Config:
    return {key: value for key, value in optimizer["init_args"].items() if key in OWN_SETTINGS}
