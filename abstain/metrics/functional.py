"""Metrics as pure functions. They count in int64 and divide in float64, on the CPU.

`preds` holds scores [N, K] or predicted classes [N]. A sample is accepted where `acceptance` [N]
is above 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from abstain.errors import require


class Counts(NamedTuple):
    """All that the three metrics of a decision rule depend on."""

    errors: Tensor
    abstentions: Tensor
    samples: Tensor

    def abstention_loss(self, cost: float | Tensor) -> Tensor:
        errors, abstentions, samples = self._floats()
        return (errors + cost * abstentions) / samples

    def misclassification_error(self) -> Tensor:
        errors, abstentions, samples = self._floats()
        return errors / (samples - abstentions)

    def rejection_ratio(self) -> Tensor:
        _, abstentions, samples = self._floats()
        return abstentions / samples

    def _floats(self) -> Tensor:
        return torch.stack(list(self)).cpu().double()


class Curve(NamedTuple):
    """At each point, the samples whose acceptance is at least `threshold` are answered."""

    coverage: Tensor
    risk: Tensor
    threshold: Tensor

    def aurc(self) -> Tensor:
        return self._area(self.risk, start=self.risk[:1])

    def augrc(self) -> Tensor:
        return self._area(self.risk * self.coverage, start=self.risk.new_zeros(1))

    def _area(self, height: Tensor, start: Tensor) -> Tensor:
        if not len(height):
            return height.new_tensor(torch.nan)
        coverage = torch.cat([self.coverage.new_zeros(1), self.coverage])
        return torch.trapezoid(torch.cat([start, height]), coverage)


def check_cost(cost: float) -> None:
    require(0 <= cost <= 1, "cost", "between 0 and 1", cost)


def is_wrong(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """Where the prediction misses, after checking the shapes, which must never broadcast."""
    scored = preds.ndim == 2 and preds.shape[1] > 1
    classes = preds.argmax(1) if scored else preds
    if target.ndim != 1 or not classes.shape == acceptance.shape == target.shape:
        shapes = ", ".join(str(list(each.shape)) for each in (preds, acceptance, target))
        raise ValueError(
            f"expected preds [N, K] or [N], acceptance [N] and target [N], got {shapes}"
        )
    if classes.is_floating_point() or target.is_floating_point():
        raise ValueError("target, and preds of shape [N], must hold class numbers as integers")
    return classes != target


def count(wrong: Tensor, acceptance: Tensor) -> Counts:
    """Along the last axis."""
    accepted = acceptance > 0
    answers, abstentions = accepted.sum(-1), (~accepted).sum(-1)
    return Counts((wrong & accepted).sum(-1), abstentions, answers + abstentions)


def curve(wrong: Tensor, acceptance: Tensor) -> Curve:
    if acceptance.isnan().any():
        raise ValueError("acceptance holds NaN, so the samples cannot be ranked")
    ranked, order = acceptance.detach().cpu().double().sort(descending=True)
    threshold, ties = ranked.unique_consecutive(return_counts=True)
    answers = ties.cumsum(0)
    errors = wrong.cpu()[order].cumsum(0)[answers - 1]
    return Curve(answers.double() / len(ranked), errors.double() / answers, threshold)


def abstention_loss(preds: Tensor, acceptance: Tensor, target: Tensor, cost: float) -> Tensor:
    """L0-1-c: the mean of 1 for a wrong answer and `cost` for an abstention.

    >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
    >>> abstention_loss(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target, cost=0.2)
    tensor(0.3000, dtype=torch.float64)
    """
    check_cost(cost)
    return count(is_wrong(preds, acceptance, target), acceptance).abstention_loss(cost)


def misclassification_error(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """The share of the answers that is wrong; NaN where there is no answer."""
    return count(is_wrong(preds, acceptance, target), acceptance).misclassification_error()


def rejection_ratio(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """The share of the samples on which the model abstains."""
    return count(is_wrong(preds, acceptance, target), acceptance).rejection_ratio()


def risk_coverage_curve(preds: Tensor, acceptance: Tensor, target: Tensor) -> Curve:
    """The error among answers against coverage, with one point for each distinct acceptance.

    >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
    >>> risk_coverage_curve(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target).coverage
    tensor([0.2500, 0.7500, 1.0000], dtype=torch.float64)
    """
    return curve(is_wrong(preds, acceptance, target), acceptance)


def aurc(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """The area under the risk–coverage curve, taken as level from coverage 0 to its first point."""
    return risk_coverage_curve(preds, acceptance, target).aurc()


def augrc(preds: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
    """The area under wrong answers ÷ all samples, over coverage, from (0, 0)."""
    return risk_coverage_curve(preds, acceptance, target).augrc()
