"""The base of the methods that have no cost in their loss."""

import torch
from torch import Tensor

from abstain.losses.outcomes import UnitCosts, percentile_threshold
from abstain.losses.risks import Risk, labels_under, mean_risk
from abstain.losses.surrogate import Surrogate


class Thresholded(Surrogate):
    """Answers where `confidence` is above the threshold that is cheapest on validation data.

    Its loss must read neither the cost nor the threshold, as a sweep trains it once for all costs.
    """

    threshold: Tensor

    def __init__(self, cost: float) -> None:
        super().__init__(cost)
        self.register_buffer("threshold", torch.tensor(0.0))

    def confidence(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return rejector

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self.confidence(scores, rejector) - self.threshold

    @torch.no_grad()
    def tune(
        self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk = mean_risk
    ) -> None:
        confidence, labels = self.confidence(scores, rejector), labels_under(risk, target)
        self.threshold.copy_(percentile_threshold(scores, confidence, labels, UnitCosts(self.cost)))
