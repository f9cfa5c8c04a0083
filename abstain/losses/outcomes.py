"""How decisions turn out: counted against true labels, or estimated where those are unknown.

Counting is in int64, and dividing in float64 on the CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from abstain.decisions.costs import Costs
from abstain.losses.rule import Decision


class Counts(NamedTuple):
    """The numbers of wrong answers, abstentions and samples. Estimates are fractional."""

    errors: Tensor
    abstentions: Tensor
    samples: Tensor

    def abstention_loss(self, costs: Costs) -> Tensor:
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

    def risk_at(self, coverage: Any) -> Any:
        """Return the error among the surest `coverage` of the samples, with ties broken by lot."""
        answered, errors = self.coverage.numpy(), (self.risk * self.coverage).numpy()
        return np.interp(coverage, np.r_[0, answered], np.r_[0, errors]) / coverage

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
    exact: ClassVar[bool] = True

    def count(self, decision: Decision) -> Counts:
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

    def by_class(self, decision: Decision, classes: int) -> Counts:
        """Count within each true class."""
        missed = ~decision.abstain & (decision.guess != self.target)
        masks = missed, decision.abstain, torch.ones_like(missed)
        return Counts(*(self.target[mask].bincount(minlength=classes) for mask in masks))


@dataclass(frozen=True)
class EstimatedLabels(Labels):
    """Labelled positives (target 1) beside a sample of the population (0), and their weights.

    `weights` [..., N, 2] says how much of the negatives and of the positives each sample stands
    for. Counts are out of the population's sample. `risk` is the one that gave the weights, where
    `error` is needed.
    """

    weights: Tensor
    risk: Callable[..., Tensor] | None = None
    exact: ClassVar[bool] = False

    def count(self, decision: Decision) -> Counts:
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

    def curve(self, guess: Tensor, confidence: Tensor) -> Curve:
        """Return the risk–coverage curve, with a point for each percentile."""
        ranked = confidence[self.target == 0].double().sort().values
        levels = ranked[torch.arange(100) * len(ranked) // 100].unique().flip(0)
        points = [self.count(Decision(guess, confidence < level)) for level in levels]
        coverage = torch.stack([1 - each.rejection_ratio() for each in points])
        return Curve(coverage, torch.stack([p.misclassification_error() for p in points]), levels)

    def by_class(self, decision: Decision, classes: int) -> Counts:
        stands_for, abstain = self.weights * (self.target == 0).sum(), decision.abstain[:, None]
        missed = ~abstain & (decision.guess[:, None] != torch.arange(2))
        return Counts(*((stands_for * mask).sum(0).relu() for mask in (missed, abstain, 1)))
