"""Target encoding for a category with many values, by the class frequencies of each value.

Such a column has one-hot features only for its `flags` commonest values, and one more for all other
values. Each value also has a row of `rates`: its class frequencies minus those of the whole table,
projected onto their principal components.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

MOST_VALUES = 20_000
_FLAGGED_SHARE = 0.01  # rarer values get no one-hot feature, as their ranking is mostly noise
_DIRECTIONS = 8
_PRIOR_ROWS = 10


class ClassRates:
    """The target encoding of one category column.

    Args:
        codes: each row's category code, or -1 for an unseen value.
        targets: each row's class.
        known: the indices of the rows to fit on.
    """

    def __init__(self, codes: np.ndarray, targets: np.ndarray, known: np.ndarray) -> None:
        self.codes = codes
        self.targets = targets
        self.shape = codes.max() + 1, targets[known].max() + 1
        self.counts = self._count(known)
        self.flags = int((self.counts.sum(1) >= _FLAGGED_SHARE * len(known)).sum())
        weighted = self._excess(self.counts) * self.counts.sum(1, keepdims=True) ** 0.5
        count = min(_DIRECTIONS, self.shape[1] - 1)
        directions = np.linalg.eigh(weighted.T @ weighted)[1][:, ::-1][:, :count]
        # An eigenvector's sign is arbitrary, so make its largest entry positive.
        signs = np.sign(directions[abs(directions).argmax(0), range(count)])
        self.directions = directions * signs

    def description(self) -> dict[str, Any]:
        """Return the keys that this encoding adds to the column's description."""
        return {"flags": self.flags, "rates": self._rates(self.counts).tolist()}

    def out_of_fold(
        self, features: np.ndarray, parts: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """Overwrite the rates in `features`, so that no row's encoding depends on its own label.

        Each of the `parts` is a pair: the rows to fit on, and the rows to encode with that fit.
        """
        for fit_rows, rows in parts:
            counts = self._count(fit_rows)
            codes = self.codes[rows]
            features[rows, self.flags + 1 :] = self._rates(counts)[codes]
            features[rows[(codes < 0) | (counts.sum(1)[codes] == 0)]] = 0

    def _count(self, rows: np.ndarray) -> np.ndarray:
        """Return how many of these rows have each value and class, as [values, classes]."""
        rows = rows[self.codes[rows] >= 0]
        counts = np.zeros(self.shape)
        np.add.at(counts, (self.codes[rows], self.targets[rows]), 1)
        return counts

    def _rates(self, counts: np.ndarray) -> np.ndarray:
        return (self._excess(counts) @ self.directions).round(4)

    @staticmethod
    def _excess(counts: np.ndarray) -> np.ndarray:
        """Return each value's class frequencies minus the overall ones, shrunk towards zero."""
        prior = counts.sum(0) / max(1, counts.sum())
        rows = counts.sum(1, keepdims=True)
        return (counts - rows * prior) / (rows + _PRIOR_ROWS)


def levels(column: Mapping[str, Any]) -> list[str]:
    """Return the name of each one-hot feature of a category column."""
    if "rates" not in column:
        return list(column["categories"])
    return [*column["categories"][: column["flags"]], "(a rarer value)"]
