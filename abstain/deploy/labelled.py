"""Reading new rows with whatever labels they have, and scoring them.

`test`, `certify`, `monitor` and `update` all read their input here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import UNLABELLED, LabelledSample
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.inputs import InputBatch
from abstain.deploy.model import Model
from abstain.deploy.output import AUDIT
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.tables.answers import answers_in
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.copies import find_copies
from abstain.tables.delimited import Hints
from abstain.tables.image_files import class_of
from abstain.tables.names import as_text, codes, format_names, loose_name, respelt

_FLAGS = {"1": True, "yes": True, "0": False, "no": False, "": False}  # as `loose_name` spells them


@dataclass(frozen=True)
class TrainingRows:
    """What a run remembers of the data that it has learnt from.

    Args:
        hashes: one for each training and validation row.
        checksum: that of the data's file.
        has_true_labels: false for positive and unlabelled data.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    checksum: str | None = None
    has_true_labels: bool = True

    @classmethod
    def of(cls, run: Run) -> "TrainingRows":
        return cls(run.seen(), run.record().data, run.outputs("val").has_true_labels)

    def among(self, hashes: np.ndarray, data: Any, has_copies: bool) -> np.ndarray:
        """Mark the training rows among new ones. Mark none if chance explains the equal rows."""
        equal = np.isin(hashes, self.hashes)
        if not equal.any():
            return equal
        is_file = isinstance(data, str | Path) and Path(data).is_file()
        if is_file and file_checksum([Path(data)]) == self.checksum:
            return equal
        # Copies in the training data would pass for rows that are equal by chance.
        known = np.unique(self.hashes) if has_copies else self.hashes
        by_chance = 1 - (np.unique(known, return_counts=True)[1] == 1).sum() / len(known)
        spread = np.sqrt(by_chance * (1 - by_chance) * (1 / len(hashes) + 2 / len(known)))
        return equal & (equal.sum() > len(hashes) * (by_chance + 4 * spread + 0.005) + 1)


@dataclass(frozen=True)
class ScoredRows:
    """New rows, scored by a model.

    Args:
        name: what messages call them.
        sample: the model's final predictions, with the labels.
        raw: the scorer's predictions, before the policy adjusted them.
        prices: the model's costs, for its classes and then any others among the labels.
        hashes: one for each row's inputs.
        trained_on: a mask of the rows that the model has learnt from.
        cells: those of the columns that were asked for which the table has.
    """

    name: str
    sample: LabelledSample
    raw: Predictions
    prices: Prices
    hashes: np.ndarray
    trained_on: np.ndarray
    cells: pd.DataFrame

    def outcomes(self, thresholds: Thresholds | None = None) -> Outcomes:
        return Outcomes.of(self.sample, self.prices, thresholds)

    def flags(self, column: str) -> np.ndarray | None:
        """Return a column of true and false, such as `predict` writes, if the table has it."""
        if column not in self.cells:
            return None
        text = as_text(self.cells[column])
        flags = text.map({cell: _FLAGS.get(loose_name(cell)) for cell in text.unique()})
        unreadable = text[flags.isna()]
        if len(unreadable):
            raise InputError(
                f"in row {unreadable.index[0]} of {self.name}, {column!r} is "
                f"{unreadable.iloc[0][:60]!r}. It must be true or false, as `abstain predict` "
                "writes it."
            )
        return flags.to_numpy(bool)


