"""The method of the `scorecard` recipe: several ways to train a linear model's rejector."""

import torch
from torch import Tensor

from abstain.losses.confidence import log_odds
from abstain.losses.crammer_singer import AdditiveCS, MultiplicativeCS
from abstain.losses.margins import logistic
from abstain.losses.numerics import minimise, widen
from abstain.losses.rule import abstains, best_guess
from abstain.losses.surrogate import Surrogate
from abstain.runtime.errors import InputError, require, unknown_name

THRESHOLD = "threshold"
AFTERWARDS = "afterwards"
_DESCRIPTIONS = {
    THRESHOLD: "logistic regression with a threshold",
    AFTERWARDS: "logistic regression with a rejector trained afterwards",
    "mcs": "a linear model trained with its rejector under MCS",
    "acs": "a linear model trained with its rejector under ACS",
}
CANDIDATES = tuple(_DESCRIPTIONS)
_JOINT = {"mcs": MultiplicativeCS, "acs": AdditiveCS}
_PENALTY = 1.0  # the strength of the L2 penalty on the rule's distance from its first weights
_THRESHOLDS = sorted((step / 20 for step in range(-40, 41)), key=abs)  # in log-odds, from Chow's


class Scorecard(Surrogate):
    """The method of the `scorecard` recipe, which picks the best way to abstain for a linear model.

    An ensemble trains a network for each fold and each candidate that has a rejector. On the
    out-of-fold rows, each candidate's rule is then fitted as a logistic regression for "the answer
    is right", from the log-odds of the best guess and the rejector's output. The candidate with the
    lowest cost wins. A rejector can overfit a small table, so it must beat `threshold` by more than
    one paired standard error. From then on, this method acts as the candidate that is `chosen`.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        candidates: the candidates to choose from. `threshold` is logistic regression that answers
            if its top probability is high enough. `afterwards` is the same regression, with a
            rejector that learns to correct the log-odds that the answer is right. `mcs` and `acs`
            start from the regression, and train it with the rejector under that loss. The default
            is all four, or the first two at a cost of 0.5 or more.
    """

    chosen: Tensor  # one-hot, over `CANDIDATES`
    rule: Tensor  # the weights of the log-odds, the rejector and a constant
    held_out_costs: Tensor  # each candidate's out-of-fold L0-1-c, or NaN if it was not tried

    def __init__(self, cost: float, candidates: list[str] | None = None) -> None:
        super().__init__(cost)
        if candidates is None:
            candidates = [name for name in CANDIDATES if cost < 0.5 or name not in _JOINT]
        require(bool(candidates), "method.candidates", "a list of one or more", candidates)
        for name in candidates:
            if name not in CANDIDATES:
                raise unknown_name("candidate", name, CANDIDATES)
            if name in _JOINT and cost >= 0.5:
                raise InputError(f"{name} needs a cost below 0.5. Take it out of the candidates.")
        self.candidates = [name for name in CANDIDATES if name in candidates]
        self.joint = torch.nn.ModuleDict(
            {name: _JOINT[name](cost) for name in self.candidates if name in _JOINT}
        )
        self.register_buffer("chosen", torch.zeros(len(CANDIDATES)))
        self.register_buffer("rule", torch.zeros(3))
        self.register_buffer("held_out_costs", torch.full((len(CANDIDATES),), torch.nan))
        self.choose(self.variants[0])

    @property
    def variants(self) -> list[str]:
        """The candidates that have networks. A threshold needs its own only if it is alone."""
        return [name for name in self.candidates if name != THRESHOLD] or [THRESHOLD]

    def choose(self, candidate: str) -> None:
        """Act as this candidate, with the rule that its loss implies."""
        self.chosen.copy_(torch.tensor([name == candidate for name in CANDIDATES]))
        chow = [1.0, float(candidate == AFTERWARDS), float(torch.logit(self.cost))]
        self.rule.copy_(torch.tensor([0.0, 1.0, 0.0] if candidate in _JOINT else chow))

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        # A rejector that is trained afterwards corrects the log-odds that the answer is right.
        odds = log_odds(scores.detach()).to(rejector.dtype) + rejector
        is_right = best_guess(scores) == target
        loss = self._share(AFTERWARDS) * logistic(torch.where(is_right, odds, -odds))
        for name, method in self.joint.items():
            loss = loss + self._share(name) * method(scores, rejector, target)
        return loss

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return (_measures(scores, rejector) * self.rule).sum(-1)

    def fit_rule(self, scores: Tensor, rejector: Tensor, target: Tensor) -> None:
        """Fit the rule to held-out rows.

        It is a logistic regression for "the answer is right", under Chow's threshold. Another
        threshold takes that one's place only if it is clearly cheaper.
        """
        measures = _measures(scores, rejector)
        signs = torch.where(best_guess(scores) == target, 1, -1)
        shift = measures.new_tensor([0.0, 0.0, float(torch.logit(self.cost))])
        start = self.rule - shift

        def loss(weights: Tensor) -> Tensor:
            penalty = _PENALTY * (weights - start).square().sum() / len(target)
            return logistic(signs * (measures @ weights)).mean() + penalty

        self.rule.copy_(minimise(loss, start) + shift)
        acceptance = self.acceptance(scores, rejector)
        paid = [self._paid(scores, acceptance - threshold, target) for threshold in _THRESHOLDS]
        cheapest = min(range(len(paid)), key=lambda number: float(paid[number].mean()))
        if is_clearly_cheaper(paid[cheapest], paid[0]):
            self.rule[-1] -= _THRESHOLDS[cheapest]

    def row_costs(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        """Return each row's L0-1-c under the rule."""
        return self._paid(scores, self.acceptance(scores, rejector), target)

    def choices(self) -> list[str]:
        chosen = _DESCRIPTIONS[CANDIDATES[int(self.chosen.argmax())]]
        costs = dict(zip(CANDIDATES, self.held_out_costs.tolist(), strict=True))
        tried = ", ".join(f"{name} {costs[name]:.2%}" for name in self.candidates)
        return [f"The scorecard is {chosen}. L0-1-c on held-out rows: {tried}."]

    def _paid(self, scores: Tensor, acceptance: Tensor, target: Tensor) -> Tensor:
        is_wrong = best_guess(scores) != target
        return torch.where(abstains(acceptance), self.cost, is_wrong.float())

    def _share(self, candidate: str) -> Tensor:
        return self.chosen[CANDIDATES.index(candidate)]


def is_clearly_cheaper(paid: Tensor, paid_by_default: Tensor) -> bool:
    """Return whether the rows cost less than by default, by over one paired standard error."""
    gains = paid_by_default - paid
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def _measures(scores: Tensor, rejector: Tensor) -> Tensor:
    """Return the rule's inputs [..., 3]: the log-odds of the best guess, the rejector, and 1."""
    odds = log_odds(widen(scores))
    return torch.stack([odds, rejector.to(odds.dtype), torch.ones_like(odds)], -1)
