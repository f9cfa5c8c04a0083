"""Reading new rows with whatever labels they have, and scoring them.

`test`, `certify`, `monitor` and `update` all read their input here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import UNLABELLED, LabelledSample
from abstain.decisions.sampling import lacking_groups
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.cases import last_labelled, repeats_in_order, with_last_labels
from abstain.deploy.inputs import InputBatch
from abstain.deploy.model import Model
from abstain.deploy.queue.returned import SIGNS_OF_A_QUEUE, ReturnedQueue
from abstain.deploy.segments import require_segment_column
from abstain.deploy.training_rows import TrainingRows
from abstain.runtime.errors import InputError, unknown_name, warn
from abstain.runtime.messages import pluralize
from abstain.tables.answers import answers_in
from abstain.tables.checksums import is_repeat, with_amounts
from abstain.tables.copies import find_copies, find_score_copies
from abstain.tables.delimited import Hints
from abstain.tables.image_files import class_of
from abstain.tables.marks import AUDIT, REVIEWED, RULE, TICKET, name_hashes, parse_flags
from abstain.tables.names import as_text, codes, format_names, respelt

_MOST_CORRECTIONS = 0.02  # the share of a file's rows that may repeat an id with other inputs


@dataclass(frozen=True)
class ScoredRows:
    """All rows of a file, with or without a label, scored by a model.

    Args:
        name: what messages call them.
        sample: the model's final predictions, with the labels, groups and copies.
        raw: the scorer's predictions, before the policy adjusted them.
        prices: the model's costs, for its classes and then any others among the labels.
        hashes: one for each row's inputs.
        trained_on: a mask of the rows that the model has learnt from.
        is_separable: whether the other rows are still a fair sample without those.
        cells: those of the columns that were asked for which the table has.
        ids: a hash of each row's cell in the id column, if one was named.
        queue: what the rows' tickets say, if the file is a reviewers' queue.
    """

    name: str
    sample: LabelledSample
    raw: Predictions
    prices: Prices
    hashes: np.ndarray
    trained_on: np.ndarray
    is_separable: bool
    cells: pd.DataFrame
    ids: np.ndarray | None = None
    queue: ReturnedQueue | None = None

    def outcomes(self, thresholds: Thresholds | None = None) -> Outcomes:
        return Outcomes.of(self.sample, self.prices, thresholds)

    def flags(self, column: str) -> np.ndarray | None:
        """Return a column of true and false, such as `predict` writes, if the table has it."""
        if column not in self.cells:
            return None
        flags = parse_flags(self.cells[column])
        unreadable = as_text(self.cells[column][flags.isna().to_numpy()])
        if len(unreadable):
            raise InputError(
                f"in row {unreadable.index[0]} of {self.name}, {column!r} is "
                f"{unreadable.iloc[0][:60]!r}. It must be true or false, as `abstain predict` "
                "writes it."
            )
        return flags.to_numpy(bool)

    def reviewed(self, thresholds: Thresholds | None = None) -> np.ndarray:
        """Return a mask of the rows that went to review: by their column, or else by this rule."""
        recorded = self.queue.reviewed if self.queue else self.flags(REVIEWED)
        return self.outcomes(thresholds).decisions.abstain if recorded is None else recorded

    def case_hashes(self) -> np.ndarray:
        """Return a hash of each row's inputs, amounts and group."""
        columns = [self.hashes, self.sample.group, self.raw.amounts]
        table = pd.concat([pd.DataFrame(x) for x in columns if x is not None], axis=1)
        return pd.util.hash_pandas_object(table, index=False).to_numpy().view(np.int64)


