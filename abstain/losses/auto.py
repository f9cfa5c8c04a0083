"""A method that uses validation data to choose between Chow's rule and a learned rejector."""

import torch
from torch import Tensor

from abstain.losses.baselines import Chow
from abstain.losses.confidence import log_odds, top_gap
from abstain.losses.margins import logistic
from abstain.losses.numerics import minimise, widen
from abstain.losses.outcomes import UnitCosts
from abstain.losses.risks import Risk, mean_risk, with_true_gradient
from abstain.losses.rule import abstains, best_guess

_CHOW_WEIGHTS = (1.0, 0.0, 0.0, 0.0, 0.0)  # the weights at which the rejector is Chow's rule
_FOLDS = 5
_PENALTY = 5.0  # the strength of the L2 penalty on the distance from Chow's weights
_MIN_ROWS = 100  # with fewer validation rows, Chow's rule is kept


class Auto(Chow):
    """Cross-entropy with Chow's rule, or with a learned rejector if that is clearly cheaper.

    The rejector is a logistic regression for "the answer is right", fitted on validation data. It
    reads the log-odds, the gap between the top two scores, the entropy and the top probability. To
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
        self.register_buffer("weights", torch.tensor(_CHOW_WEIGHTS))

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self._accept(self._confidences(scores), self.weights)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Return log-probabilities in which the top class has the rejector's estimated probability.

        The adjustment is limited so that the top class stays on top.
        """
        log_p = super().log_probabilities(scores)
        measures = self._confidences(scores)
        change = (measures * self.weights).sum(-1) - measures[..., 0]
        change = torch.maximum(change.to(log_p.dtype), -0.99 * top_gap(log_p))
        is_top = best_guess(log_p)[..., None] == torch.arange(log_p.shape[-1], device=log_p.device)
        return (log_p + change[..., None] * is_top).log_softmax(-1)

    def choices(self) -> list[str]:
        learned = self.weights.tolist() != list(_CHOW_WEIGHTS)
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
        measures = self._confidences(scores)
        guess = best_guess(scores)
        chow = measures.new_tensor(_CHOW_WEIGHTS)
        self.weights.copy_(chow)
        if len(target) < _MIN_ROWS:
            return

        def learn(rows: Tensor) -> Tensor:
            return _regress(measures[rows], guess[rows], target[rows], risk)

        def cost(rows: Tensor, weights: Tensor) -> Tensor:
            abstain = abstains(self._accept(measures[rows], weights))
            costs = UnitCosts(self.cost)
            return risk(lambda y: costs.price(~abstain & (guess[rows] != y), abstain), target[rows])

        fold = torch.arange(len(target), device=target.device) % _FOLDS
        gains = torch.stack(
            [cost(fold == n, chow) - cost(fold == n, learn(fold != n)) for n in range(_FOLDS)]
        )
        if gains.mean() > 2 * gains.std() / _FOLDS**0.5:
            self.weights.copy_(learn(fold >= 0))  # refit on all rows

    def _confidences(self, scores: Tensor) -> Tensor:
        """Return the rejector's inputs [..., 5]: log-odds, top gap, entropy, max p and a bias."""
        scaled = widen(scores) / self.temperature
        odds = log_odds(scaled)
        p = scaled.softmax(-1)
        entropy = -(p * scaled.log_softmax(-1)).sum(-1)
        others = [top_gap(scaled).clamp(max=10), entropy, p.amax(-1), torch.ones_like(entropy)]
        return torch.stack([odds, *(measure.to(odds.dtype) for measure in others)], -1)

    def _accept(self, measures: Tensor, weights: Tensor) -> Tensor:
        return (measures * weights).sum(-1) + torch.logit(widen(self.cost))


@torch.inference_mode(False)
def _regress(measures: Tensor, guess: Tensor, target: Tensor, risk: Risk) -> Tensor:
    """Fit a logistic regression for "the guess is right", regularised towards Chow's weights."""
    measures = measures.clone()  # Lightning validates in inference mode, and autograd needs a copy
    chow = measures.new_tensor(_CHOW_WEIGHTS)
    risk = with_true_gradient(risk)

    def loss(weights: Tensor) -> Tensor:
        odds = measures @ weights
        log_loss = risk(lambda labels: logistic(torch.where(guess == labels, odds, -odds)), target)
        return log_loss + _PENALTY * (weights - chow).square().sum() / len(guess)

    return minimise(loss, chow)
