"""Risks from positive and unlabelled samples (Kiryo et al. 2017), for any per-sample loss ℓ.

A target of 1 marks a labelled positive, and 0 a sample from the whole population. With the prior π,

    A = π·mean_P ℓ(+)        B = mean_U ℓ(−) − π·mean_P ℓ(−)

estimate what the positives and the negatives add to the risk.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from abstain.errors import require
from abstain.losses.risks import Risk

LossAt = Callable[[Tensor], Tensor]


class UnbiasedPU:
    """uPU, A + B. A flexible model drives B below zero, and overfits.

    >>> target, loss = torch.tensor([1, 0, 0]), torch.tensor([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    >>> UnbiasedPU(prior=0.25)(lambda labels: loss[range(3), labels], target)
    tensor(0.2500)
    """

    def __init__(self, prior: float) -> None:
        require(0 < prior < 1, "the prior", "above 0 and below 1", prior)
        self.prior = prior

    def __call__(self, loss_at: LossAt, target: Tensor) -> Tensor:
        positives, negatives = self._parts(loss_at, target)
        return positives + negatives

    def weights(self, target: Tensor) -> Tensor:
        """[..., N, 2]: the weight of each sample's ℓ(−) in B, and that of its ℓ(+) in A."""
        positive = self.prior * _spread(target == 1)
        return torch.stack([_spread(target == 0) - positive, positive], -1)

    def _parts(self, loss_at: LossAt, target: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights(target)
        losses = loss_at(torch.zeros_like(target)), loss_at(torch.ones_like(target))
        negatives, positives = (
            (weights.to(losses[0].dtype) * torch.stack(losses, -1)).sum(-2).unbind(-1)
        )
        return positives, negatives


class NonNegativePU(UnbiasedPU):
    """nnPU, whose value is A + max(0, B). Its gradient is that of A + B, or of −γB where B < −β."""

    def __init__(self, prior: float, beta: float = 0.0, gamma: float = 1.0) -> None:
        super().__init__(prior)
        require(beta >= 0, "risk.beta", "at least 0", beta)
        require(0 <= gamma <= 1, "risk.gamma", "from 0 to 1", gamma)
        self.beta, self.gamma = beta, gamma

    def __call__(self, loss_at: LossAt, target: Tensor) -> Tensor:
        positives, negatives = self._parts(loss_at, target)
        step = torch.where(negatives >= -self.beta, positives + negatives, -self.gamma * negatives)
        return (positives + negatives.relu()).detach() + (step - step.detach())


class PN(UnbiasedPU):
    """The baseline, where a target of 0 marks a true negative: B = (1 − π)·mean_N ℓ(−)."""

    def weights(self, target: Tensor) -> Tensor:
        classes = (1 - self.prior) * _spread(target == 0), self.prior * _spread(target == 1)
        return torch.stack(classes, -1)


def weights_under(risk: Risk, target: Tensor) -> Tensor | None:
    """None where the targets are a fair sample of the true classes, and so can just be counted."""
    return risk.weights(target) if isinstance(risk, UnbiasedPU) else None


def estimated_shares(guess: Tensor, answered: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Those wrongly answered, as A + max(0, B), and those refused, along the last axis."""
    negatives = (weights[..., 0] * (answered & (guess == 1))).sum(-1)
    positives = (weights[..., 1] * (answered & (guess == 0))).sum(-1)
    refused, kept = ((weights.sum(-1) * each).sum(-1) for each in (~answered, answered))
    refused = refused / (refused + kept)  # exactly 1 where all are
    return torch.minimum(positives + negatives.relu(), 1 - refused), refused


def _spread(chosen: Tensor) -> Tensor:
    chosen = chosen.float() if chosen.is_mps else chosen.double()
    return chosen / chosen.sum(-1, keepdim=True).clamp(min=1)
