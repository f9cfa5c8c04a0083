"""Counts of errors and abstentions: exact for true labels, and estimated for PU data.

Training and the public metrics both use this module, so tensors may have leading axes for a stack
of models that train together. Counts are int64, and ratios are computed in float64 on the CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from abstain.losses.rule import TensorDecision, decide


class UnitCosts(NamedTuple):
    """The prices of a review and of a mistake. In a stack, `review` may hold a price per model."""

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
    """The true classes of a representative sample, along the last axis of `target`."""

    target: Tensor

    def count(self, decision: TensorDecision) -> Counts:
        answered = ~decision.abstain
        answers = answered.sum(-1)
        abstentions = decision.abstain.sum(-1)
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
    """PU labels, from which errors and abstentions are estimated.

    `target` is 1 for a labelled positive and 0 for a sample from the whole population. `weights`
    [..., N, 2] holds each sample's weight as a negative and as a positive. Counts are scaled to the
    number of samples with target 0. `risk` is the risk that gave the weights; only `error` needs
    it.
    """

    weights: Tensor
    risk: Callable[..., Tensor] | None = None

    def count(self, decision: TensorDecision) -> Counts:
        guess, abstain = decision
        false_positives = (self.weights[..., 0] * (~abstain & (guess == 1))).sum(-1)
        false_negatives = (self.weights[..., 1] * (~abstain & (guess == 0))).sum(-1)
        abstained = (self.weights.sum(-1) * abstain).sum(-1)
        answered = (self.weights.sum(-1) * ~abstain).sum(-1)
        abstention_rate = abstained / (abstained + answered)  # exactly 1 if no row is answered
        error_rate = torch.minimum(false_negatives + false_positives.relu(), 1 - abstention_rate)
        samples = (self.target == 0).sum(-1).to(error_rate.dtype)
        return Counts(error_rate * samples, abstention_rate * samples, samples)

    def error(self, guess: Tensor) -> Tensor:
        assert self.risk
        return self.risk(lambda labels: (guess != labels).to(self.weights.dtype), self.target)


def percentile_threshold(
    scores: Tensor, confidence: Tensor, labels: Labels, costs: UnitCosts
) -> Tensor:
    """Return the threshold on `confidence` that has the lowest cost.

    The candidates are every second percentile, one value below all confidences and one above them.
    All are finite, because the result is stored in a method. The search never branches on a
    tensor's value, so it also works for a stack of models.
    """
    ranked = confidence.sort().values
    percentiles = ranked[torch.arange(1, 50) * len(ranked) // 50] + 1e-4  # the offset avoids ties
    below_all = 2 * ranked[:1].clamp(max=0) - 1
    above_all = 2 * ranked[-1:].clamp(min=0) + 1
    thresholds = torch.cat([below_all, percentiles, above_all])
    errors, abstentions, _ = labels.count(decide(scores, confidence, thresholds[:, None]))
    cheapest = costs.price(errors, abstentions).argmin(keepdim=True, dim=0)
    return thresholds[cheapest][0]