@dataclass(frozen=True)
class RowReader:
    """Reads and scores a table or a folder of images.

    Args:
        group_column: the column that says which rows belong together, if the run has one.
        id_column: the column that names each case, if the user has given one.
        columns: further columns to keep, if the table has them.
        needs_labels: whether to refuse data that has no label at all.
        lineage: the ids of the model's run and then of those it came from, whose queues it takes.
        by: the column of segments that the user has named, which the table must have.
    """

    model: Model
    training: TrainingRows
    hints: Hints
    group_column: str | None = None
    id_column: str | None = None
    columns: Sequence[str] = ()
    needs_labels: bool = False
    lineage: Sequence[str] = ()
    by: str | None = None

    def read(self, data: Any) -> ScoredRows:
        model = self.model
        if self.by is not None:
            require_segment_column(self.by, model.schema)
        name = str(data) if isinstance(data, str | Path) else "the frame"
        batches, raw = self._score(data, name)
        cells = pd.concat([_cells(batch) for batch in batches])
        labels = self._labels(batches, cells)
        queue = ReturnedQueue.read(cells, (labels != "").to_numpy(bool), name, self.lineage)
        if queue:
            self._check_queue(queue, cells, labels)
        if self.needs_labels and (labels == "").all():
            raise InputError(f"{name} has no labelled row. Fill in its {model.schema.target!r}.")
        allows_new_classes = self.training.has_true_labels or not self.needs_labels
        classes, target = _number_labels(labels, model.classes, name, allows_new_classes)
        hashes = np.concatenate([batch.hashes for batch in batches if batch.hashes is not None])
        ids = self._ids(batches, hashes, name)
        case_keys = queue.keys if queue and ids is None else ids
        if case_keys is not None:
            target = with_last_labels(
                case_keys, target, classes, lambda row: f"row {cells.index[row]} of {name}"
            )
        copies = _copies(model, batches, raw, hashes, target)

        sample = LabelledSample(
            model.policy.adjust(raw),
            target,
            index=np.arange(len(target)),
            expert=self._expert_answers(cells, target, classes, name),
            repeat=_repeats(copies, target != UNLABELLED, ids, queue),
        )
        equal = np.isin(hashes, self.training.hashes)
        equal |= np.isin(with_amounts(hashes, raw.amounts), self.training.hashes)
        trained_on = self.training.among(equal, sample.labelled, sample.repeat, data)
        return ScoredRows(
            name,
            self._with_groups(sample, cells, name),
            raw,
            Prices(model.costs, classes, len(model.classes)),
            hashes,
            trained_on.rows,
            trained_on.is_precise,
            cells,
            ids,
            queue,
        )

    def _score(self, data: Any, name: str) -> tuple[list[InputBatch], Predictions]:
        schema = self.model.schema
        features = [column["name"] for column in schema.columns or []]
        ours = AUDIT, REVIEWED, RULE, TICKET, *SIGNS_OF_A_QUEUE
        marks = [column for column in ours if column not in features]
        wanted = [self._target, *marks, schema.expert, self.group_column, self.by, *self.columns]
        reader = self.model.reader(
            self.hints,
            ids=list(dict.fromkeys(filter(None, [self.id_column, self.by]))),
            optional=list(dict.fromkeys(filter(None, wanted))),
            needs_labels=self.needs_labels,
            keep_empty=False,
            hashed=True,
        )
        batches = []
        predictions = []
        for batch in reader.batches(data):
            if len(batch.index):
                predictions.append(self.model.score(batch))
                batches.append(replace(batch, inputs=None))  # images would fill the memory
        if not batches:
            raise InputError(f"{name} has no rows. Give a batch that has.")
        return batches, Predictions.concatenate(predictions)

    @property
    def _target(self) -> str:
        return self.model.schema.target or "label"

    def _labels(self, batches: list[InputBatch], cells: pd.DataFrame) -> pd.Series:
        """Return each row's label as text, which is empty if it has none."""
        if self._target in cells:
            return as_text(cells[self._target])
        if self.model.schema.columns or batches[0].ids is None:
            return pd.Series("", cells.index, "string")
        # An image's label is its folder. In a batch to monitor, only one that names a class counts.
        folders = pd.concat([batch.ids for batch in batches])["file"].map(class_of)
        if not self.needs_labels:
            folders = folders.where(codes(folders, self.model.classes) >= 0, "")
        return as_text(folders)

    def _check_queue(self, queue: ReturnedQueue, cells: pd.DataFrame, labels: pd.Series) -> None:
        """Refuse a queue that has lost its labels' column, or has a label that is no class."""
        if self._target not in cells:
            raise InputError(
                f"{queue.name} is a queue, but lacks the column {self._target!r} for the labels. "
                "Restore that column, or its name."
            )
        unknown = labels[queue.labelled & (codes(labels, self.model.classes) < 0)]
        if len(unknown):
            error = unknown_name("class", unknown.iloc[0][:60], self.model.classes)
            raise InputError(
                f"in row {unknown.index[0]} of {queue.name}, {self._target!r} has the {error} Mend "
                f"or empty {pluralize(len(unknown), 'such cell')}."
            )
        queue.warn_of_deleted_rows()

    def _expert_answers(
        self, cells: pd.DataFrame, target: np.ndarray, classes: list[str], name: str
    ) -> np.ndarray | None:
        if not (self.needs_labels and self.model.schema.expert in cells):
            return None
        labelled = target != UNLABELLED
        answers = target.copy()
        answers[labelled] = answers_in(cells[self.model.schema.expert][labelled], classes, name)
        return answers

    def _with_groups(
        self, sample: LabelledSample, cells: pd.DataFrame, name: str
    ) -> LabelledSample:
        column = self.group_column
        if not column:
            return sample
        if column not in cells or (as_text(cells[column]) == "").any():
            return replace(sample, doubt=lacking_groups(column, name))
        return replace(sample, group=name_hashes(cells[column]))

    def _ids(self, batches: list[InputBatch], hashes: np.ndarray, name: str) -> np.ndarray | None:
        if not self.id_column:
            return None
        ids = as_text(pd.concat([batch.ids for batch in batches])[self.id_column])
        if (ids == "").any():
            raise InputError(
                f"row {ids.index[ids == ''][0]} of {name} has no {self.id_column!r}. Fill it in, "
                "or remove that row."
            )
        id_hashes = name_hashes(ids)
        # A few rows may be corrections of earlier ones.
        differing = is_repeat(id_hashes) & ~is_repeat(id_hashes ^ hashes)
        if differing.sum() > max(1, _MOST_CORRECTIONS * len(ids)):
            raise InputError(
                f"{self.id_column!r} does not identify the cases of {name}: different rows have "
                f"{ids[differing].iloc[0][:60]!r} there. Give another --id, or none."
            )
        return id_hashes


