"""A category with many values, as the share of each class among the rows of each value.

Such a column has `flags` for its common values alone, one more for all the others, and for each
of its values a row of `rates`: those shares less the table's, along their main directions.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

MOST_VALUES = 20_000
_FLAGGED_SHARE = 0.01  # among rarer values, chance would decide which seem commonest
_DIRECTIONS, _PRIOR_ROWS = 8, 10


class ClassRates:
    """`codes` and `targets` have every row's value and class. Only the `known` rows are read."""

    def __init__(self, codes: np.ndarray, targets: np.ndarray, known: np.ndarray) -> None:
        self.codes, self.targets = codes, targets
        self.shape = codes.max() + 1, targets[known].max() + 1
        self.counts = self._count(known)
        self.flags = int((self.counts.sum(1) >= _FLAGGED_SHARE * len(known)).sum())
        spread = self._excess(self.counts) * self.counts.sum(1, keepdims=True) ** 0.5
        count = min(_DIRECTIONS, self.shape[1] - 1)
        directions = np.linalg.eigh(spread.T @ spread)[1][:, ::-1][:, :count]
        self.directions = directions * np.sign(directions[abs(directions).argmax(0), range(count)])

    def description(self) -> dict[str, Any]:
        return {"flags": self.flags, "rates": self._rates(self.counts).tolist()}

    def out_of_fold(
        self, features: np.ndarray, parts: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """Encode each part's second rows anew, by its first alone, so that none sees its label."""
        for learnt, rows in parts:
            counts, codes = self._count(learnt), self.codes[rows]
            features[rows, self.flags + 1 :] = self._rates(counts)[codes]
            features[rows[(codes < 0) | (counts.sum(1)[codes] == 0)]] = 0

    def _count(self, rows: np.ndarray) -> np.ndarray:
        rows, counts = rows[self.codes[rows] >= 0], np.zeros(self.shape)
        np.add.at(counts, (self.codes[rows], self.targets[rows]), 1)
        return counts

    def _rates(self, counts: np.ndarray) -> np.ndarray:
        return (self._excess(counts) @ self.directions).round(4)

    @staticmethod
    def _excess(counts: np.ndarray) -> np.ndarray:
        prior, rows = counts.sum(0) / max(1, counts.sum()), counts.sum(1, keepdims=True)
        return (counts - rows * prior) / (rows + _PRIOR_ROWS)


def levels(column: Mapping[str, Any]) -> list[str]:
    """Name each of a category's features that is 0 or 1."""
    if "rates" not in column:
        return list(column["categories"])
    return [*column["categories"][: column["flags"]], "(a rarer value)"]
