"""Choosing the cheapest threshold on validation outputs, from either of two sets of candidates."""

import math

import torch
from torch import Tensor

from abstain.decisions.costs import Costs
from abstain.losses.outcomes import Curve, Labels
from abstain.losses.rule import decide


def cheapest(thresholds: Tensor, errors: Tensor, abstentions: Tensor, costs: Costs) -> Tensor:
    """Return the threshold whose outcome costs least, the first in a tie."""
    place = costs.price(errors, abstentions).argmin(keepdim=True, dim=0)
    return thresholds[place][0]


def best_threshold(curve: Curve, costs: Costs) -> float:
    """Search every gap between two points of the curve, and ±∞."""
    coverage, risk, levels = curve
    nothing, thresholds = risk.new_zeros(1), _between(levels)
    errors, coverage = torch.cat([nothing, risk * coverage]), torch.cat([nothing, coverage])
    return float(cheapest(thresholds, errors, 1 - coverage, costs))


def best_threshold_by_row(confidence: Tensor, answering: Tensor, reviewing: Tensor) -> float:
    """Do the same where each sample has its own price for an answer and for a review."""
    ranked, order = confidence.double().sort(descending=True)
    levels, ties = ranked.unique_consecutive(return_counts=True)
    extra = (answering - reviewing)[order].cumsum(0)[ties.cumsum(0) - 1]
    return float(_between(levels)[torch.cat([extra.new_zeros(1), extra]).argmin()])


def finite_threshold(threshold: float, confidence: Tensor) -> float:
    """Return the threshold, or for ±∞, a finite value well beyond all of `confidence`."""
    least, most = float(confidence.min()), float(confidence.max())
    return min(max(threshold, 2 * least - most - 1), 2 * most - least + 1)


def _between(levels: Tensor) -> Tensor:
    infinity = levels.new_tensor([math.inf])
    return torch.cat([infinity, (levels[:-1] + levels[1:]) / 2, -infinity])


def percentile_threshold(
    scores: Tensor, confidence: Tensor, labels: Labels, costs: Costs
) -> Tensor:
    """Search every second percentile, and a finite value well beyond each end.

    This is for a threshold that becomes part of a model, whose acceptance must stay finite.
    """
    ranked = confidence.sort().values
    inner = ranked[torch.arange(1, 50) * len(ranked) // 50] + 1e-4  # so that none is a tie
    below, above = 2 * ranked[:1].clamp(max=0) - 1, 2 * ranked[-1:].clamp(min=0) + 1
    thresholds = torch.cat([below, inner, above])
    errors, abstentions, _ = labels.count(decide(scores, confidence, thresholds[:, None]))
    return cheapest(thresholds, errors, abstentions, costs)
