"""Simpler ways to use several models' answers. Each returns what every row of a table costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.answer_sets import AnswerSet

_GRID = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Candidate:
    """One model on all rows.

    Args:
        answer: NaN where it is not known.
        ranks: of its signals among the labelled rows, standardised, with 0 for a gap.
        confidence: the rank of its best signal, turned so that higher is better.
        if_answered: the cost of passing on its answer, or of a review where it has none.
    """

    answer: pd.Series
    answered: np.ndarray
    right: np.ndarray
    ranks: np.ndarray
    confidence: np.ndarray
    if_answered: np.ndarray
    price: float


Peer = Callable[[Sequence[Candidate], np.ndarray, dict[str, Any]], np.ndarray]


def candidates_of(data: AnswerSet, labelled: np.ndarray, costs: dict[str, Any]) -> list[Candidate]:
    table = data.table
    candidates = []
    for model in data.models.values():
        signals = table[model["signals"]]
        answer = table[model["answer"]] if "answer" in model else pd.Series(np.nan, table.index)
        if "probabilities" in model:
            p_yes = table[model["probabilities"]["yes"]]
            answer = (p_yes > 0.5).map({True: "yes", False: "no"}).where(p_yes.notna())
            signals = signals.assign(p_yes=p_yes, top=(p_yes - 0.5).abs().round(9))
        if "correct" in model:
            answered = signals.notna().any(axis=1).to_numpy()
            right = (table[model["correct"]] == 1).to_numpy()
        else:
            answered = answer.notna().to_numpy()
            right = (answer == table[data.keys["data.target"]]).to_numpy()
        ranks = np.column_stack([_ranks(x.to_numpy(float), labelled) for _, x in signals.items()])
        oriented = [*ranks.T, *-ranks.T]
        areas = [roc_auc_score(right[labelled], x[labelled]) for x in oriented]
        confidence = np.where(answered, oriented[int(np.argmax(areas))], -9)
        if_answered = np.where(answered, costs["mistake"] * ~right, costs["review"])
        candidates.append(
            Candidate(answer, answered, right, ranks, confidence, if_answered, model["price"])
        )
    return candidates


def one_threshold(
    candidates: Sequence[Candidate], labelled: np.ndarray, costs: dict[str, Any]
) -> np.ndarray:
    """The best single model, with a tuned threshold on its best signal."""
    options = []
    for model in candidates:
        levels = np.append(np.unique(model.confidence[labelled]), np.inf)
        passed = model.confidence[labelled] >= levels[:, None]
        totals = passed @ (model.if_answered[labelled] - costs["review"])
        is_passed = model.confidence >= levels[totals.argmin()]
        options.append(model.price + np.where(is_passed, model.if_answered, costs["review"]))
    return min(options, key=lambda paid: paid[labelled].mean())


def two_thresholds(
    candidates: Sequence[Candidate], labelled: np.ndarray, costs: dict[str, Any]
) -> np.ndarray:
    """The best pair: the first answers if it is sure, else the second if it is, else a person."""

    def levels(model: Candidate) -> np.ndarray:
        return np.append(np.quantile(model.confidence[labelled], _GRID), np.inf)[:, None]

    def tuned(first: Candidate, second: Candidate) -> np.ndarray:
        stops = first.confidence >= levels(first)
        is_passed = second.confidence >= levels(second)
        later = second.price + np.where(is_passed, second.if_answered, costs["review"])
        early = stops[:, labelled] @ first.if_answered[labelled]
        totals = early[:, None] + ~stops[:, labelled] @ later[:, labelled].T
        one, other = np.unravel_index(totals.argmin(), totals.shape)
        return first.price + np.where(stops[one], first.if_answered, later[other])

    options = (tuned(*pair) for pair in permutations(candidates, 2))
    return min(options, key=lambda paid: paid[labelled].mean())


def regression_on_one(
    candidates: Sequence[Candidate], labelled: np.ndarray, costs: dict[str, Any]
) -> np.ndarray:
    """The best single model, with logistic regression on the ranks of all its signals."""
    options = []
    for model in candidates:
        is_passed = costs["mistake"] * (1 - _chance(model, model.ranks, labelled)) < costs["review"]
        options.append(model.price + np.where(is_passed, model.if_answered, costs["review"]))
    return min(options, key=lambda paid: paid[labelled].mean())


def regression_on_all(
    candidates: Sequence[Candidate], labelled: np.ndarray, costs: dict[str, Any]
) -> np.ndarray:
    """Ask every model, and regress each one's grade on all signals and on who agrees with it."""
    ranks = np.column_stack([model.ranks for model in candidates])
    chances = []
    for model in candidates:
        agreement = [(model.answer == other.answer).to_numpy(float) for other in candidates]
        chances.append(_chance(model, np.column_stack([ranks, *agreement]), labelled))
    best = np.argmax(chances, axis=0)
    if_answered = np.array([x.if_answered for x in candidates])[best, np.arange(len(best))]
    is_passed = costs["mistake"] * (1 - np.max(chances, axis=0)) < costs["review"]
    return sum(x.price for x in candidates) + np.where(is_passed, if_answered, costs["review"])


PEERS: dict[str, Peer] = {
    "One threshold": one_threshold,
    "Two thresholds": two_thresholds,
    "Regression, best model": regression_on_one,
    "Regression, all models": regression_on_all,
}


def _ranks(values: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    known = np.sort(values[labelled & ~np.isnan(values)])
    ranks = (known.searchsorted(values, "left") + known.searchsorted(values, "right")) / len(known)
    return np.where(np.isnan(values), 0, 3**0.5 * (ranks - 1))


def _chance(model: Candidate, features: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    rows = labelled & model.answered
    regression = LogisticRegression(max_iter=500).fit(features[rows], model.right[rows])
    return regression.predict_proba(features)[:, 1] * model.answered
