"""What `fit` measures for the report: the worth of each signal, and of each stage of a chain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abstain.config.answers import ModelColumns
from abstain.decisions.answers.chain import NO_MODEL, Route
from abstain.decisions.answers.planning import GradedReplies, fit_chain
from abstain.decisions.costs import Costs
from abstain.decisions.measures import auroc_of_rows
from abstain.decisions.outcomes import Outcomes, RiskCoverage
from abstain.tables.replies import signal_names
from abstain.tables.splits import Pair

Entry = dict[str, Any]


def rank_signals(
    model: ModelColumns, graded: GradedReplies, pairs: Sequence[Pair], costs: Costs
) -> list[Entry]:
    """Rank one model's signals on its held-out answers, after an entry for all of them together.

    `aurc_without` is the AURC of all the other signals together.
    """
    (reply,) = graded.replies
    rows = held_out_rows(pairs)
    answered = reply.answered[rows]
    right = graded.right[rows, 0][answered]
    weights = graded.weights[rows][answered]
    names = signal_names(model)
    if not names or len(np.unique(right)) < 2:
        return []

    def measures(confidence: np.ndarray) -> Entry:
        aurc = RiskCoverage.of_rows(confidence[answered], ~right, weights).aurc()
        return {"aurc": aurc, "auroc": auroc_of_rows(confidence[answered], right, weights)}

    def of_signals(signals: np.ndarray) -> Entry:
        reduced = replace(graded, replies=[replace(reply, signals=signals)])
        return measures(held_out_route(reduced, pairs, costs).chance)

    entries = []
    for number, name in enumerate(names):
        values = reply.signals[:, number]
        known = pairs[0][0] & reply.answered & ~np.isnan(values)
        rises = auroc_of_rows(values[known], graded.right[known, 0], graded.weights[known]) >= 0.5
        oriented = np.nan_to_num(values if rises else -values, nan=-np.inf)
        entry = {"signal": name, "better": "higher" if rises else "lower"}
        entry |= measures(oriented[rows])
        entries.append(
            entry | {"aurc_without": of_signals(np.delete(reply.signals, number, 1))["aurc"]}
        )
    entries.sort(key=lambda entry: entry["aurc"])
    return [{"signal": None, **of_signals(reply.signals)}, *entries]


def describe_stages(
    models: Sequence[ModelColumns], route: Route, outcomes: Outcomes, prices: Sequence[np.ndarray]
) -> list[Entry]:
    """Return, for each model, shares of all cases, and what it is paid for each of all cases."""

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=outcomes.sample.row_weights))

    reviewed = outcomes.decisions.abstain
    stages = []
    for stage, model in enumerate(models):
        ends = route.depth == stage + 1
        stages.append(
            {
                "model": model.name,
                "asked": mean(route.depth > stage),
                "answered": mean(ends & ~reviewed),
                "wrong": mean(ends & outcomes.mistakes),
                "reviewed": mean(ends & reviewed),
                "paid": mean(np.where(route.depth > stage, prices[stage], 0)),
            }
        )
    return stages


def cost_alone(
    model: ModelColumns, graded: GradedReplies, pairs: Sequence[Pair], costs: Costs
) -> Entry:
    """Return the held-out figures of a chain that has only this model, and the person."""
    route = held_out_route(graded, pairs, costs)
    held_out = graded.select(held_out_rows(pairs))
    is_doubtful = costs.per_mistake * (1 - route.chance) >= costs.per_review
    reviewed = is_doubtful | (route.model == NO_MODEL)
    wrong = ~reviewed & ~held_out.is_right(route.model)
    figures = {
        "cost": costs.price(wrong, reviewed) + route.paid,
        "reviewed": reviewed,
        "wrong": wrong,
    }
    means = {key: float(np.average(x, weights=held_out.weights)) for key, x in figures.items()}
    return {"model": model.name, **means}


def held_out_rows(pairs: Sequence[Pair]) -> np.ndarray:
    """Return the positions of the held-out rows, in the order of `held_out_route`."""
    return np.concatenate([np.flatnonzero(held_out) for _, held_out in pairs])


def held_out_route(graded: GradedReplies, pairs: Sequence[Pair], costs: Costs) -> Route:
    """Route each pair's held-out rows along a chain that is fitted on its other rows."""
    routes = [
        fit_chain(graded.select(fitted), costs).route(graded.select(held_out).replies)
        for fitted, held_out in pairs
    ]
    return Route(
        **{name: np.concatenate([vars(x)[name] for x in routes]) for name in vars(routes[0])}
    )
