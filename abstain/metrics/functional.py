"""Metrics as pure functions. They count in int64 and divide in float64.

A result is on the device of the inputs, where a distributed logger can reduce it.
"""

import torch
from torch import Tensor

from abstain.losses.outcomes import Counts, Curve, Labels, UnitCosts
from abstain.losses.rule import TensorDecision, abstains, best_guess
from abstain.runtime.errors import require


def check_cost(cost: float) -> None:
    require(0 <= cost <= 1, "cost", "between 0 and 1", cost)


def widest_float(device: torch.device) -> torch.dtype:
    """Return float64, or float32 on Apple's GPUs, which have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def result_on(device: torch.device, value: Tensor) -> Tensor:
    """Move a result to the device from the CPU, where it was computed."""
    return value.to(widest_float(device)).to(device)


def curve_on(device: torch.device, curve: Curve) -> Curve:
    return Curve(*(result_on(device, values) for values in curve))


def checked_guess(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Return the predicted classes, after checking the shapes, which must never broadcast."""
    guess = best_guess(preds) if preds.ndim == 2 and preds.shape[1] > 1 else preds
    if target.ndim != 1 or not guess.shape == acceptance.shape == target.shape:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (preds, acceptance, target))
        raise ValueError(
            f"expected preds [N, K] or [N], acceptance [N] and target [N], got {shapes}"
        )
    if guess.is_floating_point() or target.is_floating_point():
        raise ValueError("target, and preds of shape [N], must hold class numbers as integers")
    return guess


def count(preds: Tensor, acceptance: Tensor, target: Tensor) -> Counts:
    """Count the wrong answers, the abstentions and the samples."""
    guess = checked_guess(preds, acceptance, target)
    return Labels(target).count(TensorDecision(guess, abstains(acceptance)))


def abstention_loss(preds: Tensor, acceptance: Tensor, target: Tensor, cost: float) -> Tensor:
    """Return L0-1-c: the mean of 1 for a wrong answer and `cost` for an abstention.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].
        cost: the price of an abstention, from 0 to 1.

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> abstention_loss(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target, cost=0.2)
        tensor(0.3000, dtype=torch.float64)
    """
    check_cost(cost)
    counts = count(preds, acceptance, target)
    return result_on(acceptance.device, counts.abstention_loss(UnitCosts(cost)))


def count_with_expert(preds: Tensor, acceptance: Tensor, target: Tensor, expert: Tensor) -> Counts:
    """Count as `count` does, but with the expert's wrong answers among the errors."""
    errors, deferred, samples = count(preds, acceptance, target)
    expert_wrong = checked_guess(expert, acceptance, target) != target
    return Counts(errors + (expert_wrong & abstains(acceptance)).sum(), deferred, samples)


def deferral_loss(
    preds: Tensor, acceptance: Tensor, target: Tensor, expert: Tensor, cost: float = 0.0
) -> Tensor:
    """Return the share of wrong answers, the model's or the expert's, plus the mean fee.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].
        expert: the expert's answers, [N].
        cost: the fee for a deferral, from 0 to 1. At 0, the result is the error of the model and
            the expert together.

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> deferral_loss(preds, torch.tensor([2.0, 1.0, -1.0, -1.0]), target, expert=0 * target)
        tensor(0.2500, dtype=torch.float64)
    """
    check_cost(cost)
    counts = count_with_expert(preds, acceptance, target, expert)
    return result_on(acceptance.device, counts.abstention_loss(UnitCosts(cost)))


def misclassification_error(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Return the share of the answers that is wrong; NaN where there is no answer.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> misclassification_error(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.3333, dtype=torch.float64)
    """
    counts = count(preds, acceptance, target)
    return result_on(acceptance.device, counts.misclassification_error())


def rejection_ratio(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Return the share of the samples on which the model abstains.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> rejection_ratio(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.2500, dtype=torch.float64)
    """
    counts = count(preds, acceptance, target)
    return result_on(acceptance.device, counts.rejection_ratio())


def risk_coverage_curve(preds: Tensor, acceptance: Tensor, target: Tensor) -> Curve:
    """Return coverage, risk and threshold, with a point for each distinct acceptance.

    At each threshold, the coverage is the share of the samples whose acceptance is at or above it.
    The risk is the error among those samples.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> risk_coverage_curve(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target).coverage
        tensor([0.2500, 0.7500, 1.0000], dtype=torch.float64)
    """
    guess = checked_guess(preds, acceptance, target)
    return curve_on(acceptance.device, Labels(target).curve(guess, acceptance))


def aurc(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Return the area under the risk–coverage curve.

    Lower is better. The area is computed by trapezoids. The curve is extended flat from its first
    point to coverage 0, so that ties among the highest acceptances cannot shrink the area.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> aurc(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.1875, dtype=torch.float64)
    """
    return risk_coverage_curve(preds, acceptance, target).aurc()


def augrc(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Return the area under the generalised risk–coverage curve, which starts at (0, 0).

    The generalised risk is the number of wrong answers divided by the number of all samples.

    Args:
        preds: scores [N, K], or predicted classes [N].
        acceptance: [N], above 0 where the model answers.
        target: the true classes, [N].

    Example:
        >>> import torch
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> augrc(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.1562, dtype=torch.float64)
    """
    return risk_coverage_curve(preds, acceptance, target).augrc()
