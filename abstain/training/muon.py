"""Muon for a network's convolution filters, and the schedule that suits it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from abstain.runtime.errors import require


class MuonAdamW(AdamW):
    """Muon for the convolution filters, and AdamW for all other weights.

    `torch.optim.Muon` takes matrices only, and computes in bfloat16, which most CPUs emulate.

    Args:
        lr, betas, weight_decay: AdamW's.
        filter_lr, momentum: Muon's. Each step first rescales a layer's filters to a mean squared
            norm of 1, so they need no weight decay, but a normalising layer after them.
    """

    def __init__(
        self,
        params: Iterable[nn.Parameter],
        lr: float = 0.02,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        filter_lr: float = 0.08,
        momentum: float = 0.6,
    ) -> None:
        require(filter_lr >= 0, "optimizer.filter_lr", "at least 0", filter_lr)
        require(0 <= momentum < 1, "optimizer.momentum", "at least 0 and below 1", momentum)
        weights = list(params)
        groups: list[dict[str, Any]] = [
            {"params": [each for each in weights if each.ndim != 4]},
            {"params": [each for each in weights if each.ndim == 4], "lr": filter_lr},
        ]
        super().__init__(groups, lr, betas, weight_decay=weight_decay)
        self.momentum = momentum

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        filters = self.param_groups[1]
        for weight in filters["params"]:
            if weight.grad is not None:
                self._update(weight, weight.grad, filters["lr"])
                weight.grad = None  # so that AdamW passes it over
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, gradient: Tensor, lr: float) -> None:
        if not (state := self.state[weight]):  # AdamW loads no state that lacks a step
            state.update(step=torch.tensor(0.0), velocity=torch.zeros_like(weight))
        velocity = state["velocity"].mul_(self.momentum).add_(gradient)
        nesterov = gradient.add(velocity, alpha=self.momentum)
        weight.mul_(len(weight) ** 0.5 / weight.norm().clamp(min=1e-12))
        weight.sub_(orthogonalise(nesterov.flatten(1)).view_as(weight), alpha=lr)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Draw the singular values towards 1, by three Newton–Schulz steps."""
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class LinearDecay(LambdaLR):
    """Each group's rate falls in a straight line from its own value to 0, over the whole run."""

    def __init__(self, optimizer: Optimizer, total_steps: int) -> None:
        super().__init__(optimizer, lambda step: max(0, 1 - step / total_steps))
