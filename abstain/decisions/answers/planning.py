"""Fitting a chain to labelled replies, and choosing its models and their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations
from typing import Any, NamedTuple, Self

import numpy as np

from abstain.decisions.answers.chain import NO_MODEL, Belief, Chain, Lookahead, Members, subsets
from abstain.decisions.answers.pool import Pool
from abstain.decisions.answers.replies import RankScale, Replies
from abstain.decisions.costs import Costs

_PAIRS_EXTENDED = 15  # the best pairs get a third model. With six candidates, those are all pairs.
_MOST_ROWS_TO_CHOOSE_ON = 4000
_PENALTY_ROWS = 10  # each further model must save the cost of so many of the labelled rows


@dataclass(frozen=True)
class GradedReplies:
    """The replies of M models to N cases, with their grades.

    Args:
        right: [N, M], whether each model's answer is right.
        weights: how many cases each row stands for, with a mean of about 1.
        exclusive: as in a `Pool`.
    """

    replies: Sequence[Replies]
    right: np.ndarray
    weights: np.ndarray
    exclusive: bool

    def select(self, rows: Any) -> Self:
        replies = [reply.select(rows) for reply in self.replies]
        return type(self)(replies, self.right[rows], self.weights[rows], self.exclusive)

    def of_models(self, models: Sequence[int]) -> Self:
        replies = [self.replies[model] for model in models]
        return type(self)(replies, self.right[:, list(models)], self.weights, self.exclusive)

    def is_right(self, model: np.ndarray) -> np.ndarray:
        """Return whether the answer of each row's `model` is right. That of `NO_MODEL` is not."""
        return self.right[np.arange(len(model)), model] & (model != NO_MODEL)


class _Plan(NamedTuple):
    """The lookaheads of some models in a certain order, and the expected cost of a case."""

    lookaheads: list[Lookahead]
    cost: float


class _Planner:
    """Plans chains out of the same candidates, and fits the pool of any subset only once."""

    def __init__(self, graded: GradedReplies, costs: Costs, earlier: Chain | None = None) -> None:
        self.graded = graded
        self.costs = costs
        self.earlier = earlier
        self.scales = earlier.scales if earlier else [RankScale.fit(x) for x in graded.replies]
        pairs = zip(self.scales, graded.replies, strict=True)
        self.terms = [scale.terms(reply.signals) for scale, reply in pairs]
        self.pool = cache(self._fit_pool)
        self.belief = cache(self._belief)

    def plan(self, order: Sequence[int]) -> _Plan:
        """Work backwards from the last model. All costs are expected ones, and need no labels."""
        replies = self.graded.replies
        weights = self.graded.weights
        lookaheads: list[Lookahead] = []
        later_cost = replies[order[-1]].price + self._stopping_cost(self._after(order))
        for length in range(len(order) - 1, 0, -1):
            reply = replies[order[length - 1]]
            belief = self._after(order[:length])
            stopping_cost = self._stopping_cost(belief)
            lookahead = Lookahead.fit(belief, stopping_cost - later_cost, weights * reply.answered)
            asks_next = lookahead.asks_next(belief, reply.answered)
            later_cost = reply.price + np.where(asks_next, later_cost, stopping_cost)
            lookaheads.insert(0, lookahead)
        return _Plan(lookaheads, float(np.average(later_cost, weights=weights)))

    def _after(self, models: Sequence[int]) -> Belief:
        return self.belief(tuple(sorted(models)))

    def _stopping_cost(self, belief: Belief) -> np.ndarray:
        answering = np.minimum(self.costs.per_mistake * (1 - belief.chance), self.costs.per_review)
        return np.where(belief.model == NO_MODEL, self.costs.per_review, answering)

    def _belief(self, members: Members) -> Belief:
        return Belief.of(members, self.graded.replies, self.terms, self.pool)

    def _fit_pool(self, members: Members) -> Pool:
        graded = self.graded.of_models(members)
        rows = np.all([reply.answered for reply in graded.replies], axis=0)
        return Pool.fit(
            [self.terms[model][rows] for model in members],
            np.stack([reply.key[rows] for reply in graded.replies], axis=1),
            graded.right[rows],
            graded.weights[rows],
            graded.exclusive,
            self.earlier.pools[members] if self.earlier else None,
        )


def fit_chain(graded: GradedReplies, costs: Costs, earlier: Chain | None = None) -> Chain:
    """Fit the chain that asks these models in their order. It starts from an `earlier` one."""
    planner = _Planner(graded, costs, earlier)
    models = len(graded.replies)
    pools = {members: planner.pool(members) for members in subsets(models)}
    return Chain(planner.scales, pools, planner.plan(range(models)).lookaheads)


def choose_order(graded: GradedReplies, costs: Costs) -> tuple[int, ...]:
    """Return up to three of the models, in the order that has the least expected cost.

    The expected cost of the best of many chains is too low, because the same labels fit the chains
    and choose among them. As in Akaike's criterion, that bias grows with each model and falls in
    inverse proportion to the number of labels. So each model is charged a penalty of that form.
    """
    models = range(len(graded.replies))
    if len(models) == 1:
        return (0,)
    rows = np.random.default_rng(0).permutation(len(graded.right))[:_MOST_ROWS_TO_CHOOSE_ON]
    planner = _Planner(graded.select(rows), costs)
    penalty = _PENALTY_ROWS / graded.weights[rows].sum()

    @cache
    def cost_of(order: tuple[int, ...]) -> float:
        return planner.plan(order).cost * (1 + penalty * len(order))

    def best_order(members: Members) -> tuple[int, ...]:
        return min(permutations(members), key=cost_of)

    pairs = sorted(map(best_order, combinations(models, 2)), key=cost_of)
    triples = {
        tuple(sorted((*pair, third)))
        for pair in pairs[:_PAIRS_EXTENDED]
        for third in models
        if third not in pair
    }
    singles = [(model,) for model in models]
    return min([*singles, *pairs, *map(best_order, sorted(triples))], key=cost_of)
