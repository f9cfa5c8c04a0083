"""Chow's threshold or a learned rejector, whichever held-out rows speak for."""

import torch
from torch import Tensor

from abstain.losses.baselines import Chow
from abstain.losses.margins import log_odds, logistic, top_gap, widen
from abstain.losses.minimise import minimise
from abstain.losses.risks import Risk, mean_risk

_CHOW = (1.0, 0.0, 0.0, 0.0, 0.0)
_PARTS, _PULL, _FEWEST = 5, 5.0, 100


class Auto(Chow):
    """`chow`, but for a rejector that `tune` learns on the scores, if that proves cheaper.

    The rejector is a logistic regression for "the answer is right", on measures of confidence. With
    the weights `_CHOW` it is Chow's rule. To replace that, its cross-validated L0-1-c must be lower
    by more than two standard errors.
    """

    weights: Tensor

    def __init__(self, cost: float) -> None:
        super().__init__(cost)
        self.register_buffer("weights", torch.tensor(_CHOW))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self._accept(self._confidences(scores), self.weights)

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
        measures, guess = self._confidences(scores), scores.argmax(1)
        chow = measures.new_tensor(_CHOW)
        self.weights.copy_(chow)
        if len(target) < _FEWEST:
            return

        def learn(rows: Tensor) -> Tensor:
            return _regress(measures[rows], guess[rows], target[rows], risk)

        def cost(rows: Tensor, weights: Tensor) -> Tensor:
            answers = self._accept(measures[rows], weights) > 0
            return risk(lambda y: torch.where(answers, guess[rows] != y, self.cost), target[rows])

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

    def loss(weights: Tensor) -> Tensor:
        odds = measures @ weights
        fit = risk(lambda labels: logistic(torch.where(guess == labels, odds, -odds)), target)
        return fit + _PULL * (weights - chow).square().sum() / len(guess)

    return minimise(loss, chow)
