"""Noticing a column that gives the target away, as one filled in after the outcome does."""

from collections.abc import Sequence

import numpy as np

from abstain.data.columns import Column, width
from abstain.errors import warn

_ROWS, _FEWEST_ERRORS, _LEFT = 4000, 8, 0.02


def warn_of_leaks(
    features: np.ndarray, targets: np.ndarray, rows: np.ndarray, columns: Sequence[Column]
) -> None:
    """A tree on each column alone learns from half of these shuffled rows, and tries the rest."""
    from sklearn.tree import DecisionTreeClassifier

    learn, check = np.array_split(rows[:_ROWS], 2)
    check = check[np.isin(targets[check], targets[learn])]
    errors = len(check) - np.bincount(targets[check], minlength=1).max()
    if errors < _FEWEST_ERRORS or len(set(targets[learn])) > len(learn) / 2:
        return
    edges = np.cumsum([width(column) for column in columns])[:-1]
    halves = (np.split(features[half], edges, axis=1) for half in (learn, check))
    for column, known, new in zip(columns, *halves, strict=True):
        tree = DecisionTreeClassifier(random_state=0).fit(known, targets[learn])
        if (wrong := (tree.predict(new) != targets[check]).sum()) <= _LEFT * errors:
            warn(
                f"{column['name']!r} alone gives away the target, in {1 - wrong / len(check):.1%} "
                "of the rows. If it is not known when you predict, leave it out with --data.drop."
            )
