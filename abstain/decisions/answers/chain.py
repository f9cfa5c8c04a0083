"""A chain of models: after each reply it answers, asks the next model, or asks a person."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from abstain.decisions.answers.pool import Pool
from abstain.decisions.answers.replies import RankScale, Replies, linear_terms

NO_MODEL = -1
LEAST_CHANCE = 1e-12  # of a right answer, and of a wrong one
_ROWS_PER_KNOT = 40
_FEWEST_KNOTS = 3
_MOST_KNOTS = 12
_KNOT_RIDGE = 1e-6
_SIGNAL_RIDGE = 30.0

Members = tuple[int, ...]  # some models, by their rising numbers


@dataclass(frozen=True)
class Belief:
    """The best answer to each case, given the replies of some models.

    Args:
        model: the model that gave it, or `NO_MODEL` if none of them has answered.
        chance: the chance that it is right.
        ranks: [N, S], the ranks of those models' signals.
    """

    model: np.ndarray
    chance: np.ndarray
    ranks: np.ndarray

    @classmethod
    def of(
        cls,
        members: Members,
        replies: Sequence[Replies],
        terms: Sequence[np.ndarray],
        pool_of: Callable[[Members], Pool],
    ) -> Self:
        """Judge each case by the pool of those `members` that have answered it."""
        patterns = sum(replies[x].answered.astype(np.int64) << bit for bit, x in enumerate(members))
        model = np.full(len(replies[0]), NO_MODEL)
        chance = np.zeros(len(model))
        for pattern in np.flatnonzero(np.bincount(patterns)[1:]) + 1:
            rows = patterns == pattern
            present = tuple(x for bit, x in enumerate(members) if pattern >> bit & 1)
            keys = np.stack([replies[x].key[rows] for x in present], axis=1)
            chances = pool_of(present).chances([terms[x][rows] for x in present], keys)
            model[rows] = np.array(present)[chances.argmax(1)]
            chance[rows] = chances.max(1)
        ranks = [linear_terms(terms[x]) * replies[x].answered[:, None] for x in members]
        return cls(model, chance.clip(LEAST_CHANCE, 1 - LEAST_CHANCE), np.concatenate(ranks, 1))


@dataclass(frozen=True)
class Lookahead:
    """Estimates what asking the next model saves, net of its price and of all later costs.

    The estimate is piecewise linear in the present chance of a right answer. The signals adjust it,
    most where that chance is near a half.
    """

    knots: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, belief: Belief, savings: np.ndarray, row_weights: np.ndarray) -> Self:
        """Regress the savings on the belief, over the rows that have a positive weight."""
        chances = belief.chance[row_weights > 0]
        count = int(np.clip(row_weights.sum() // _ROWS_PER_KNOT, _FEWEST_KNOTS, _MOST_KNOTS))
        knots = np.unique(chances) if len(chances) else np.zeros(1)
        if len(knots) > count:
            knots = np.unique(np.quantile(chances, np.linspace(0, 1, count)))
        features = _lookahead_features(belief, knots)
        ridge = np.where(np.arange(features.shape[1]) < len(knots), _KNOT_RIDGE, _SIGNAL_RIDGE)
        weighted = features.T * row_weights
        return cls(knots, np.linalg.solve(weighted @ features + np.diag(ridge), weighted @ savings))

    def savings(self, belief: Belief) -> np.ndarray:
        count = len(self.knots)
        by_chance = np.interp(belief.chance, self.knots, self.weights[:count])
        return by_chance + _scaled_ranks(belief) @ self.weights[count:]

    def asks_next(self, belief: Belief, answered: np.ndarray) -> np.ndarray:
        """Return where to go on: where that pays, or the latest model has not `answered`."""
        return (self.savings(belief) > 0) | ~answered


def _scaled_ranks(belief: Belief) -> np.ndarray:
    return belief.ranks * (4 * belief.chance * (1 - belief.chance))[:, None]


def _lookahead_features(belief: Belief, knots: np.ndarray) -> np.ndarray:
    place = np.interp(belief.chance, knots, np.arange(len(knots)))
    hats = (1 - abs(place[:, None] - np.arange(len(knots)))).clip(min=0)
    return np.concatenate([hats, _scaled_ranks(belief)], axis=1)


@dataclass(frozen=True)
class Route:
    """How far each case has gone along a chain.

    Args:
        depth: the number of models that it has used.
        waiting: whether it needs the next model, which has not been asked yet.
        model, chance: as in the `Belief` with which it ends.
        paid: the sum of the prices of the models used.
    """

    depth: np.ndarray
    waiting: np.ndarray
    model: np.ndarray
    chance: np.ndarray
    paid: np.ndarray


@dataclass(frozen=True)
class Chain:
    """The fitted parts of a chain, whose models are numbered in the order in which it asks them.

    It decides only whom to ask. Whether the answer with which a case ends is passed on or goes to a
    person is for a `Policy`, so a certificate's threshold never changes a route.

    Args:
        pools: one for each subset of the models, since any of them may fail to answer.
        lookaheads: one after each model but the last.
    """

    scales: Sequence[RankScale]
    pools: Mapping[Members, Pool]
    lookaheads: Sequence[Lookahead]

    def route(self, replies: Sequence[Replies]) -> Route:
        """Follow each case. Replies beyond the point at which it stops have no effect."""
        rows = len(replies[0])
        route = Route(
            depth=np.zeros(rows, np.int64),
            waiting=np.zeros(rows, bool),
            model=np.full(rows, NO_MODEL),
            chance=np.full(rows, LEAST_CHANCE),
            paid=np.zeros(rows),
        )
        going_on = np.ones(rows, bool)
        terms = []
        for stage, reply in enumerate(replies):
            route.waiting[going_on & ~reply.asked] = True
            going_on &= reply.asked
            if not going_on.any():
                break
            terms.append(self.scales[stage].terms(reply.signals))
            belief = Belief.of(tuple(range(stage + 1)), replies, terms, self.pools.__getitem__)
            route.depth[going_on] += 1
            route.paid[going_on] += reply.price[going_on]
            route.model[going_on] = belief.model[going_on]
            route.chance[going_on] = belief.chance[going_on]
            if stage < len(self.lookaheads):
                going_on &= self.lookaheads[stage].asks_next(belief, reply.answered)
        return route

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for members, pool in self.pools.items():
            arrays[_pool_key(members)] = pool.weights
            for model, direction in zip(members, pool.directions, strict=True):
                arrays[_direction_key(members, model)] = direction
        for stage, scale in enumerate(self.scales):
            arrays |= {f"scale.{stage}.{number}": x for number, x in enumerate(scale.knots)}
        for stage, lookahead in enumerate(self.lookaheads):
            arrays |= {f"lookahead.{stage}.{name}": x for name, x in vars(lookahead).items()}
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], signal_counts: Sequence[int], exclusive: bool
    ) -> Self:
        """Read what `to_arrays` has given, for models with so many signals each."""
        scales = [
            RankScale([arrays[f"scale.{stage}.{number}"] for number in range(count)])
            for stage, count in enumerate(signal_counts)
        ]
        pools = {}
        for members in subsets(len(scales)):
            directions = [arrays[_direction_key(members, model)] for model in members]
            pools[members] = Pool(arrays[_pool_key(members)], directions, exclusive)
        lookaheads = [
            Lookahead(arrays[f"lookahead.{stage}.knots"], arrays[f"lookahead.{stage}.weights"])
            for stage in range(len(scales) - 1)
        ]
        return cls(scales, pools, lookaheads)


def subsets(models: int) -> list[Members]:
    return [x for size in range(1, models + 1) for x in combinations(range(models), size)]


def _pool_key(members: Members) -> str:
    return "pool." + "+".join(map(str, members))


def _direction_key(members: Members, model: int) -> str:
    return f"{_pool_key(members)}.direction.{model}"
