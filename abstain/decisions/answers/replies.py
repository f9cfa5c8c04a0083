"""What the models have replied to some cases, and how their signals are put on one scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

UNKNOWN_ANSWER = 0  # the key of an answer whose text is not known. It agrees with no other.
TERMS_PER_SIGNAL = 4
_QUANTILES = 41


@dataclass(frozen=True)
class Replies:
    """One model's replies to N cases.

    Args:
        asked: whether the model has been asked.
        answered: whether it has given an answer. Where it was asked and has not, the reply failed.
        text: the answers as they were written, or "" where they are not known.
        key: a number that equal answers share.
        signals: [N, S], with NaN for a gap.
        price: what the call costs, or NaN if that is not known.
    """

    asked: np.ndarray
    answered: np.ndarray
    text: np.ndarray
    key: np.ndarray
    signals: np.ndarray
    price: np.ndarray

    def __len__(self) -> int:
        return len(self.asked)

    def select(self, rows: Any) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = vars(parts[0])
        return cls(**{name: np.concatenate([vars(x)[name] for x in parts]) for name in names})


@dataclass(frozen=True)
class RankScale:
    """Maps each of a model's signals to its rank among the labelled rows, from −1 to 1.

    Args:
        knots: for each signal, [2, Q]: some of its quantiles, and their ranks.
    """

    knots: Sequence[np.ndarray]

    @classmethod
    def fit(cls, replies: Replies) -> Self:
        return cls([_knots(values) for values in replies.signals[replies.answered].T])

    def terms(self, signals: np.ndarray) -> np.ndarray:
        """Return [N, 1 + 4 S]: a constant, and four terms for each signal.

        They are the first three Legendre polynomials of its rank, with a variance of about 1, and a
        mark for a gap. The second and third let the chance of a right answer bend.
        """
        ranks = np.empty(signals.shape)
        for number, (values, value_ranks) in enumerate(self.knots):
            ranks[:, number] = np.interp(signals[:, number], values, value_ranks)
        gaps = np.isnan(signals)
        ranks[gaps] = 0
        terms = np.empty((*signals.shape, TERMS_PER_SIGNAL))
        terms[..., 0] = 3**0.5 * ranks
        terms[..., 1] = 5**0.5 * (1.5 * ranks**2 - 0.5) * ~gaps
        terms[..., 2] = 7**0.5 * (2.5 * ranks**2 - 1.5) * ranks
        terms[..., 3] = gaps
        flat = terms.reshape(len(signals), TERMS_PER_SIGNAL * signals.shape[1])
        return np.concatenate([np.ones((len(signals), 1)), flat], axis=1)


def linear_terms(terms: np.ndarray) -> np.ndarray:
    """Return [N, S]: the ranks alone, out of what `RankScale.terms` gives."""
    return terms[:, 1::TERMS_PER_SIGNAL]


def _knots(values: np.ndarray) -> np.ndarray:
    """Return quantiles of the finite values, with their ranks. Tied values get their mean rank."""
    known = np.sort(values[~np.isnan(values)])
    finite = known[np.isfinite(known)]
    if not len(finite):
        return np.zeros((2, 1))
    quantiles = np.unique(np.quantile(finite, np.linspace(0, 1, _QUANTILES), method="nearest"))
    below = known.searchsorted(quantiles, "left")
    up_to = known.searchsorted(quantiles, "right")
    return np.stack([quantiles, (below + up_to) / len(known) - 1])
