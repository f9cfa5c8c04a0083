"""Weighting an update's labelled rows, and splitting them for learning and for comparing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from abstain.deploy.labelled import ScoredRows
from abstain.deploy.output import AUDIT
from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables import splits
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, select
from abstain.tables.parser import ColumnParser

FEWEST_LABELS = 30
_COMPARED_SHARE = 0.3


@dataclass(frozen=True)
class UpdateSplit:
    """Masks and weights over all rows of a batch.

    Args:
        learnt: the labelled rows that the update learns from.
        compared: the labelled rows on which the old and the new run are compared.
        weights: how many rows each labelled row stands for, and 0 for the others.
        fair: labelled rows that all had the same chance of being in this mask. It is None if no
            answered row has a label.
        note: tells the user how the rows were weighted.
    """

    learnt: np.ndarray
    compared: np.ndarray
    weights: np.ndarray
    fair: np.ndarray | None
    note: str


class _LabelChances(NamedTuple):
    """The chances that a reviewed row and an answered row had of getting a label."""

    reviewed: float
    answered: float


def split_for_update(
    rows: ScoredRows,
    audit: float | None,
    seed: int,
    group_column: str | None,
    time_column: str | None,
    hints: Hints,
) -> UpdateSplit:
    """Split the labelled rows that the model has not trained on. `audit` is the audited share."""
    groups = select(rows.cells, [group_column], rows.name)[group_column] if group_column else None
    times = _times(rows, time_column, hints) if time_column else None
    usable = rows.sample.labelled & ~rows.trained_on
    if usable.sum() < FEWEST_LABELS:
        raise InputError(
            f"{rows.name} has {pluralize(int(usable.sum()), 'labelled row')} that the model has "
            f"not trained on. An update needs {FEWEST_LABELS}."
        )
    reviewed = rows.flags("abstain")
    if reviewed is None:
        reviewed = rows.outcomes().decisions.abstain
    chances = _label_chances(rows, reviewed, audit)
    row_chances = np.where(reviewed, chances.reviewed, chances.answered)
    weights = np.where(usable, 1 / np.maximum(row_chances, 1e-12), 0)
    fair = None
    if min(chances):  # thin out the likelier kind of row until both are equally likely
        draws = np.random.default_rng(seed).random(len(usable))
        fair = usable & (draws * row_chances < min(chances))

    scheme = splits.SplitScheme(seed, folds=1, val_size=0.5, test_size=_COMPARED_SHARE)
    if times is not None:
        held_out, _ = splits.in_time(scheme, times[usable])
    else:  # copies stay on one side, as the rows of a group do
        units = rows.hashes if groups is None else as_text(groups).to_numpy()
        strata = 2 * rows.sample.target + reviewed
        held_out, _ = splits.stratified(scheme, strata[usable], pd.factorize(units[usable])[0])
    if min(held_out.sum(), (~held_out).sum()) < 5:
        raise InputError(f"the rows of {rows.name} are too much alike to split. Bring others.")
    compared = np.zeros_like(usable)
    compared[usable] = held_out
    return UpdateSplit(usable & ~compared, compared, weights, fair, _describe(chances))


def _times(rows: ScoredRows, column: str, hints: Hints) -> np.ndarray:
    cells = select(rows.cells, [column], rows.name)
    times = ColumnParser(rows.name, hints).typed(cells, {column: kind_of(cells[column])})[column]
    if times[rows.sample.labelled].isna().any() or times.dtype.kind not in "fM":
        raise InputError(f"each labelled row of {rows.name} needs a date or number in {column!r}.")
    return times.to_numpy()


def _label_chances(rows: ScoredRows, reviewed: np.ndarray, audit: float | None) -> _LabelChances:
    labelled = rows.sample.labelled
    audited = rows.flags(AUDIT)
    of_reviewed = float(labelled[reviewed].mean()) if reviewed.any() else 1.0
    of_answered = float(labelled[~reviewed].mean()) if not reviewed.all() else 1.0
    if not labelled[~reviewed].any():
        is_whole_batch = audit == 1 and reviewed.all()
        return _LabelChances(of_reviewed, of_reviewed if is_whole_batch else 0.0)

    if audit is None and audited is not None and audited[~reviewed].all() and not audited.all():
        # The file has only reviewed and audited rows. The audit draws from both kinds alike.
        audit = float(audited[reviewed].mean())
        if not audit:
            raise InputError(
                f"{rows.name} has only the reviewed and the audited rows, so it does not show how "
                "many were answered. Give the audit's share, as in --audit 2%."
            )
    if audit is not None and of_answered < 0.9:
        raise InputError(
            f"{rows.name} shows by itself how many rows were audited. Leave out --audit."
        )
    return _LabelChances(of_reviewed or of_answered, of_answered * (audit or 1))


def _describe(chances: _LabelChances) -> str:
    if not chances.answered:
        return (
            "Only reviewed rows have labels, so these figures say nothing of the rows that the old "
            "model answers. To learn about those, use `predict --audit 2%`. If this is a whole "
            "batch, of which it answered none, say so with --audit 100%."
        )
    if abs(chances.reviewed / chances.answered - 1) < 0.01:
        return "All rows count alike. If the unreviewed ones are only an audit, give its --audit."
    return (
        f"{chances.reviewed:.0%} of the reviewed rows have a label and {chances.answered:.1%} of "
        "the answered ones, so each counts for as many as it stands for."
    )
