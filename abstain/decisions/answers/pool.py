"""Pooling several models' replies into the chance that each of their answers is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Self

import numpy as np

from abstain.decisions.answers.logit import Choices, fit_logit, log_chances
from abstain.decisions.answers.replies import TERMS_PER_SIGNAL, UNKNOWN_ANSWER, linear_terms

# The kinds of term, and the standard deviation with which the prior of each begins.
_CONSTANT, _RANK, _BEND, _GAP, _AGREEMENT, _RIVAL = range(6)
_WIDTHS = np.array([2.0, 0.4, 0.07, 0.7, 0.7, 0.1])
_UPDATE_SHRINKAGE = 0.5  # of those widths, where the prior is centred on earlier weights


@dataclass(frozen=True)
class Pool:
    """Weighs the replies of M models that have all answered.

    An answer's logit is a sum over the models that gave it, each with its own weights for its
    signals. With one model, this is logistic regression. Further terms allow for models that err
    together, and for each rival, which is a model that is not known to give the same answer.

    A rival's signals have separate weights for each model, and its confidence is also multiplied by
    that model's. For example, a weak model's confidence says less where a strong one is unsure.
    Without these terms, the pool would expect savings from a further model that never come about.

    The methods take each model's `terms` from its `RankScale`, and the answers' `keys`, [N, M].

    Args:
        directions: for each model, the weights that sum its ranks into one confidence.
        exclusive: whether at most one of the distinct answers is right, so that they share a
            softmax. That is so if being right means matching a target.
    """

    weights: np.ndarray
    directions: Sequence[np.ndarray]
    exclusive: bool

    @classmethod
    def fit(
        cls,
        terms: Sequence[np.ndarray],
        keys: np.ndarray,
        right: np.ndarray,
        row_weights: np.ndarray,
        exclusive: bool,
        earlier: "Pool | None" = None,
    ) -> Self:
        """Fit to `right`, [N, M]. The weights stay near any `earlier` ones unless labels object."""
        same = _same_answer(keys)
        if earlier is None:
            directions: Sequence[np.ndarray] = [
                _direction(x, grades, row_weights) for x, grades in zip(terms, right.T, strict=True)
            ]
        else:
            directions = earlier.directions
        features = _features(terms, same, directions)
        if exclusive:
            offered = _is_first(same)
            choices = Choices(features, offered, right & offered, row_weights)
        else:  # each answer is a row of its own, and equal answers share one row's weight
            shares = (row_weights[:, None] / same.sum(2)).ravel()
            stacked = features.reshape(len(shares), 1, features.shape[2])
            choices = Choices(
                stacked, np.ones((len(shares), 1), bool), right.reshape(-1, 1), shares
            )
        groups = _groups(terms)
        if earlier is None:
            weights = fit_logit(choices, groups, _WIDTHS, np.zeros(len(groups)))
        else:
            weights = fit_logit(choices, groups, _UPDATE_SHRINKAGE * _WIDTHS, earlier.weights)
        return cls(weights, directions, exclusive)

    def chances(self, terms: Sequence[np.ndarray], keys: np.ndarray) -> np.ndarray:
        """Return [N, M]. Of the models that give one answer, only the first has its chance."""
        same = _same_answer(keys)
        logits = _features(terms, same, self.directions) @ self.weights
        if self.exclusive:
            return np.exp(log_chances(logits, _is_first(same))[0])
        return np.exp(-np.logaddexp(0, -logits)) * _is_first(same)


def _same_answer(keys: np.ndarray) -> np.ndarray:
    """Return [N, M, M]: whether two models have given the same answer."""
    equal = (keys[:, :, None] == keys[:, None, :]) & (keys != UNKNOWN_ANSWER)[:, :, None]
    return equal | np.eye(keys.shape[1], dtype=bool)


def _is_first(same: np.ndarray) -> np.ndarray:
    return same.argmax(2) == np.arange(same.shape[1])


def _direction(terms: np.ndarray, right: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Return [S]: weights that sum a model's ranks into one confidence with a variance of 1.

    Each signal counts in proportion to its covariance with the model's grades.
    """
    ranks = linear_terms(terms)
    if not row_weights.any():
        return np.zeros(ranks.shape[1])
    covariances = (row_weights * (right - np.average(right, weights=row_weights))) @ ranks
    spread = np.average((ranks @ covariances) ** 2, weights=row_weights) ** 0.5
    return covariances / spread if spread else covariances


def _features(
    terms: Sequence[np.ndarray], same: np.ndarray, directions: Sequence[np.ndarray]
) -> np.ndarray:
    """Return [N, M, F]: the features of each model's answer, in the order of `_groups`."""
    models = range(len(terms))
    blocks = [same[:, :, [model]] * terms[model][:, None] for model in models]
    blocks += [same[:, :, [one]] & same[:, :, [other]] for one, other in combinations(models, 2)]
    ranks = [linear_terms(x) for x in terms]
    confidences = [ranks[model] @ directions[model] for model in models]
    for model, rival in permutations(models, 2):
        disagrees = same[:, :, [model]] & ~same[:, :, [rival]]
        rival_terms = np.column_stack([ranks[rival], confidences[model] * confidences[rival]])
        blocks.append(disagrees * rival_terms[:, None])
    return np.concatenate(blocks, axis=2)


def _groups(terms: Sequence[np.ndarray]) -> np.ndarray:
    signal_counts = [x.shape[1] // TERMS_PER_SIGNAL for x in terms]
    groups = []
    for count in signal_counts:
        groups += [_CONSTANT, *[_RANK, _BEND, _BEND, _GAP] * count]
    groups += [_AGREEMENT] * (len(terms) * (len(terms) - 1) // 2)
    for _, rival_signals in permutations(signal_counts, 2):
        groups += [_RIVAL] * (rival_signals + 1)
    return np.array(groups)
