"""Weighting an update's labelled rows, and splitting them for learning and for comparing.

If the run has a time column, the latest rows are compared on. If it has a group column, each group
stays on one side. From labels that may not be a fair sample, an update still learns, but its
comparison has no interval.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from abstain.decisions.sampling import Doubt, doubt_from_blanks, equally_likely, has_few_blanks
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.sampled import SampledRows
from abstain.deploy.workload import Workload
from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables import splits
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.marks import AUDIT, TableSampling
from abstain.tables.names import select
from abstain.tables.parser import ColumnParser

FEWEST_LABELS = 30
_FEWEST_FAIR_LABELS = 20
_COMPARED_SHARE = 0.3
_ONLY_REVIEWS = Doubt(
    "selected",
    "Only reviewed rows have labels, so these figures say nothing of the rows that the old model "
    "answers.",
)


@dataclass(frozen=True)
class UpdateSplit:
    """Masks and weights over all rows of a batch.

    Args:
        learnt: the labelled rows that the update learns from.
        compared: the labelled rows on which the old and the new run are compared.
        weights: in proportion to how many rows each of those stands for, and 0 for the others. The
            reviews of an unfinished queue are learnt from, but stand for no rows.
        sampled: the sampling as far as it is certain, on which intervals and promises may rest.
        doubt: why the labelled rows may not speak for the batch.
        note: tells the user how the rows were weighted.
        blanks: how many sampled rows without a label go with each row, as in a `LabelledSample`.
    """

    learnt: np.ndarray
    compared: np.ndarray
    weights: np.ndarray
    sampled: SampledRows
    doubt: Doubt | None
    note: str
    blanks: np.ndarray | None

    @property
    def has_answered_rows(self) -> bool:
        """Whether the labels say anything of the rows that the old rule answers."""
        return self.doubt != _ONLY_REVIEWS

    def learning_weights(self) -> np.ndarray:
        """Return a positive weight for each row, for fitting on the `learnt` ones.

        The reviews of an unfinished queue stand for no rows, but still show where errors are
        common. They get the smallest weight of the others.
        """
        has_weight = self.weights > 0
        return np.where(has_weight, self.weights, self.weights[has_weight & self.learnt].min())

    def fair(self) -> np.ndarray:
        """Return a mask of labelled rows that were all equally likely to be in it, if any are."""
        return equally_likely(self.sampled.weights * (self.weights > 0)) & (self.doubt is None)

    def strata(self, labelled: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the kinds of row that were sampled alike, each with its compared fair sample."""
        reviewed = self.sampled.reviewed
        sample = self.compared & (self.sampled.weights > 0)
        if self.sampled.sampling.chosen.all() and not np.ptp(self.sampled.weights[sample]):
            return [(np.ones_like(reviewed), sample)]
        of_reviewed = self.compared if has_few_blanks(labelled[reviewed]) else sample
        return [(reviewed, reviewed & of_reviewed), (~reviewed, ~reviewed & sample)]


class _LabelChances(NamedTuple):
    """The chances that a reviewed row and an answered row had of getting a label."""

    reviewed: float
    answered: float


class _Weighting(NamedTuple):
    """A weight for each row, and either a note that explains them or a doubt of them."""

    weights: np.ndarray
    note: str = ""
    doubt: Doubt | None = None


def sample_for_update(
    rows: ScoredRows,
    thresholds: Thresholds | None,
    usual: Workload,
    declared_random: bool,
    audit: float | None,
) -> SampledRows:
    """Work out the sampling. With an `audit` share, the file has only reviewed and audited rows."""
    if rows.queue and audit is not None:
        raise _shows_its_audit(rows.name)
    if audit is None or audit == 1:
        return SampledRows.of(rows, thresholds, usual, declared_random or audit == 1)
    reviewed = rows.reviewed(thresholds)
    if (~reviewed).any() and rows.sample.labelled[~reviewed].mean() < 0.9:
        raise _shows_its_audit(rows.name)
    audited = rows.flags(AUDIT)
    if audited is None:  # any random share of the reviewed rows does as well as the audit's own
        audited = ~reviewed | (np.random.default_rng(0).random(len(reviewed)) < audit)
    return SampledRows.of(rows, thresholds, usual, declared_random, audited, audit)


