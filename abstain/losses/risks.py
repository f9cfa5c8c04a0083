"""A risk turns per-sample losses into the one number that training and selection minimise."""

from collections.abc import Callable

from torch import Tensor

# `loss_at` maps labels to per-sample losses, so a risk may ask about labels other than `target`.
Risk = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]


def mean_risk(loss_at: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    return loss_at(target).mean()
