"""Deferring to a fallible expert, for a fee.

Each method estimates two chances: that its own answer is right, and that the expert's is. It
answers where the first, with the fee that it saves, is the higher. So no loss holds the fee.
"""

import inspect
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.losses.baselines import Chow
from abstain.losses.batch import Batch, Output
from abstain.losses.confidence import softmax
from abstain.losses.extra_class import log_q_of, odds_of_answering
from abstain.losses.margins import logistic
from abstain.losses.numerics import minimise, widen, with_gradients
from abstain.losses.one_vs_all import own_and_others
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Sizes, Surrogate
from abstain.runtime.errors import require

EXPERT = "expert"  # the key of the expert's answers in a batch's extras
_FLAWLESS = 30.0  # as log-odds


class Deferring(Surrogate):
    """A method that hands rows to an expert. Its `cost` is the fee, which may be 0."""

    def __init__(self, cost: float) -> None:
        require(0 <= cost < 1, "cost, the expert's fee,", "at least 0 and below 1", cost)
        super().__init__(cost or 0.5)
        self.cost.fill_(cost)

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        """Return the chances [B] that the model's answer is right, and that the expert's is."""
        raise NotImplementedError(f"{type(self).__name__} must define chances")

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        own, expert = self.chances(scores, rejector)
        return own - expert + self.cost


class Deferral(Deferring):
    """The base class of a loss for learning to defer, which reads `batch.extras["expert"]`.

    A subclass defines `losses`, and `chances(scores, rejector)`: two tensors [B], the chances that
    the model's answer is right, and that the expert's is.

    Args:
        cost: the expert's fee, at least 0 and below 1, the cost of a wrong answer.

    Example:
        >>> class Brier(Deferral):
        ...     def losses(self, scores, rejector, target, right):
        ...         own = F.cross_entropy(scores, target, reduction="none")
        ...         return own + (rejector - right) ** 2
        ...     def chances(self, scores, rejector):
        ...         return scores.softmax(1).amax(1), rejector
        >>> Brier(cost=0.0).acceptance(torch.zeros(2, 2), torch.tensor([0.4, 0.9])) > 0
        tensor([ True, False])
    """

    def losses(self, scores: Tensor, rejector: Tensor, target: Tensor, right: Tensor) -> Tensor:
        """Return each sample's loss [B]. `right` is 1 where the expert is right, and else 0."""
        raise NotImplementedError(f"{type(self).__name__} must define losses")

    def objective(self, output: Output, batch: Batch) -> Tensor:
        right = (batch.extras[EXPERT] == batch.target).to(widen(output.rejector).dtype)
        return self.losses(output.scores, output.rejector, batch.target, right).mean()


class SoftmaxDeferral(Deferral):
    """Mozannar and Sontag's −w ln q_y − v ln q_{K+1}, where v says that the expert is right.

    Args:
        cost: the expert's fee, at least 0 and below 1.
        alpha: w where the expert is right; elsewhere it is 1. Only 1 is consistent.

    Example:
        >>> scores, rejector, target = torch.zeros(1, 2), torch.zeros(1), torch.tensor([0])
        >>> SoftmaxDeferral(cost=0.0).losses(scores, rejector, target, right=torch.ones(1))
        tensor([2.1972])
    """

    def __init__(self, cost: float, alpha: float = 1.0) -> None:
        super().__init__(cost)
        require(alpha >= 0, "alpha", "at least 0", alpha)
        self.alpha = alpha

    def losses(self, scores: Tensor, rejector: Tensor, target: Tensor, right: Tensor) -> Tensor:
        true, deferring = log_q_of(scores, rejector, target)
        return -(1 + (self.alpha - 1) * right) * true - right * deferring

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        return softmax(scores), (-odds_of_answering(scores, rejector)).clamp(max=_FLAWLESS).exp()


class OneVsAllDeferral(Deferral):
    """Verma and Nalisnick's one-vs-all loss, with σ(r) as the chance that the expert is right.

    Args:
        cost: the expert's fee, at least 0 and below 1.

    Example:
        >>> scores, rejector, target = torch.zeros(1, 2), torch.zeros(1), torch.tensor([0])
        >>> OneVsAllDeferral(cost=0.0).losses(scores, rejector, target, right=torch.ones(1))
        tensor([2.0794])
    """

    def losses(self, scores: Tensor, rejector: Tensor, target: Tensor, right: Tensor) -> Tensor:
        own, others = own_and_others(logistic, scores, target)
        return own + others + logistic((2 * right - 1) * widen(rejector))

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        # Less 1, which changes no difference, and keeps sure rows from tying at 1 − 1.
        return -torch.sigmoid(-widen(scores).amax(-1)), -torch.sigmoid(-widen(rejector))


class PlugInDeferral(Deferring, Chow):
    """Cross-entropy, with a model of the expert that `tune` fits on validation data.

    The log-odds that the expert is right have a term for the true class, and one for the model's
    doubt, since what is hard for one may be hard for the other.

    Args:
        cost: the expert's fee, at least 0 and below 1.

    Example:
        >>> method, target = PlugInDeferral(cost=0.0), torch.arange(200) % 2
        >>> method.build_state(Sizes(classes=2, features=0, rows=200))
        >>> method.tune(torch.eye(2)[target], torch.zeros(200), target, expert=target * 0)
        >>> method.chances(9 * torch.eye(2), torch.zeros(2))[1].round()
        tensor([1., 0.], dtype=torch.float64)
    """

    skill: Tensor  # for each class, and then the slope

    def build_state(self, sizes: Sizes) -> None:
        self.register_buffer("skill", torch.tensor([_FLAWLESS] * sizes.classes + [0.0]))

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        scaled = widen(scores) / self.temperature
        own = softmax(scaled)
        by_class = (self.skill[:-1] + self.skill[-1] * (1 - own).unsqueeze(-1)).sigmoid()
        return own, (scaled.to(own.dtype).softmax(-1) * by_class).sum(-1)

    @torch.no_grad()
    def tune(
        self,
        scores: Tensor,
        rejector: Tensor,
        target: Tensor,
        risk: Risk = mean_risk,
        *,
        expert: Tensor | None = None,
    ) -> None:
        """Fit the temperature, and then the expert's skill from their answers, `expert`."""
        super().tune(scores, rejector, target, risk)
        if expert is not None:
            doubt = 1 - softmax(widen(scores) / self.temperature)
            self.skill.copy_(_fit_skill(doubt, target, expert == target, scores.shape[-1]))


@with_gradients()
def _fit_skill(doubt: Tensor, target: Tensor, right: Tensor, classes: int) -> Tensor:
    """A logistic regression, whose normal prior draws each class's term towards the shared one."""
    doubt, target, right = doubt.clone(), target.clone(), right.to(doubt.dtype).clone()

    def skill(point: Tensor) -> Tensor:
        return torch.cat([3 * point[-2] + 2 * point[:-2], 3 * point[-1:]])

    def loss(point: Tensor) -> Tensor:
        odds = skill(point)[target] + skill(point)[-1] * doubt
        misfit = F.binary_cross_entropy_with_logits(odds, right, reduction="sum")
        return (misfit + point.square().sum() / 2) / len(target)

    return skill(minimise(loss, doubt.new_zeros(classes + 2)))


def tuning(method: Surrogate, expert: Tensor | None) -> Callable[..., None]:
    """Return the method's `tune`, with the expert's answers if it takes them."""
    tune: Callable[..., None] = method.tune
    return partial(tune, expert=expert) if EXPERT in inspect.signature(tune).parameters else tune
