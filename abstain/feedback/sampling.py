"""Which labelled rows stand for how many, and which of them an update keeps for its comparison."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from abstain.data import folds
from abstain.deploy.output import AUDIT
from abstain.feedback.batch import NewBatch
from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables.names import as_text

FEWEST_LABELS, _HELD_OUT = 30, 0.3


@dataclass(frozen=True)
class Sample:
    """Masks and weights over a batch's rows.

    Args:
        weights: how many rows each labelled one stands for; 0 for the others.
        fair: labelled rows that all had the same chance to be so. None if no answered row has one.
    """

    learnt: np.ndarray
    compared: np.ndarray
    weights: np.ndarray
    fair: np.ndarray | None
    note: str


def draw_sample(
    batch: NewBatch,
    audit: float | None,
    seed: int,
    groups: pd.Series | None,
    times: np.ndarray | None,
) -> Sample:
    """Split the labelled rows that the model has not seen. `audit` is the audited share."""
    usable = batch.labelled & ~batch.seen
    if (count := int(usable.sum())) < FEWEST_LABELS:
        raise InputError(
            f"{batch.name} has {pluralize(count, 'labelled row')} that the model has not trained "
            f"on. An update needs {FEWEST_LABELS}."
        )
    reviewed = batch.flags("abstain")
    reviewed = batch.outputs.decision().abstain.numpy() if reviewed is None else reviewed
    chances = _chances(batch, reviewed, audit)
    own = np.where(reviewed, *chances)
    weights = np.where(usable, 1 / np.maximum(own, 1e-12), 0)
    lot = np.random.default_rng(seed).random(len(own))
    fair = usable & (lot * own < min(chances)) if min(chances) else None

    rows, scheme = np.flatnonzero(usable), folds.SplitScheme(seed, 1, 0.5, _HELD_OUT)
    if times is not None:
        held = folds.in_time(scheme, times[rows])[0]
    else:  # copies stay on one side, as a group's rows do
        alike = batch.prints if groups is None else as_text(groups).to_numpy()
        strata = 2 * batch.outputs.target.numpy() + reviewed
        held = folds.stratified(scheme, strata[rows], pd.factorize(alike[rows])[0])[0]
    if min(held.sum(), (~held).sum()) < 5:
        raise InputError(f"the rows of {batch.name} are too much alike to split. Bring others.")
    compared = np.isin(np.arange(len(own)), rows[held])
    return Sample(usable & ~compared, compared, weights, fair, _note(*chances))


def _chances(batch: NewBatch, reviewed: np.ndarray, audit: float | None) -> tuple[float, float]:
    """Return the chances that a reviewed and an answered row had of getting a label."""
    labelled, marks = batch.labelled, batch.flags(AUDIT)
    of_reviewed, of_answered = (
        float(labelled[each].mean()) if each.any() else 1.0 for each in (reviewed, ~reviewed)
    )
    if not labelled[~reviewed].any():
        return of_reviewed, of_reviewed * (audit == 1 and reviewed.all())
    only_audited = marks is not None and marks[~reviewed].all() and not marks.all()
    if audit is None and marks is not None and only_audited:
        audit = float(marks[reviewed].mean())  # the audit takes reviewed rows alike
        if not audit:
            raise InputError(
                f"{batch.name} has only the reviewed and the audited rows, so it does not show how "
                "many were answered. Give the audit's share, as in --audit 2%."
            )
    if audit is not None and of_answered < 0.9:
        raise InputError(
            f"{batch.name} shows by itself how many rows were audited. Leave out --audit."
        )
    return of_reviewed or of_answered, of_answered * (audit or 1)


def _note(of_reviewed: float, of_answered: float) -> str:
    if not of_answered:
        return (
            "Only reviewed rows have labels, so these figures say nothing of the rows that the old "
            "model answers. To learn about those, use `predict --audit 2%`. If this is a whole "
            "batch, of which it answered none, say so with --audit 100%."
        )
    if abs(of_reviewed / of_answered - 1) < 0.01:
        return "All rows count alike. If the unreviewed ones are only an audit, give its --audit."
    return (
        f"{of_reviewed:.0%} of the reviewed rows have a label and {of_answered:.1%} of the "
        "answered ones, so each counts for as many as it stands for."
    )
