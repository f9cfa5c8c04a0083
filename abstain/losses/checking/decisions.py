"""For each decision, find the least conditional risk Σ η_y·L(g, r, y) among outputs that give it.

The classes are put into three groups: the likeliest, the second likeliest, and all others. Classes
in a group share one probability and one score. So a search has four unknowns, three scores and the
rejector, for any number of classes. With up to three classes, the grouping restricts nothing.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from abstain.losses.checking.evolution import evolve
from abstain.losses.probing import learning_parts
from abstain.losses.rule import best_guess, decide
from abstain.losses.surrogate import Surrogate

ABSTAIN, LIKELIEST, OTHER = DECISIONS = range(3)
_UNKNOWNS = ("predictor", "predictor", "predictor", "rejector")
_TIE = 1e-10  # risks tie if they differ by less than this share of their range over the posteriors


@dataclass(frozen=True)
class Minimisers:
    """The minimisers [P, 3, ...] for P posteriors `eta` [P, K] and each of `DECISIONS`.

    `risk` is infinite where the search found no outputs that give the decision.
    """

    eta: Tensor
    risk: Tensor
    scores: Tensor
    rejector: Tensor

    def excess_risk(self) -> Tensor:
        """Return each risk minus the lowest risk at its posterior, and exactly 0 in a tie."""
        least = self.risk.amin(1, keepdim=True)
        excess = self.risk - least
        return excess.where(excess > _TIE * (least.max() - least.min()), 0)

    def excess_loss(self, cost: float) -> Tensor:
        """Return the L0-1-c of each decision minus that of Chow's rule."""
        loss = 1 - self.eta.gather(1, best_guess(self.scores))
        loss[:, ABSTAIN] = cost
        return loss - (1 - self.eta.amax(1, keepdim=True)).clamp(max=cost)


def posteriors(errors: Tensor, skews: Tensor, classes: int) -> Tensor:
    """Return posteriors [P, K] in descending order, whose top probabilities are 1 − `errors`.

    `skews` says how the other classes share the rest. At 0 they are equally likely. At 1 the second
    class gets as much as it can without passing the top class.
    """
    second = torch.lerp(errors / (classes - 1), torch.minimum(errors, 1 - errors), skews)
    others = ((errors - second) / max(1, classes - 2))[:, None].expand(-1, classes - 2)
    return torch.column_stack([1 - errors, second, others])


def search(method: Surrogate, sorted_eta: Tensor, rounds: int = 4) -> Minimisers:
    """Find the minimisers at the posteriors `sorted_eta` [P, K], one training stage at a time.

    The classes of each posterior are shuffled first.
    """
    count, classes = sorted_eta.shape
    ranks = torch.rand(count, classes).argsort(1)
    eta = sorted_eta.gather(1, ranks)
    stages = method.stages()
    cases = _Cases(eta, ranks)
    fixed_values = eta.new_zeros(len(cases.decision), 1, len(_UNKNOWNS))
    trains = learning_parts(method, classes)
    for number, (stage, parts) in enumerate(zip(stages, trains, strict=True), start=1):
        rule = method if number == len(stages) else None
        if rule is None and set(parts) <= set(trains[-1]):
            continue  # a warm-up stage does not change the minimiser
        free = torch.tensor([part in parts for part in _UNKNOWNS])
        value_of = partial(cases.risk, stage.loss, rule, free, fixed_values)
        with torch.no_grad():
            risk, points = evolve(value_of, (len(fixed_values), len(free)), rounds)
        fixed_values = points[:, None].where(free, fixed_values)
    scores, rejector = cases.outputs(fixed_values)
    shape = count, len(DECISIONS)
    return Minimisers(eta, risk.view(shape), scores.view(*shape, classes), rejector.view(shape))


class _Cases:
    """All pairs of a posterior and a decision. One class of each group serves as its label."""

    def __init__(self, eta: Tensor, ranks: Tensor) -> None:
        self.decision = torch.tensor(DECISIONS).repeat(len(eta))[:, None]
        eta = eta.repeat_interleave(len(DECISIONS), 0)
        ranks = ranks.repeat_interleave(len(DECISIONS), 0)
        self.groups = ranks.clamp(max=2)
        self.labels = ranks.argsort(1)[:, :3]
        self.shares = eta.new_zeros(self.labels.shape).scatter_add(1, self.groups, eta)

    def outputs(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Turn N points for each of C cases into scores [C·N, K] and a rejector [C·N]."""
        scores = points.gather(2, self.groups[:, None].expand(-1, points.shape[1], -1))
        return scores.flatten(0, 1), points[..., -1].flatten()

    def risk(
        self,
        loss: Surrogate,
        rule: Surrogate | None,
        free: Tensor,
        fixed_values: Tensor,
        points: Tensor,
    ) -> Tensor:
        """Return the conditional risks [C, N] of N points for each of C cases.

        Unknowns that are not `free` take their `fixed_values`. The risk is infinite where `rule`
        makes a decision other than the case's.
        """
        shape = points.shape[:2]
        scores, rejector = self.outputs(points.where(free, fixed_values))
        risk = points.new_zeros(shape)
        for label, share in zip(self.labels.T, self.shares.T, strict=True):
            losses = loss(scores, rejector, label.repeat_interleave(shape[1]))
            risk += share[:, None] * losses.view(shape)
        allowed = risk.isfinite()
        if rule is not None:
            guess, abstain = decide(scores, rule.acceptance(scores, rejector))
            answer = torch.where(guess.view(shape) == self.labels[:, :1], LIKELIEST, OTHER)
            decision = torch.where(abstain.view(shape), ABSTAIN, answer)
            allowed &= decision == self.decision
        return risk.where(allowed, torch.inf)
