"""Risks, which turn per-sample losses into the one number that training and selection minimise.

The PU risks (Kiryo et al. 2017) take a target of 1 for a labelled positive, and 0 for a sample from
the whole population. With the prior π and any per-sample loss ℓ,

    A = π·mean_P ℓ(+)        B = mean_U ℓ(−) − π·mean_P ℓ(−)

estimate what the positives and the negatives add to the risk.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from abstain.losses.outcomes import EstimatedLabels, Labels
from abstain.runtime.errors import require

# `loss_at` maps labels to per-sample losses, so a risk may ask about labels other than `target`.
LossAt = Callable[[Tensor], Tensor]
Risk = Callable[[LossAt, Tensor], Tensor]


def mean_risk(loss_at: LossAt, target: Tensor) -> Tensor:
    """The mean of the samples' losses, for fully labelled data."""
    return loss_at(target).mean()


class UnbiasedPU:
    """The unbiased PU risk A + B, used instead of `.mean()`. A flexible model drives B below 0.

    A and B estimate what the positives and the negatives add to the risk.

    Args:
        prior: π, the share of all samples that is truly positive.

    Example:
        >>> target, loss = torch.tensor([1, 0]), torch.tensor([[1.0, 0.0], [0.0, 1.0]])
        >>> UnbiasedPU(prior=0.25)(lambda labels: loss[range(2), labels], target)
        tensor(-0.2500)
    """

    def __init__(self, prior: float) -> None:
        require(0 < prior < 1, "the prior", "above 0 and below 1", prior)
        self.prior = prior

    def __call__(self, loss_at: LossAt, target: Tensor) -> Tensor:
        positives, negatives = self._parts(loss_at, target)
        return positives + negatives

    def weights(self, target: Tensor) -> Tensor:
        """Return [..., N, 2]: the weight of each sample's ℓ(−) in B, and of its ℓ(+) in A."""
        positive = self.prior * _uniform_weights(target == 1)
        return torch.stack([_uniform_weights(target == 0) - positive, positive], -1)

    def _parts(self, loss_at: LossAt, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return A and B."""
        weights = self.weights(target)
        negative_loss = loss_at(torch.zeros_like(target))
        positive_loss = loss_at(torch.ones_like(target))
        weighted = weights.to(negative_loss.dtype) * torch.stack([negative_loss, positive_loss], -1)
        negatives, positives = weighted.sum(-2).unbind(-1)
        return positives, negatives


class NonNegativePU(UnbiasedPU):
    """The non-negative PU risk A + max(0, B), used instead of `.mean()`.

    A and B estimate what the positives and the negatives add to the risk.

    Args:
        prior: π, the share of all samples that is truly positive.
        beta: while B is at least −beta, a training step follows the gradient of A + B.
        gamma: when B is below −beta, the step follows the gradient of −gamma·B instead.

    Example:
        >>> target, loss = torch.tensor([1, 0]), torch.tensor([[1.0, 0.0], [0.0, 1.0]])
        >>> NonNegativePU(prior=0.25)(lambda labels: loss[range(2), labels], target)
        tensor(0.)
    """

    def __init__(self, prior: float, beta: float = 0.0, gamma: float = 1.0) -> None:
        super().__init__(prior)
        require(beta >= 0, "risk.beta", "at least 0", beta)
        require(0 <= gamma <= 1, "risk.gamma", "from 0 to 1", gamma)
        self.beta = beta
        self.gamma = gamma

    def __call__(self, loss_at: LossAt, target: Tensor) -> Tensor:
        positives, negatives = self._parts(loss_at, target)
        step = torch.where(negatives >= -self.beta, positives + negatives, -self.gamma * negatives)
        # The result has the value of A + max(0, B), and the gradient of `step`.
        return (positives + negatives.relu()).detach() + (step - step.detach())

    def value(self, loss_at: LossAt, target: Tensor) -> Tensor:
        """Return A + max(0, B) with its true gradient, instead of the training step's gradient."""
        positives, negatives = self._parts(loss_at, target)
        return positives + negatives.relu()


class PN(UnbiasedPU):
    """The supervised baseline, where a target of 0 is a true negative: B = (1 − π)·mean_N ℓ(−).

    Args:
        prior: π, the share of all samples that is truly positive.
    """

    def weights(self, target: Tensor) -> Tensor:
        negative = (1 - self.prior) * _uniform_weights(target == 0)
        positive = self.prior * _uniform_weights(target == 1)
        return torch.stack([negative, positive], -1)


def with_true_gradient(risk: Risk) -> Risk:
    """Return the risk in a form that a line search can minimise.

    A line search needs the gradient of the value that it sees. Given nnPU's training step, it
    stops at an arbitrary point, which changes with the processor's rounding.
    """
    return risk.value if isinstance(risk, NonNegativePU) else risk


def labels_under(risk: Risk, target: Tensor) -> Labels:
    """Wrap the targets for counting errors: `EstimatedLabels` for a PU or PN risk, or `Labels`."""
    if isinstance(risk, UnbiasedPU):
        return EstimatedLabels(target, risk.weights(target), risk)
    return Labels(target)


def _uniform_weights(mask: Tensor) -> Tensor:
    """Return weights that are equal where `mask` is true, 0 elsewhere, and sum to 1."""
    weights = mask.float() if mask.is_mps else mask.double()
    return weights / weights.sum(-1, keepdim=True).clamp(min=1)
