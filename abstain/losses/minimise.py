"""Fitting a handful of numbers to held-out outputs."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """By L-BFGS. It gives `start` back if it finds nothing lower."""
    with torch.enable_grad():
        point = start.clone().requires_grad_()
        optimiser = torch.optim.LBFGS([point], max_iter=25, line_search_fn="strong_wolfe")

        def evaluate() -> Tensor:
            value = loss(point)
            (point.grad,) = torch.autograd.grad(value, point)
            return value.detach()

        first = optimiser.step(evaluate)
    return point.detach() if loss(point.detach()) < first else start
