"""Warnings of columns through which the target leaks, and flatters a model's figures."""

import shlex
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from abstain.runtime.errors import warn
from abstain.tables.checksums import is_repeat
from abstain.tables.columns import Column, width
from abstain.tables.copies import disagreement
from abstain.tables.names import as_text, is_gap

_ROWS, _FEWEST_ERRORS, _LEFT = 4000, 8, 0.02
_GROUPED_ROWS, _FEWEST_GROUPS, _MOST_COLUMNS = 200_000, 20, 200


def warn_of_groups(cells: pd.DataFrame, targets: np.ndarray) -> list[str]:
    """Warn of a column whose many values each keep to one label, and return all such."""
    cells, targets = cells.iloc[:_GROUPED_ROWS, :_MOST_COLUMNS], targets[:_GROUPED_ROWS]
    found = [str(name) for name, values in cells.items() if _names_groups(values, targets)]
    if found:
        warn(
            f"rows with the same {found[0]!r} nearly always share their label. If they belong "
            "together, as a patient's visits do, the figures flatter the model until you add "
            f"--data.group_column {shlex.quote(found[0])}"
        )
    return found


def _names_groups(values: pd.Series, targets: np.ndarray) -> bool:
    if pd.api.types.is_float_dtype(values) and (values % 1 > 0).any():
        return False
    groups, distinct = pd.factorize(values, use_na_sentinel=False)
    names = as_text(pd.Series(distinct))
    filled = ~is_gap(names).to_numpy()[groups]
    groups, targets = groups[filled], targets[filled]
    first, shares = ~is_repeat(groups), np.bincount(targets) / max(1, len(targets))
    many = max(_FEWEST_GROUPS, 3 * int(np.count_nonzero(shares)))
    by_chance = (~first).sum() * (1 - (shares**2).sum())  # so many repeats would differ in label
    if first.sum() < many or by_chance < _FEWEST_ERRORS or disagreement(groups, targets) > 0.1:
        return False
    # A measurement that decides the label does so in a few stretches of its range.
    numbers = pd.to_numeric(names.iloc[groups[first]].astype(object), errors="coerce")
    changes = np.diff(targets[first][numbers.fillna(0).to_numpy().argsort()]) != 0
    return bool(numbers.isna().any() or changes.sum() > many / 2)


def warn_of_leaks(
    features: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    columns: Sequence[Column],
    skip: Collection[str],
) -> None:
    """Warn of a column from which alone a tree predicts the target on held-out rows."""
    from sklearn.tree import DecisionTreeClassifier

    learn, check = np.array_split(rows[:_ROWS], 2)
    check = check[np.isin(targets[check], targets[learn])]
    errors = len(check) - np.bincount(targets[check], minlength=1).max()
    if errors < _FEWEST_ERRORS or len(set(targets[learn])) > len(learn) / 2:
        return
    edges = np.cumsum([width(column) for column in columns])[:-1]
    halves = (np.split(features[half], edges, axis=1) for half in (learn, check))
    for column, known, new in zip(columns, *halves, strict=True):
        if column["name"] in skip:
            continue
        tree = DecisionTreeClassifier(random_state=0).fit(known, targets[learn])
        if (wrong := (tree.predict(new) != targets[check]).sum()) <= _LEFT * errors:
            warn(
                f"{column['name']!r} alone gives away the target, in {1 - wrong / len(check):.1%} "
                "of the rows. If it is not known when you predict, leave it out with --data.drop."
            )
