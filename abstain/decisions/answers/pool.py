"""Pooling several models' replies into the chance that each of their answers is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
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
    signals. Further terms allow for models that err together, and for the signals of those that
    gave another answer. With one model, this is logistic regression.

    The methods take each model's `terms` from its `RankScale`, and the answers' `keys`, [N, M].

    Args:
        exclusive: whether at most one of the distinct answers is right, so that they share a
            softmax. That is so if being right means matching a target.
    """

    weights: np.ndarray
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
        features = _features(terms, same)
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
            return cls(fit_logit(choices, groups, _WIDTHS, np.zeros(len(groups))), exclusive)
        widths = _UPDATE_SHRINKAGE * _WIDTHS
        return cls(fit_logit(choices, groups, widths, earlier.weights), exclusive)

    def chances(self, terms: Sequence[np.ndarray], keys: np.ndarray) -> np.ndarray:
        """Return [N, M]. Of the models that give one answer, only the first has its chance."""
        same = _same_answer(keys)
        logits = _features(terms, same) @ self.weights
        if self.exclusive:
            return np.exp(log_chances(logits, _is_first(same))[0])
        return np.exp(-np.logaddexp(0, -logits)) * _is_first(same)


def _same_answer(keys: np.ndarray) -> np.ndarray:
    """Return [N, M, M]: whether two models have given the same answer."""
    equal = (keys[:, :, None] == keys[:, None, :]) & (keys != UNKNOWN_ANSWER)[:, :, None]
    return equal | np.eye(keys.shape[1], dtype=bool)


def _is_first(same: np.ndarray) -> np.ndarray:
    return same.argmax(2) == np.arange(same.shape[1])


def _features(terms: Sequence[np.ndarray], same: np.ndarray) -> np.ndarray:
    """Return [N, M, F]: the features of each model's answer, in the order of `_groups`."""
    blocks = [same[:, :, [model]] * x[:, None] for model, x in enumerate(terms)]
    pairs = combinations(range(len(terms)), 2)
    blocks += [same[:, :, [one]] & same[:, :, [other]] for one, other in pairs]
    if len(terms) > 1:
        blocks += [~same[:, :, [model]] * linear_terms(x)[:, None] for model, x in enumerate(terms)]
    return np.concatenate(blocks, axis=2)


def _groups(terms: Sequence[np.ndarray]) -> np.ndarray:
    signal_counts = [x.shape[1] // TERMS_PER_SIGNAL for x in terms]
    groups = []
    for count in signal_counts:
        groups += [_CONSTANT, *[_RANK, _BEND, _BEND, _GAP] * count]
    groups += [_AGREEMENT] * (len(terms) * (len(terms) - 1) // 2)
    if len(terms) > 1:
        groups += [_RIVAL] * sum(signal_counts)
    return np.array(groups)
