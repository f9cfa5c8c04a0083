"""The base class of the methods whose loss does not depend on the cost."""

import torch
from torch import Tensor

from abstain.losses.outcomes import UnitCosts, percentile_threshold
from abstain.losses.risks import Risk, labels_under, mean_risk
from abstain.losses.surrogate import Surrogate


class Thresholded(Surrogate):
    """A method that answers where `confidence` is above a threshold.

    `tune` chooses the threshold with the lowest cost on validation data. The loss must use neither
    the cost nor the threshold, because a sweep trains the method once for all costs.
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
        confidence = self.confidence(scores, rejector)
        labels = labels_under(risk, target)
        self.threshold.copy_(percentile_threshold(scores, confidence, labels, UnitCosts(self.cost)))
