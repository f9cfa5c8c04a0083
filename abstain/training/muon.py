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
        lr, betas, weight_decay: the settings of AdamW.
        filter_lr, momentum: the settings of Muon. Each step first rescales a layer's filters to a
            mean squared norm of 1. So they need no weight decay, but a normalising layer must
            follow them.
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
            {"params": [weight for weight in weights if weight.ndim != 4]},
            {"params": [weight for weight in weights if weight.ndim == 4], "lr": filter_lr},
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
                weight.grad = None  # so that AdamW skips it
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, gradient: Tensor, lr: float) -> None:
        state = self.state[weight]
        if not state:  # `step` is there because AdamW cannot load a state without it
            state.update(step=torch.tensor(0.0), velocity=torch.zeros_like(weight))
        velocity = state["velocity"].mul_(self.momentum).add_(gradient)
        nesterov = gradient.add(velocity, alpha=self.momentum)
        weight.mul_(len(weight) ** 0.5 / weight.norm().clamp(min=1e-12))
        weight.sub_(orthogonalise(nesterov.flatten(1)).view_as(weight), alpha=lr)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Move the singular values towards 1, by three Newton–Schulz steps."""
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class LinearDecay(LambdaLR):
    """Decay each parameter group's learning rate linearly to 0 over the whole run."""

    def __init__(self, optimizer: Optimizer, total_steps: int) -> None:
        super().__init__(optimizer, lambda step: max(0, 1 - step / total_steps))