def read_rows(
    model: Model,
    training: TrainingRows,
    data: Any,
    hints: Hints,
    labelled_only: bool,
    columns: Sequence[str] = (),
) -> ScoredRows:
    """Read and score a table or a folder of images.

    Args:
        labelled_only: leave out the rows that have no label, and look for copies among the others.
        columns: further columns to keep, if the table has them.
    """
    name = str(data) if isinstance(data, str | Path) else "the frame"
    schema = model.schema
    target = schema.target or "label"
    features = [column["name"] for column in schema.columns or []]
    own_columns = [column for column in (AUDIT, "abstain") if column not in features]
    wanted = [target, *own_columns, *filter(None, [schema.expert]), *columns]
    reader = model.reader(hints, labelled_only=labelled_only, optional=wanted, hashed=True)

    batches: list[InputBatch] = []
    predictions: list[Predictions] = []
    for batch in reader.batches(data):
        if len(batch.index):
            predictions.append(model.score(batch))
            batches.append(replace(batch, inputs=None))  # images would fill the memory
    if not batches:
        if labelled_only:
            raise InputError(f"{name} has no labelled row. Fill in its {schema.target!r}.")
        raise InputError(f"{name} has no rows. Give a batch that has.")

    cells = pd.concat([_cells(batch) for batch in batches])
    labels = _labels(batches, cells, target, model.classes, labelled_only)
    allows_new_classes = training.has_true_labels or not labelled_only
    classes, numbers = _number_labels(labels, model.classes, name, allows_new_classes)
    hashes = np.concatenate([batch.hashes for batch in batches if batch.hashes is not None])
    copies = _copies(model, batches, hashes, numbers) if labelled_only else None
    expert = None
    if labelled_only and schema.expert in cells:
        expert = answers_in(cells[schema.expert], classes, name)

    raw = Predictions.concatenate(predictions)
    sample = LabelledSample(
        model.policy.adjust(raw),
        numbers,
        index=np.arange(len(numbers)),
        expert=expert,
        repeat=None if copies is None else is_repeat(copies),
    )
    prices = Prices(model.costs, classes, len(model.classes))
    trained_on = training.among(hashes, data, has_copies=copies is not None)
    return ScoredRows(name, sample, raw, prices, hashes, trained_on, cells)


def _cells(batch: InputBatch) -> pd.DataFrame:
    return pd.DataFrame(index=batch.index) if batch.extras is None else batch.extras


def _labels(
    batches: list[InputBatch],
    cells: pd.DataFrame,
    target: str,
    classes: list[str],
    labelled_only: bool,
) -> pd.Series:
    """Return each row's label as text, which is empty if it has none."""
    if target in cells:
        return as_text(cells[target])
    if batches[0].ids is None:
        return pd.Series("", cells.index, "string")
    # An image's label is its folder. In a batch to monitor, only one that names a class counts.
    folders = pd.concat([batch.ids for batch in batches])["file"].map(class_of)
    return as_text(folders if labelled_only else folders.where(codes(folders, classes) >= 0, ""))


def _number_labels(
    labels: pd.Series, classes: list[str], name: str, allows_new_classes: bool
) -> tuple[list[str], np.ndarray]:
    """Return the model's classes followed by any others, and each row's number among them."""
    labelled = (labels != "").to_numpy(bool)
    numbers = np.where(labelled, codes(respelt(labels, classes, name), classes), UNLABELLED)
    unknown = labelled & (numbers < 0)
    if not unknown.any():
        return classes, numbers

    new_numbers, distinct = pd.factorize(labels[unknown])
    new_classes = list(distinct)
    if not allows_new_classes:
        raise InputError(
            f"{name} has the label {new_classes[0]!r}. This model learnt from positives and "
            "unlabelled rows, so each row of INPUT must be known to be one of "
            f"{format_names(classes)}."
        )
    if (numbers < 0).all():
        raise InputError(
            f"no label of {name}, such as {format_names(new_classes, 3)}, is among the model's "
            f"classes, {format_names(classes)}. Spell them as in training."
        )
    warn(
        f"the model does not know {format_names(new_classes)}, so any answer there counts as wrong."
    )
    numbers[unknown] = len(classes) + new_numbers
    return [*classes, *new_classes], numbers


def _copies(
    model: Model, batches: list[InputBatch], hashes: np.ndarray, target: np.ndarray
) -> np.ndarray | None:
    """Return a number for each row that its copies share, or None if the rows have no copies."""
    if model.schema.scores:  # equal scores are no sign of equal rows
        return None
    if batches[0].typed is None:
        return hashes
    typed = pd.concat([batch.typed for batch in batches])
    return find_copies(typed, target, model.schema.text_columns)