def split_for_update(
    rows: ScoredRows,
    sampled: SampledRows,
    audit: float | None,
    seed: int,
    time_column: str | None,
    hints: Hints,
) -> UpdateSplit:
    """Split the labelled rows that the model has not trained on. `audit` is the audited share."""
    if rows.sample.doubt:
        raise InputError(str(rows.sample.doubt))
    times = _times(rows, time_column, hints) if time_column else None
    reviewed = sampled.reviewed
    # An answered row that has a label without being audited may have it because it went wrong.
    labelled = rows.sample.labelled & (reviewed | (sampled.weights > 0))
    usable = labelled & ~rows.trained_on
    if rows.queue:
        usable &= rows.queue.current
    if usable.sum() < FEWEST_LABELS:
        raise InputError(
            f"{rows.name} has {pluralize(int(usable.sum()), 'labelled row')} that the run has "
            f"not trained on. An update needs {FEWEST_LABELS}."
        )
    doubt = sampled.doubt or doubt_from_blanks(rows.sample.labelled[sampled.weights > 0], rows.name)
    if rows.queue:
        weighting = _weights_of_queue(rows.name, usable, sampled, doubt)
    else:
        weighting = _weights_by_chances(
            _label_chances(rows.name, labelled, sampled, audit), sampled
        )
    weights = weighting.weights * usable
    doubt = weighting.doubt or doubt

    scheme = splits.SplitScheme(seed, folds=1, val_size=0.5, test_size=_COMPARED_SHARE)
    held_out = np.zeros_like(usable)
    if times is not None:
        held_out[usable], _ = splits.in_time(scheme, times[usable])
    else:  # copies stay on one side, as the rows of a group do
        units = rows.hashes if rows.sample.group is None else rows.sample.group
        # No certificate may change the split, or a repeated update would compare on learnt rows.
        strata = 2 * rows.sample.target + rows.reviewed()
        sample = weights > 0
        held_out[sample], _ = splits.stratified(
            scheme, strata[sample], pd.factorize(units[sample])[0]
        )
        held_out = usable & np.isin(units, units[held_out])
    compared = held_out & (weights > 0)
    learnt = usable & ~held_out
    if min(compared.sum(), np.count_nonzero(weights[learnt])) < 5:
        raise InputError(
            f"the rows of {rows.name} are too much alike to split for a comparison. Add other rows."
        )
    note = str(doubt) if doubt else weighting.note
    blanks = _blanks(rows, sampled, None if times is None else compared)
    return UpdateSplit(learnt, compared, weights, sampled, doubt, note, blanks)


def _blanks(rows: ScoredRows, sampled: SampledRows, latest: np.ndarray | None) -> np.ndarray | None:
    """Spread the sampled rows that lack a label over the others, as `fit` does."""
    if sampled.is_declared:
        return None
    blank_weight = float(sampled.sampling.weights[~rows.sample.labelled].sum())
    sampling = TableSampling(sampled.weights * rows.sample.labelled, sampled.doubt, blank_weight)
    return sampling.blanks(np.arange(len(rows.sample)), latest)


def _shows_its_audit(name: str) -> InputError:
    return InputError(f"{name} shows by itself how many rows were audited. Leave out --audit.")


def _weights_of_queue(
    name: str, usable: np.ndarray, sampled: SampledRows, doubt: Doubt | None
) -> _Weighting:
    """Weight a queue by its fair sample. If it has none to compare on, all labels count alike."""
    alike = np.ones(len(usable))
    if not (usable & ~sampled.reviewed).any():
        return _Weighting(alike, doubt=_ONLY_REVIEWS)
    fair = usable & (sampled.weights > 0)
    if fair.sum() < _FEWEST_FAIR_LABELS:
        too_few = Doubt(
            "queue",
            f"Only {fair.sum()} labels of {name} are a fair sample, and comparing the runs takes "
            f"{_FEWEST_FAIR_LABELS}. Finish the queue, or audit more rows.",
        )
        return _Weighting(alike, doubt=doubt or too_few)
    note = "The audited answers are weighted to stand for all answers."
    if (usable & ~fair).any():
        note = (
            "These figures are from the audited rows, since the other reviews are no fair sample. "
            "The new run has learnt from both."
        )
    return _Weighting(sampled.weights, note)


def _weights_by_chances(chances: _LabelChances, sampled: SampledRows) -> _Weighting:
    row_chances = np.where(sampled.reviewed, chances.reviewed, chances.answered)
    weights = 1 / np.maximum(row_chances, 1e-12)
    if not chances.answered:
        return _Weighting(weights, doubt=_ONLY_REVIEWS)
    return _Weighting(weights, _describe(chances))


def _times(rows: ScoredRows, column: str, hints: Hints) -> np.ndarray:
    cells = select(rows.cells, [column], rows.name)
    times = ColumnParser(rows.name, hints).typed(cells, {column: kind_of(cells[column])})[column]
    if times[rows.sample.labelled].isna().any() or times.dtype.kind not in "fM":
        raise InputError(f"each labelled row of {rows.name} needs a date or number in {column!r}.")
    return times.to_numpy()


def _label_chances(
    name: str, labelled: np.ndarray, sampled: SampledRows, audit: float | None
) -> _LabelChances:
    reviewed = sampled.reviewed
    of_reviewed = float(labelled[reviewed].mean()) if reviewed.any() else 1.0
    of_answered = float(labelled[~reviewed].mean()) if not reviewed.all() else 1.0
    if not labelled[~reviewed].any():
        is_whole_batch = sampled.is_declared and reviewed.all()
        return _LabelChances(of_reviewed, of_reviewed if is_whole_batch else 0.0)

    random = sampled.sampling.random
    if audit is None and not random.all():
        # The file has only reviewed and audited rows. The audit draws from both kinds alike.
        audit = float(random[reviewed].mean())
        if not audit:
            raise InputError(
                f"{name} has only the reviewed and the audited rows, so it does not show how many "
                "were answered. Give the audit's share, as in --audit 2%."
            )
    return _LabelChances(of_reviewed or of_answered, of_answered * (audit or 1))


def _describe(chances: _LabelChances) -> str:
    if abs(chances.reviewed / chances.answered - 1) < 0.01:
        return (
            "All rows have the same weight. If the answered rows in this file are only an audit "
            "of a larger batch, give the audit's share with --audit."
        )
    return (
        f"{chances.reviewed:.0%} of the reviewed rows have a label and {chances.answered:.1%} of "
        "the answered ones, so the rows are weighted to stand for the whole batch."
    )
