"""Methods that treat abstaining as class K + 1, with the rejector as its logit.

Throughout, q = softmax(g, r) over the K scores g and the rejector r.
"""

import math

import torch
from torch import Tensor

from abstain.losses.baselines import CrossEntropy
from abstain.losses.margins import CEILING
from abstain.losses.numerics import widen
from abstain.losses.surrogate import Stage, Surrogate
from abstain.losses.thresholded import Thresholded
from abstain.runtime.errors import require


def log_q_of(scores: Tensor, rejector: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return ln q of the true class, and of abstaining."""
    logits = torch.cat([widen(scores), widen(rejector).unsqueeze(-1)], -1)
    log_q = logits.log_softmax(-1).clamp(min=-CEILING)
    return log_q.gather(-1, target.unsqueeze(-1)).squeeze(-1), log_q[..., -1]


class MozannarSontag(Surrogate):
    """The loss −ln q_y − (1 − c)·ln q_{K+1}, answering where the top score is above the rejector.

    Args:
        cost: the price of an abstention, above 0 and below 1.

    Example:
        >>> scores, rejector = torch.tensor([[0.0, 0.0]]), torch.zeros(1)
        >>> MozannarSontag(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([1.9775])
    """

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        log_q_true, log_q_abstain = log_q_of(scores, rejector, target)
        return self._penalty(log_q_true) + (1 - widen(self.cost)) * self._penalty(log_q_abstain)

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return widen(scores).amax(-1) - widen(rejector)

    def _penalty(self, log_q: Tensor) -> Tensor:
        return -log_q


class CaoGCE(MozannarSontag):
    """`MozannarSontag` with the generalised cross-entropy (1 − q^power)/power instead of −ln q.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        power: the exponent of the generalised cross-entropy, above 0 and at most 1.

    Example:
        >>> scores, rejector = torch.tensor([[0.0, 0.0]]), torch.zeros(1)
        >>> CaoGCE(cost=0.2, power=1.0)(scores, rejector, torch.tensor([0]))
        tensor([1.2000])
    """

    def __init__(self, cost: float, power: float = 0.7) -> None:
        super().__init__(cost)
        require(0 < power <= 1, "power", "above 0 and at most 1", power)
        self.power = power

    def _penalty(self, log_q: Tensor) -> Tensor:
        return -torch.expm1(self.power * log_q) / self.power


class Gamblers(Thresholded):
    """Deep Gamblers, −ln(q_y + q_{K+1}/o), answering where q_{K+1} is below a tuned threshold.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        payoff: o, between 1 and the number of classes K. A lower payoff rewards abstaining more.
            The default is 2.2, as published for CIFAR-10, or (1 + K)/2 if that is less.
        warm_up: the share of the epochs, at the start, that train with cross-entropy.

    Example:
        >>> [stage.epochs for stage in Gamblers(cost=0.2, warm_up=0.25).stages()]
        [0.25, 0.75]
    """

    def __init__(self, cost: float, payoff: float | None = None, warm_up: float = 0.33) -> None:
        super().__init__(cost)
        require(payoff is None or payoff > 1, "payoff", "above 1", payoff)
        require(0 <= warm_up < 1, "warm_up", "at least 0 and below 1", warm_up)
        self.payoff = payoff
        self.warm_up = warm_up

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        classes = scores.shape[-1]
        payoff = min(2.2, (1 + classes) / 2) if self.payoff is None else self.payoff
        if not isinstance(payoff, Tensor):  # a stack passes a tensor of already checked payoffs
            require(payoff < classes, "payoff", f"below the number of classes, {classes}", payoff)
        log_q_true, log_q_abstain = log_q_of(scores, rejector, target)
        log_payoff = payoff.log() if isinstance(payoff, Tensor) else math.log(payoff)
        return -torch.logaddexp(log_q_true, log_q_abstain - log_payoff)

    def confidence(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return odds_of_answering(scores, rejector)

    def stages(self) -> list[Stage]:
        if not self.warm_up:
            return [Stage(self)]
        first_stage = Stage(CrossEntropy(float(self.cost)), epochs=self.warm_up)
        return [first_stage, Stage(self, epochs=1 - self.warm_up)]


def odds_of_answering(scores: Tensor, rejector: Tensor) -> Tensor:
    """Return the log-odds ln((1 − q_{K+1}) / q_{K+1}), since q itself saturates and gives ties."""
    return widen(scores).logsumexp(-1) - widen(rejector)
