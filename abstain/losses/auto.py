"""Chow's threshold or a learned rejector, whichever held-out rows speak for."""

import torch
from torch import Tensor

from abstain.losses.baselines import Chow
from abstain.losses.confidence import log_odds, top_gap
from abstain.losses.margins import logistic
from abstain.losses.numerics import minimise, widen
from abstain.losses.outcomes import UnitCosts
from abstain.losses.risks import Risk, mean_risk, with_true_gradient
from abstain.losses.rule import abstains, best_guess

_CHOW = (1.0, 0.0, 0.0, 0.0, 0.0)  # the weights at which the rejector is Chow's rule
_PARTS, _PULL, _FEWEST = 5, 5.0, 100


class Auto(Chow):
    """`Chow`, or a rejector that `tune` learns on the scores if that proves cheaper.

    The rejector is a logistic regression for "the answer is right", on measures of confidence. To
    replace Chow's rule, its cross-validated L0-1-c must be lower by over two standard errors.

    Args:
        cost: the price of an abstention, above 0 and below 1.

    Example:
        >>> scores = torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log()
        >>> Auto(cost=0.2).acceptance(scores, torch.zeros(2)) > 0
        tensor([ True, False])
    """

    weights: Tensor

    def __init__(self, cost: float) -> None:
        super().__init__(cost)
        self.register_buffer("weights", torch.tensor(_CHOW))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self._accept(self._confidences(scores), self.weights)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Give the top class the chance that the rejector sees, as far as it stays the top."""
        plain, measures = super().log_probabilities(scores), self._confidences(scores)
        change = (measures * self.weights).sum(-1) - measures[..., 0]
        change = torch.maximum(change.to(plain.dtype), -0.99 * top_gap(plain))
        is_top = best_guess(plain)[..., None] == torch.arange(plain.shape[-1], device=plain.device)
        return (plain + change[..., None] * is_top).log_softmax(-1)

    def choices(self) -> list[str]:
        learned = self.weights.tolist() != list(_CHOW)
        return [
            "A learned rejector decides, as it was cheaper than a threshold on held-out rows."
            if learned
            else "Chow's threshold decides: on held-out rows, a learned rejector was no cheaper."
        ]

    @torch.no_grad()
    def tune(
        self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk = mean_risk
    ) -> None:
        super().tune(scores, rejector, target, risk)
        measures, guess = self._confidences(scores), best_guess(scores)
        chow = measures.new_tensor(_CHOW)
        self.weights.copy_(chow)
        if len(target) < _FEWEST:
            return

        def learn(rows: Tensor) -> Tensor:
            return _regress(measures[rows], guess[rows], target[rows], risk)

        def cost(rows: Tensor, weights: Tensor) -> Tensor:
            abstain, costs = abstains(self._accept(measures[rows], weights)), UnitCosts(self.cost)
            return risk(lambda y: costs.price(~abstain & (guess[rows] != y), abstain), target[rows])

        part = torch.arange(len(target), device=target.device) % _PARTS
        gains = torch.stack(
            [cost(part == n, chow) - cost(part == n, learn(part != n)) for n in range(_PARTS)]
        )
        if gains.mean() > 2 * gains.std() / _PARTS**0.5:
            self.weights.copy_(learn(part >= 0))

    def _confidences(self, scores: Tensor) -> Tensor:
        scaled = widen(scores) / self.temperature
        odds, p = log_odds(scaled), scaled.softmax(-1)
        entropy = -(p * scaled.log_softmax(-1)).sum(-1)
        others = [top_gap(scaled).clamp(max=10), entropy, p.amax(-1), torch.ones_like(entropy)]
        return torch.stack([odds, *(each.to(odds.dtype) for each in others)], -1)

    def _accept(self, measures: Tensor, weights: Tensor) -> Tensor:
        return (measures * weights).sum(-1) + torch.logit(widen(self.cost))


@torch.inference_mode(False)
def _regress(measures: Tensor, guess: Tensor, target: Tensor, risk: Risk) -> Tensor:
    measures = measures.clone()  # what Lightning's validation has made cannot be differentiated
    chow = measures.new_tensor(_CHOW)
    risk = with_true_gradient(risk)

    def loss(weights: Tensor) -> Tensor:
        odds = measures @ weights
        fit = risk(lambda labels: logistic(torch.where(guess == labels, odds, -odds)), target)
        return fit + _PULL * (weights - chow).square().sum() / len(guess)

    return minimise(loss, chow)
