"""A smooth convex loss whose excess risk bounds the excess L0-1-c linearly."""

import torch
from torch import Tensor

from abstain.losses.confidence import log_odds
from abstain.losses.margins import cross_entropy
from abstain.losses.numerics import widen
from abstain.losses.rule import best_guess
from abstain.losses.surrogate import Surrogate, require_low_cost


class FenchelYoung(Surrogate):
    """The convolutional Fenchel–Young loss of Cao et al., for L0-1-c and Shannon's entropy.

    Let t be the top class and z its log-odds, and let π = clip(z − ln((1 − c)/c), 0, 1). The loss
    is logsumexp(g − π·e_t) + c + (1 − c)·π − g_y. It answers where π > ½, and needs no rejector.
    It estimates the class probabilities as softmax(g − π·e_t), where e_t is one-hot at t.

    Args:
        cost: the price of an abstention, above 0 and below 0.5.

    Example:
        >>> scores = torch.tensor([[3.0, 0.0], [1.5, 0.0]])
        >>> FenchelYoung(cost=0.2).acceptance(scores, torch.zeros(2)) > 0
        tensor([ True, False])
    """

    def __init__(self, cost: float) -> None:
        require_low_cost(cost, "the Fenchel–Young loss")
        super().__init__(cost)

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        lowered, pi = self._lower_top_score(scores)
        cost = widen(self.cost)
        is_right = (best_guess(scores) == target).to(pi.dtype)
        return cross_entropy(lowered, target) + cost + (1 - cost - is_right) * pi

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self._excess_log_odds(scores) - 0.5  # π − ½ without the clip, which would give ties

    def log_probabilities(self, scores: Tensor) -> Tensor:
        lowered, _ = self._lower_top_score(scores)
        return lowered.log_softmax(-1)

    def _excess_log_odds(self, scores: Tensor) -> Tensor:
        """Return how far the top class's log-odds lie above those of Chow's threshold."""
        return log_odds(scores) + torch.logit(widen(self.cost))

    def _lower_top_score(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return g − π·e_t, and π. As π minimises the loss, it needs no gradient."""
        scores = widen(scores)
        pi = self._excess_log_odds(scores.detach()).clamp(0, 1).to(scores.dtype)
        classes = torch.arange(scores.shape[-1], device=scores.device)
        is_top = best_guess(scores)[..., None] == classes
        return scores - pi[..., None] * is_top, pi
