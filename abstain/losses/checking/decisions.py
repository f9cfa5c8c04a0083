"""The least conditional risk, Σ η_y·L(g, r, y), with which a method can come to each decision.

The classes fall into three groups: the likeliest, the second, and all others. Those of a group
share one probability and one score, so that a search has four unknowns however many classes there
are. Up to three classes, that is no restriction.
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
_TIE = 1e-10  # as a share of the range of the risk over the posteriors


@dataclass(frozen=True)
class Minimisers:
    """The minimisers [P, 3, ...] for P posteriors `eta` [P, K] and each of `DECISIONS`.

    `risk` is infinite where no outputs were found that come to the decision.
    """

    eta: Tensor
    risk: Tensor
    scores: Tensor
    rejector: Tensor

    def excess_risk(self) -> Tensor:
        """Return each risk less the least at its posterior, and exactly 0 in a tie."""
        least = self.risk.amin(1, keepdim=True)
        excess = self.risk - least
        return excess.where(excess > _TIE * (least.max() - least.min()), 0)

    def excess_loss(self, cost: float) -> Tensor:
        """Return the L0-1-c of each decision, less that of Chow's rule."""
        loss = 1 - self.eta.gather(1, best_guess(self.scores))
        loss[:, ABSTAIN] = cost
        return loss - (1 - self.eta.amax(1, keepdim=True)).clamp(max=cost)


def posteriors(errors: Tensor, leans: Tensor, classes: int) -> Tensor:
    """Return [P, K] in falling order, whose top class is wrong with the chances `errors`.

    At a lean of 0 the other classes are equally likely. At 1 the second has all that it can.
    """
    second = torch.lerp(errors / (classes - 1), torch.minimum(errors, 1 - errors), leans)
    others = ((errors - second) / max(1, classes - 2))[:, None].expand(-1, classes - 2)
    return torch.column_stack([1 - errors, second, others])


def search(method: Surrogate, falling: Tensor, rounds: int = 4) -> Minimisers:
    """Find the minimisers at these posteriors, with classes shuffled, one stage after another."""
    count, classes = falling.shape
    ranks = torch.rand(count, classes).argsort(1)
    eta, stages = falling.gather(1, ranks), method.stages()
    cases = _Cases(eta, ranks)
    held = eta.new_zeros(len(cases.decision), 1, len(_UNKNOWNS))
    trains = learning_parts(method, classes)
    for number, (stage, parts) in enumerate(zip(stages, trains, strict=True), start=1):
        rule = method if number == len(stages) else None
        if rule is None and set(parts) <= set(trains[-1]):
            continue  # a warm-up moves no minimiser
        free = torch.tensor([part in parts for part in _UNKNOWNS])
        value_of = partial(cases.risk, stage.loss, rule, free, held)
        with torch.no_grad():
            risk, points = evolve(value_of, (len(held), len(free)), rounds)
        held = points[:, None].where(free, held)
    scores, rejector = cases.outputs(held)
    shape = count, len(DECISIONS)
    return Minimisers(eta, risk.view(shape), scores.view(*shape, classes), rejector.view(shape))


class _Cases:
    """Each posterior with each decision. One class stands for its group as a label."""

    def __init__(self, eta: Tensor, ranks: Tensor) -> None:
        self.decision = torch.tensor(DECISIONS).repeat(len(eta))[:, None]
        eta, ranks = (each.repeat_interleave(len(DECISIONS), 0) for each in (eta, ranks))
        self.groups, self.labels = ranks.clamp(max=2), ranks.argsort(1)[:, :3]
        self.shares = eta.new_zeros(self.labels.shape).scatter_add(1, self.groups, eta)

    def outputs(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Turn N points for each of C cases into scores [C·N, K] and a rejector [C·N]."""
        scores = points.gather(2, self.groups[:, None].expand(-1, points.shape[1], -1))
        return scores.flatten(0, 1), points[..., -1].flatten()

    def risk(
        self, loss: Surrogate, rule: Surrogate | None, free: Tensor, held: Tensor, points: Tensor
    ) -> Tensor:
        """Return the risks [C, N], infinite where `rule` decides otherwise than the case."""
        shape, (scores, rejector) = points.shape[:2], self.outputs(points.where(free, held))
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
