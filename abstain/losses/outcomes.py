"""How decisions on tensors turn out: counted against true labels, or estimated for PU data.

This serves training and the public metrics, so it also takes the leading axes of a stack.
Counting is in int64, and dividing in float64 on the CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from abstain.losses.rule import TensorDecision, decide


class UnitCosts(NamedTuple):
    """The price of a review and of a mistake. In a stack, `review` may have one for each member."""

    review: float | Tensor
    mistake: float = 1

    def price(self, errors: Tensor, abstentions: Tensor) -> Tensor:
        """Return the cost of these counts, shares or masks."""
        return self.mistake * errors + self.review * abstentions


class Counts(NamedTuple):
    """The numbers of wrong answers, abstentions and samples. Estimates are fractional."""

    errors: Tensor
    abstentions: Tensor
    samples: Tensor

    def abstention_loss(self, costs: UnitCosts) -> Tensor:
        errors, abstentions, samples = self._floats()
        return costs.price(errors, abstentions) / samples

    def misclassification_error(self) -> Tensor:
        errors, abstentions, samples = self._floats()
        return errors / (samples - abstentions)

    def rejection_ratio(self) -> Tensor:
        _, abstentions, samples = self._floats()
        return abstentions / samples

    def _floats(self) -> Tensor:
        return torch.stack(torch.broadcast_tensors(*self)).cpu().double()


class Curve(NamedTuple):
    """A risk–coverage curve. Each point answers where the acceptance is at least `threshold`."""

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


@dataclass(frozen=True)
class Labels:
    """The true classes of a fair sample, along the last axis of `target`."""

    target: Tensor

    def count(self, decision: TensorDecision) -> Counts:
        answered = ~decision.abstain
        answers, abstentions = answered.sum(-1), decision.abstain.sum(-1)
        errors = (answered & (decision.guess != self.target)).sum(-1)
        return Counts(errors, abstentions, answers + abstentions)

    def error(self, guess: Tensor) -> Tensor:
        """Return the error rate with no abstention."""
        return (guess != self.target).sum(-1).cpu().double() / self.target.shape[-1]

    def curve(self, guess: Tensor, confidence: Tensor) -> Curve:
        """Return the risk–coverage curve, with a point for each distinct confidence."""
        if confidence.isnan().any():
            raise ValueError("acceptance holds NaN, so the samples cannot be ranked")
        ranked, order = confidence.detach().cpu().double().sort(descending=True)
        threshold, ties = ranked.unique_consecutive(return_counts=True)
        answers = ties.cumsum(0)
        errors = (guess != self.target).cpu()[order].cumsum(0)[answers - 1]
        return Curve(answers.double() / len(ranked), errors.double() / answers, threshold)


@dataclass(frozen=True)
class EstimatedLabels(Labels):
    """Labelled positives (target 1) beside a sample of the population (0), and their weights.

    `weights` [..., N, 2] says how much of the negatives and of the positives each sample stands
    for. Counts are out of the population's sample. `risk` is the one that gave the weights, where
    `error` is needed.
    """

    weights: Tensor
    risk: Callable[..., Tensor] | None = None

    def count(self, decision: TensorDecision) -> Counts:
        guess, abstain = decision
        negatives = (self.weights[..., 0] * (~abstain & (guess == 1))).sum(-1)
        positives = (self.weights[..., 1] * (~abstain & (guess == 0))).sum(-1)
        refused, kept = ((self.weights.sum(-1) * mask).sum(-1) for mask in (abstain, ~abstain))
        refused = refused / (refused + kept)  # exactly 1 where all are
        errors = torch.minimum(positives + negatives.relu(), 1 - refused)
        samples = (self.target == 0).sum(-1).to(errors.dtype)
        return Counts(errors * samples, refused * samples, samples)

    def error(self, guess: Tensor) -> Tensor:
        assert self.risk
        return self.risk(lambda labels: (guess != labels).to(self.weights.dtype), self.target)


def percentile_threshold(
    scores: Tensor, confidence: Tensor, labels: Labels, costs: UnitCosts
) -> Tensor:
    """Return the cheapest threshold among every second percentile and a value beyond each end.

    The threshold becomes part of a method, so it is finite, and the search branches on no value.
    """
    ranked = confidence.sort().values
    percentiles = ranked[torch.arange(1, 50) * len(ranked) // 50] + 1e-4  # so that none is a tie
    below_all = 2 * ranked[:1].clamp(max=0) - 1
    above_all = 2 * ranked[-1:].clamp(min=0) + 1
    thresholds = torch.cat([below_all, percentiles, above_all])
    errors, abstentions, _ = labels.count(decide(scores, confidence, thresholds[:, None]))
    cheapest = costs.price(errors, abstentions).argmin(keepdim=True, dim=0)
    return thresholds[cheapest][0]
