"""Learning to defer to an expert, who charges a fee and can be wrong.

Each method estimates two probabilities: that the model's answer is right, and that the expert's is.
The model answers where the first plus the fee is higher than the second. So the fee appears only in
the decision rule, and in none of the losses.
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
from abstain.losses.one_vs_all import one_vs_all_terms
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Sizes, Surrogate
from abstain.runtime.errors import require

EXPERT = "expert"  # the key of the expert's answers in a batch's extras
_PERFECT_LOG_ODDS = 30.0  # the log-odds of being right, for an expert who is never wrong


class Deferring(Surrogate):
    """A method that hands rows to an expert. Its `cost` is the fee, which may be 0."""

    def __init__(self, cost: float) -> None:
        require(0 <= cost < 1, "cost, the expert's fee,", "at least 0 and below 1", cost)
        super().__init__(cost or 0.5)  # the base class rejects 0, so pass a placeholder for it
        self.cost.fill_(cost)

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities [B] that the model is right, and that the expert is right."""
        raise NotImplementedError(f"{type(self).__name__} must define chances")

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        model_right, expert_right = self.chances(scores, rejector)
        return model_right - expert_right + self.cost


class Deferral(Deferring):
    """The base class of a loss for learning to defer, which reads `batch.extras["expert"]`.

    A subclass defines `losses` and `chances(scores, rejector)`. `chances` returns two tensors [B]:
    the probabilities that the model's answer is right, and that the expert's is.

    A `tune` that has an argument `expert` is given the expert's answers on the validation rows.
    Under your own Trainer, each batch must hold those answers under the key "expert".

    Args:
        cost: the expert's fee, at least 0 and below 1. A wrong answer costs 1.

    Example:
        >>> class Brier(Deferral):
        ...     def losses(self, scores, rejector, target, right):
        ...         class_loss = F.cross_entropy(scores, target, reduction="none")
        ...         return class_loss + (rejector - right) ** 2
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
    """Mozannar and Sontag's loss, −w ln q_y − v ln q_{K+1}.

    q is the softmax over the scores and the rejector. v is 1 where the expert is right, and else 0.
    The chance that the expert is right is estimated as q_{K+1} / (1 − q_{K+1}).

    Args:
        cost: the expert's fee, at least 0 and below 1.
        alpha: the weight w where the expert is right. Elsewhere w is 1. The loss is consistent only
            for an alpha of 1.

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
        log_q_true, log_q_defer = log_q_of(scores, rejector, target)
        return -(1 + (self.alpha - 1) * right) * log_q_true - right * log_q_defer

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        model_right = softmax(scores)
        expert_right = (-odds_of_answering(scores, rejector)).clamp(max=_PERFECT_LOG_ODDS).exp()
        return model_right, expert_right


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
        true_class, other_classes = one_vs_all_terms(logistic, scores, target)
        return true_class + other_classes + logistic((2 * right - 1) * widen(rejector))

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        # Return each probability minus 1. Their difference is the same, but confident rows no
        # longer tie because both probabilities round to 1.
        return -torch.sigmoid(-widen(scores).amax(-1)), -torch.sigmoid(-widen(rejector))


class PlugInDeferral(Deferring, Chow):
    """Cross-entropy, with a model of the expert that `tune` fits on validation data.

    The log-odds that the expert is right are the sum of two terms. One depends on the true class.
    The other is proportional to the model's uncertainty, 1 − max p, since rows that are hard for
    the model may also be hard for the expert.

    Args:
        cost: the expert's fee, at least 0 and below 1.

    Example:
        >>> method, target = PlugInDeferral(cost=0.0), torch.arange(200) % 2
        >>> method.build_state(Sizes(classes=2, features=0, rows=200))
        >>> method.tune(torch.eye(2)[target], torch.zeros(200), target, expert=target * 0)
        >>> method.chances(9 * torch.eye(2), torch.zeros(2))[1].round()
        tensor([1., 0.], dtype=torch.float64)
    """

    skill: Tensor  # [K + 1]: an intercept for each class, then the slope of the uncertainty

    def build_state(self, sizes: Sizes) -> None:
        self.register_buffer("skill", torch.tensor([_PERFECT_LOG_ODDS] * sizes.classes + [0.0]))

    def chances(self, scores: Tensor, rejector: Tensor) -> tuple[Tensor, Tensor]:
        scaled = widen(scores) / self.temperature
        model_right = softmax(scaled)
        by_class = (self.skill[:-1] + self.skill[-1] * (1 - model_right).unsqueeze(-1)).sigmoid()
        expert_right = (scaled.to(model_right.dtype).softmax(-1) * by_class).sum(-1)
        return model_right, expert_right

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
            uncertainty = 1 - softmax(widen(scores) / self.temperature)
            self.skill.copy_(_fit_skill(uncertainty, target, expert == target, scores.shape[-1]))


@with_gradients()
def _fit_skill(uncertainty: Tensor, target: Tensor, right: Tensor, classes: int) -> Tensor:
    """Fit a logistic regression for "the expert is right", and return `PlugInDeferral.skill`.

    A normal prior shrinks each class's intercept towards an intercept that all classes share.
    """
    # Autograd cannot use tensors that were made in inference mode, but it can use their copies.
    uncertainty = uncertainty.clone()
    target = target.clone()
    right = right.to(uncertainty.dtype).clone()

    def skill(point: Tensor) -> Tensor:
        # `point` holds each class's offset, the shared intercept and the slope. Each is in units
        # of its prior's standard deviation.
        return torch.cat([3 * point[-2] + 2 * point[:-2], 3 * point[-1:]])

    def loss(point: Tensor) -> Tensor:
        odds = skill(point)[target] + skill(point)[-1] * uncertainty
        log_loss = F.binary_cross_entropy_with_logits(odds, right, reduction="sum")
        return (log_loss + point.square().sum() / 2) / len(target)

    return skill(minimise(loss, uncertainty.new_zeros(classes + 2)))


def tuning(method: Surrogate, expert: Tensor | None) -> Callable[..., None]:
    """Return the method's `tune`, with the expert's answers if it takes them."""
    tune: Callable[..., None] = method.tune
    return partial(tune, expert=expert) if EXPERT in inspect.signature(tune).parameters else tune