def _cells(batch: InputBatch) -> pd.DataFrame:
    return pd.DataFrame(index=batch.index) if batch.extras is None else batch.extras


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
        f"the model does not know {format_names(new_classes)}, so any answer there counts as "
        "wrong. If that is no class, leave such cells empty."
    )
    numbers[unknown] = len(classes) + new_numbers
    return [*classes, *new_classes], numbers


def _repeats(
    copies: np.ndarray | None,
    labelled: np.ndarray,
    ids: np.ndarray | None,
    queue: ReturnedQueue | None,
) -> np.ndarray | None:
    """Return a mask of all copies of each row but one. Different ids do not make them differ.

    With ids or tickets, the same copy is left over however the file is sorted.
    """
    if copies is None:
        return None
    if queue:
        return repeats_in_order(copies, queue.precedence)
    if ids is None:
        return is_repeat(copies)
    return repeats_in_order(copies, np.lexsort((ids, ~labelled, ~last_labelled(ids, labelled))))


def _copies(
    model: Model,
    batches: list[InputBatch],
    raw: Predictions,
    hashes: np.ndarray,
    target: np.ndarray,
) -> np.ndarray | None:
    """Return an id for each row, which is the same for rows that are copies of each other.

    For tables and scores, return None if no rows are equal, or if chance explains those that are.
    """
    scores = model.schema.scores
    if scores:
        assert raw.features is not None
        return None if scores["kind"] == "answer" else find_score_copies(raw.features, target)
    if batches[0].values is None:
        return hashes
    values = pd.concat([batch.values for batch in batches])
    return find_copies(values, target, model.schema.text_columns)
