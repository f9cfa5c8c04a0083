"""The methods that MCS and ACS are compared with."""

import math

import torch
from torch import Tensor

from abstain.losses.confidence import log_odds, top_gap
from abstain.losses.margins import cross_entropy, exponential, hinge, margin, shape_named
from abstain.losses.numerics import widen
from abstain.losses.outcomes import UnitCosts, percentile_threshold
from abstain.losses.risks import Risk, labels_under, mean_risk
from abstain.losses.rule import best_guess
from abstain.losses.soft_margin import MarginLoss
from abstain.losses.surrogate import Stage, Surrogate
from abstain.runtime.errors import InputError, require


class CrossEntropy(Surrogate):
    """The cross-entropy −ln p_y, as a baseline that always answers.

    Args:
        cost: the price of an abstention, above 0 and below 1. It only enters the metrics.

    Example:
        >>> scores, rejector = torch.tensor([[0.0, 0.0]]), torch.zeros(1)
        >>> CrossEntropy(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.6931])
    """

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(scores, target)

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return log_odds(scores) + math.log(scores.shape[-1])  # the odds are at least 1 / (K − 1)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return widen(scores).log_softmax(-1)


class CrammerSinger(MarginLoss):
    """The Crammer–Singer loss φ(m) of the margin, as a baseline that always answers.

    Args:
        cost: the price of an abstention, above 0 and below 1. It only enters the metrics.
        phi: the function that turns the margin into a loss: "hinge", "exponential", "logistic" or
            "sigmoid".
        soft_margin: the share of the training steps, at the start, that use a smoothed margin.
            That helps a deep network to start learning.

    Example:
        >>> scores, rejector = torch.tensor([[0.5, 0.0]]), torch.zeros(1)
        >>> CrammerSinger(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.5000])
    """

    def __init__(self, cost: float, phi: str = "hinge", soft_margin: float = 0.0) -> None:
        super().__init__(cost, soft_margin)
        self.phi = shape_named(phi)

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        return self.phi(margin(scores, target))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return top_gap(scores) + 1


class MarginThreshold(CrammerSinger):
    """The loss φ(m), answering where the gap between the top two scores is above a threshold.

    `tune` chooses the threshold on validation data.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        phi: the function that turns the margin into a loss: "hinge", "exponential", "logistic" or
            "sigmoid".
        soft_margin: the share of the training steps, at the start, that use a smoothed margin.
            That helps a deep network to start learning.

    Example:
        >>> method, scores = MarginThreshold(cost=0.2), torch.tensor([[2.0, 0.0], [0.1, 0.0]])
        >>> method.tune(scores, torch.zeros(2), target=torch.tensor([0, 1]))
        >>> method.acceptance(scores, torch.zeros(2)) > 0
        tensor([ True, False])
    """

    threshold: Tensor

    def __init__(self, cost: float, phi: str = "hinge", soft_margin: float = 0.0) -> None:
        super().__init__(cost, phi, soft_margin)
        self.register_buffer("threshold", torch.tensor(0.0))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return top_gap(scores) - self.threshold

    @torch.no_grad()
    def tune(
        self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk = mean_risk
    ) -> None:
        labels = labels_under(risk, target)
        costs = UnitCosts(self.cost)
        self.threshold.copy_(percentile_threshold(scores, top_gap(scores), labels, costs))


class Ramaswamy(Surrogate):
    """The loss 2c·max(0, 1 − m, 1 − m(1 − c)/c), answering where the top gap is over ½.

    Args:
        cost: the price of an abstention, above 0 and at most 0.5.

    Example:
        >>> scores, rejector = torch.tensor([[0.5, 0.0]]), torch.zeros(1)
        >>> Ramaswamy(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.2000])
    """

    def __init__(self, cost: float) -> None:
        super().__init__(cost)
        if cost > 0.5:
            raise InputError(
                f"cost must be at most 0.5 for Ramaswamy's loss, got {cost}. "
                "For a higher cost, use --method chow."
            )

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        m = margin(scores, target)
        c = widen(self.cost)
        return 2 * c * torch.maximum(hinge(m), hinge(m * ((1 - c) / c)))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return top_gap(scores) - 0.5


class TwoStage(Surrogate):
    """Mao et al.'s two stages: cross-entropy on half the rows, then a rejector on the other half.

    `forward` is the second loss, 1[wrong]·e^r + c·e^(−r), which gives the scores no gradient.

    Args:
        cost: the price of an abstention, above 0 and below 1.

    Example:
        >>> [stage.trains for stage in TwoStage(cost=0.2).stages()]
        [('predictor',), ('rejector',)]
    """

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        wrong = best_guess(scores) != target
        rejector = widen(rejector)
        return wrong * exponential(-rejector) + self.cost * exponential(rejector)

    def stages(self) -> list[Stage]:
        return [
            Stage(CrossEntropy(float(self.cost)), trains=("predictor",), rows=(0.0, 0.5)),
            Stage(self, trains=("rejector",), rows=(0.5, 1.0)),
        ]


class MaoSingle(Surrogate):
    """Mao et al.'s single-stage loss for a predictor and a rejector, (1 − p_y)·e^(αr) + c·e^(−αr).

    Args:
        cost: the price of an abstention, above 0 and below 1.
        alpha: the slope α, above 0. The loss is calibrated for every value.

    Example:
        >>> scores, rejector = torch.tensor([[0.0, 0.0]]), torch.zeros(1)
        >>> MaoSingle(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.7000])
    """

    def __init__(self, cost: float, alpha: float = 1.0) -> None:
        super().__init__(cost)
        require(0 < alpha < math.inf, "alpha", "above 0 and finite", alpha)
        self.alpha = alpha

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        error_probability = -torch.expm1(-cross_entropy(scores, target))  # 1 − p_y
        r = self.alpha * widen(rejector)
        return error_probability * exponential(-r) + self.cost * exponential(r)


class Chow(CrossEntropy):
    """Cross-entropy with Chow's rule: answer where max p > 1 − c, after `tune` fits a temperature.

    Args:
        cost: the price of an abstention, above 0 and below 1.

    Example:
        >>> scores = torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log()
        >>> Chow(cost=0.2).acceptance(scores, torch.zeros(2)) > 0
        tensor([ True, False])
    """

    temperature: Tensor

    def __init__(self, cost: float) -> None:
        super().__init__(cost)
        self.register_buffer("temperature", torch.tensor(1.0))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return log_odds(widen(scores) / self.temperature) + torch.logit(widen(self.cost))

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return (widen(scores) / self.temperature).log_softmax(-1)

    @torch.no_grad()
    def tune(
        self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk = mean_risk
    ) -> None:
        """Find the temperature between 0.01 and 100 with the least cross-entropy."""

        def loss(log_temperature: Tensor) -> Tensor:
            scaled = scores / log_temperature.exp().to(scores.dtype)
            return risk(lambda labels: cross_entropy(scaled, labels[None])[0], target)

        # Reshape to [1, K, B], since a softmax along a short last axis is several times slower.
        scores = widen(scores).T.contiguous()[None]
        best = scores.new_zeros((), dtype=scores.dtype if scores.is_mps else torch.float64)
        best_loss = loss(best)
        step = math.log(100) / 2  # the loss has one minimum, which stays within 2·step of `best`
        for _ in range(12):
            for candidate in (best - step, best + step):
                candidate_loss = loss(candidate)
                improves = candidate_loss < best_loss
                best = torch.where(improves, candidate, best)
                best_loss = torch.where(improves, candidate_loss, best_loss)
            step /= 2
        self.temperature.copy_(best.exp())
