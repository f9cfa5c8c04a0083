"""Warnings about columns that leak the target, and so make a model's metrics look too good."""

import shlex
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from abstain.runtime.errors import warn
from abstain.tables.checksums import is_repeat
from abstain.tables.columns import Column, width
from abstain.tables.copies import disagreement
from abstain.tables.names import as_text, is_gap

_LEAK_ROWS = 4000
_FEWEST_ERRORS = 8
_LEAK_ERROR_RATIO = 0.02
_GROUPED_ROWS = 200_000
_FEWEST_GROUPS = 20
_MOST_COLUMNS = 200


def warn_of_groups(cells: pd.DataFrame, targets: np.ndarray) -> list[str]:
    """Return the columns that look like group ids, and warn about the first of them.

    Such a column has many values, and rows with the same value nearly always have the same label.
    """
    cells = cells.iloc[:_GROUPED_ROWS, :_MOST_COLUMNS]
    targets = targets[:_GROUPED_ROWS]
    group_columns = [str(name) for name, values in cells.items() if _is_group_id(values, targets)]
    if group_columns:
        warn(
            f"rows with the same {group_columns[0]!r} nearly always share their label. If they "
            "belong together, as a patient's visits do, the test figures are too optimistic "
            f"until you add --data.group_column {shlex.quote(group_columns[0])}"
        )
    return group_columns


def has_fractions(values: pd.Series) -> bool:
    """Return whether any value is a number with a fraction. Such a column holds no ids."""
    return pd.api.types.is_float_dtype(values) and bool((values % 1 > 0).any())


def _is_group_id(values: pd.Series, targets: np.ndarray) -> bool:
    if has_fractions(values):
        return False
    groups, distinct = pd.factorize(values, use_na_sentinel=False)
    names = as_text(pd.Series(distinct))
    filled = ~is_gap(names).to_numpy()[groups]
    groups = groups[filled]
    targets = targets[filled]
    is_first = ~is_repeat(groups)
    shares = np.bincount(targets) / max(1, len(targets))
    min_groups = max(_FEWEST_GROUPS, 3 * int(np.count_nonzero(shares)))
    # The number of repeated values that would differ in label by chance.
    by_chance = (~is_first).sum() * (1 - (shares**2).sum())
    if (
        is_first.sum() < min_groups
        or by_chance < _FEWEST_ERRORS
        or disagreement(groups, targets) > 0.1
    ):
        return False
    # Rule out a measurement that determines the label: sorted by it, the label rarely changes.
    numbers = pd.to_numeric(names.iloc[groups[is_first]].astype(object), errors="coerce")
    changes = np.diff(targets[is_first][numbers.fillna(0).to_numpy().argsort()]) != 0
    return bool(numbers.isna().any() or changes.sum() > min_groups / 2)


def warn_of_leaks(
    features: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    columns: Sequence[Column],
    skip: Collection[str],
) -> None:
    """Warn about each column from which alone a decision tree predicts held-out targets."""
    from sklearn.tree import DecisionTreeClassifier

    train, test = np.array_split(rows[:_LEAK_ROWS], 2)
    test = test[np.isin(targets[test], targets[train])]
    baseline_errors = len(test) - np.bincount(targets[test], minlength=1).max()
    if baseline_errors < _FEWEST_ERRORS or len(set(targets[train])) > len(train) / 2:
        return
    edges = np.cumsum([width(column) for column in columns])[:-1]
    by_column = (np.split(features[subset], edges, axis=1) for subset in (train, test))
    for column, train_features, test_features in zip(columns, *by_column, strict=True):
        if column["name"] in skip:
            continue
        tree = DecisionTreeClassifier(random_state=0).fit(train_features, targets[train])
        wrong = (tree.predict(test_features) != targets[test]).sum()
        if wrong <= _LEAK_ERROR_RATIO * baseline_errors:
            _warn_of_leak(column["name"], 1 - wrong / len(test), "with --data.drop")


def warn_of_leaking_signal(name: str, values: np.ndarray, right: np.ndarray) -> None:
    """Warn if one threshold on a signal, or its gaps, tell the right answers from the wrong."""
    baseline_errors = min(right.sum(), (~right).sum())
    levels = np.unique(values, return_inverse=True)[1]  # the gaps are the highest level
    rights_below = np.bincount(levels, right).cumsum()
    wrongs_above = (~right).sum() - np.bincount(levels, ~right).cumsum()
    errors = rights_below + wrongs_above
    wrong = np.minimum(errors, len(right) - errors).min()
    if baseline_errors >= _FEWEST_ERRORS and wrong <= _LEAK_ERROR_RATIO * baseline_errors:
        _warn_of_leak(name, 1 - wrong / len(right), "of the signals")


def _warn_of_leak(name: str, share: float, how: str) -> None:
    warn(
        f"{name!r} alone gives away the target, in {share:.1%} of the rows. If it is not known "
        f"when you predict, leave it out {how}."
    )
