"""Reading, checking and splitting the labelled replies that a run from answers is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.config.answers import ONLY_MODEL, AnswersData, ModelColumns
from abstain.decisions.answers.planning import GradedReplies
from abstain.decisions.answers.replies import Replies
from abstain.decisions.sampling import Doubt
from abstain.deploy.answers.scorer import as_features
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables import model_logs, splits
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.copies import find_score_copies, joined
from abstain.tables.delimited import Hints
from abstain.tables.files import TableFile
from abstain.tables.leaks import warn_of_leaking_signal
from abstain.tables.marks import sampling_of
from abstain.tables.names import as_text, find_column, format_names
from abstain.tables.nested import flatten
from abstain.tables.parser import ColumnParser
from abstain.tables.replies import ReplyCells
from abstain.tables.scores import parse_split_column

_FOLDS = 5
_FEWEST_ROWS = 20  # to fit on
_FEW_OF_A_GRADE = 5


@dataclass(frozen=True)
class AnswersTable:
    """The labelled rows of a table of replies.

    Args:
        models: the candidates, with their columns as the table spells them.
        rows: the positions of the labelled rows in the file.
        tested: a mask of those in the test split.
        pairs: masks of rows to fit on and to judge on: the two splits, or else each fold.
        sampling: the arguments of a `LabelledSample` that say how the rows were sampled.
        spellings: how each column of numbers was written.
    """

    models: list[ModelColumns]
    target: str | None
    graded: GradedReplies
    rows: np.ndarray
    tested: np.ndarray
    pairs: list[splits.Pair]
    sampling: dict[str, np.ndarray | None]
    doubt: Doubt | None
    spellings: dict[str, dict[str, Any]]
    notes: list[str]
    checksum: str

    def split(self) -> dict[str, np.ndarray]:
        """Return the rows of each split, for a run to store. The training split is empty."""
        rows = self.rows.astype(np.int32)
        return {"train": rows[:0], "val": rows[~self.tested], "test": rows[self.tested]}


def read_answers(data: AnswersData, seed: int) -> AnswersTable:
    """Read and split the file that `data` names."""
    hints = Hints(data.encoding, data.sheet, data.decimal, data.date_order, prefix="--data.")
    candidates = data.candidates()
    expected = [x for model in candidates for x in (*model.reply_columns, model.correct) if x]
    file = model_logs.ReplyTable(TableFile(Path(data.path), [*expected, data.target or ""], hints))
    frame = _whole(file)
    if data.labels:
        frame = _with_labels(frame, Path(data.labels), file.name, hints)
    if not data.models:
        candidates = [_with_defaults(candidates[0], frame if file.is_log else None, data)]
    target = find_column(data.target, frame.columns, file.name) if data.target else None
    models = [_found(model, frame.columns.tolist(), file.name) for model in candidates]
    _require_no_labels_as_inputs(models, target)

    cells = ReplyCells(frame, ColumnParser(file.name, hints), file.semicolons)
    replies = [cells.replies(model) for model in models]
    grades = cells.grades(models, replies, target)
    labelled = _labelled_rows(cells, models, grades, target)
    for model, reply, grade in zip(models, replies, grades.T, strict=True):
        cells.require_prices(model, reply, labelled)
        _check_replies(cells, model, reply, grade == 1, labelled)
    sampled = sampling_of(frame, labelled, Path(file.name).name)
    rows = np.flatnonzero(labelled)
    weights = sampled.weights[rows]
    doubt = sampled.doubt
    # A reply that is missing from a labelled row can only be taken as one that has failed.
    replies = [replace(x, asked=np.ones_like(x.asked)).select(rows) for x in replies]
    row_weights = weights / weights.mean() if weights.any() else np.ones(len(rows))
    graded = GradedReplies(replies, grades[rows] == 1, row_weights, exclusive=bool(target))

    split_column = data.group_column or data.time_column
    split_values = pd.Series()
    if split_column:
        split_values = parse_split_column(
            split_column, bool(data.time_column), frame.iloc[rows], cells.parser, file.semicolons
        )
    group = pd.factorize(split_values)[0] if data.group_column else None
    copies = _copies(graded)
    if group is None:
        units = copies
    elif copies is None:
        units = group
    else:
        units = joined(group, copies)
    tested, pairs = _split(data, seed, len(rows), units, split_values, file.name)
    if data.time_column:
        method = "in order of time"
    elif data.group_column:
        method = "by group"
    else:
        method = "at random"
    notes = [
        f"{Path(data.path).name}: {pluralize(len(rows), 'labelled row')}.",
        f"Split, {method}: {(~tested).sum():,} rows to fit on, and {tested.sum():,} to test on.",
    ]
    sampling = {
        "group": group,
        "repeat": None if copies is None else is_repeat(copies),
        "sampling_weight": weights if np.ptp(weights) else None,
        "blanks": sampled.blanks(rows, tested if data.time_column else None),
    }
    spellings = {name: spelling.to_dict() for name, spelling in cells.parser.spellings.items()}
    checksum = file_checksum(Path(path) for path in (data.path, data.labels) if path)
    return AnswersTable(
        models, target, graded, rows, tested, pairs, sampling, doubt, spellings, notes, checksum
    )


def _whole(file: Any) -> pd.DataFrame:
    chunks = list(file.chunks())
    return flatten(pd.concat([chunk for chunk in chunks if len(chunk)] or chunks), file.name).cells


def _with_labels(frame: pd.DataFrame, path: Path, source: str, hints: Hints) -> pd.DataFrame:
    """Add the columns of a table of labels, matching its rows by the log's id."""
    id_column = next((name for name in model_logs.IDS if name in frame), None)
    if id_column is None:
        raise InputError(
            f"--data.labels matches rows by {' or '.join(model_logs.IDS)}, and {source} has "
            "neither. Put the labels in that table."
        )
    labels = _whole(TableFile(path, [id_column], replace(hints, sheet=None)))
    ids = as_text(labels.pop(find_column(id_column, labels.columns, str(path))))
    repeated = ids[ids.duplicated()]
    if len(repeated):
        raise InputError(
            f"row {repeated.index[0]} of {path} repeats the {id_column} {repeated.iloc[0][:60]!r}. "
            "Keep one row for each."
        )
    shared = labels.columns.intersection(frame.columns)
    if len(shared):
        raise InputError(
            f"both {path} and {source} have a column {shared[0]!r}. Rename it in {path}."
        )
    matched = labels.set_axis(pd.Index(ids)).reindex(pd.Index(as_text(frame[id_column])))
    return pd.concat([frame, matched.set_axis(frame.index)], axis=1)


def _with_defaults(
    model: ModelColumns, log: pd.DataFrame | None, data: AnswersData
) -> ModelColumns:
    """Complete a single model. In a `log` of its own, it has the derived answer and signals."""
    if log is not None:
        varying = [name for name in model_logs.SIGNALS if log[name].nunique() > 1]
        answer = model.answer or model_logs.ANSWER
        model = replace(model, answer=answer, signals=model.signals or varying)
    if not model.signals:
        raise InputError("name the columns that hold the signals, as in --data.signals A,B,C.")
    if data.target and not model.answer:
        raise InputError("--data.target needs --data.answer COLUMN, which is compared with it.")
    return model


def _found(model: ModelColumns, columns: list[str], source: str) -> ModelColumns:
    """Return the model with each column as the table spells it, and with any prefix looked up."""

    def find(name: str | None) -> Any:
        return name and find_column(name, columns, source)

    classes = {name: find(column) for name, column in model.classes.items()}
    if isinstance(model.probabilities, str):
        prefix = model.probabilities
        classes = {x.removeprefix(prefix): x for x in columns if x.startswith(prefix)}
        if len(classes) < 2:
            raise InputError(
                f"the probabilities of {model.name!r} need a column for each class, and {source} "
                f"has {len(classes)} whose name starts with {prefix!r}. For one column of two "
                "classes, write probabilities: {yes: COLUMN, no: null}."
            )
    return replace(
        model,
        answer=find(model.answer),
        correct=find(model.correct),
        signals=list(dict.fromkeys(map(find, model.signals))),
        probabilities=classes or None,
        price={"column": find(model.price_column)} if model.price_column else model.price,
    )


def _require_no_labels_as_inputs(models: Sequence[ModelColumns], target: str | None) -> None:
    """Refuse a label among the inputs, and a column that two models share."""
    labels = {target, *(model.correct for model in models)}
    owners: dict[str, str] = {}
    for model in models:
        for name in model.reply_columns:
            if name in labels:
                raise InputError(
                    f"{name!r} is a label, so it cannot also be an answer or a signal of "
                    f"{model.name!r}. Leave it out there."
                )
        for name in filter(None, [*model.reply_columns, model.correct]):
            if owners.setdefault(name, model.name) != model.name:
                raise InputError(
                    f"both {owners[name]!r} and {model.name!r} have the column {name!r}. A filled "
                    "cell shows that a model has been asked, so give each its own columns."
                )


def _labelled_rows(
    cells: ReplyCells, models: Sequence[ModelColumns], grades: np.ndarray, target: str | None
) -> np.ndarray:
    """Return a mask of the rows that have a label. Refuse a row that grades only some answers."""
    source = cells.parser.source
    ungraded = np.isnan(grades)
    labelled = ~ungraded.all(1)
    label = target or models[0].correct
    if not labelled.any():
        raise InputError(f"{source} has no row with a {label!r}. Bring labelled rows.")
    lacking = np.argwhere(ungraded & labelled[:, None])
    if len(lacking):
        row, model = lacking[0]
        raise InputError(
            f"in {cells.place(row)}, {models[model].correct!r} is empty, though other answers "
            "there are graded. Fill it in, or empty the others."
        )
    if not labelled.all():
        warn(
            f"{label!r} is empty in {pluralize(int((~labelled).sum()), 'row')} of {source}, "
            f"starting at row {cells.cells.index[labelled.argmin()]}. Such rows are left out."
        )
    return labelled


def _check_replies(
    cells: ReplyCells, model: ModelColumns, reply: Replies, right: np.ndarray, labelled: np.ndarray
) -> None:
    source = cells.parser.source
    answered = labelled & reply.answered
    name = repr(model.name) if model.name != ONLY_MODEL else model.name
    if not answered.any():
        raise InputError(
            f"{name} has no usable reply in {format_names(model.reply_columns)} of {source}. Name "
            "the columns that hold its answers and its numbers."
        )
    empty = labelled & ~reply.asked
    if empty.any():
        warn(
            f"{name} has no reply in {pluralize(int(empty.sum()), 'labelled row')}, such as "
            f"{cells.place(int(empty.argmax()))}. Each counts as a call that has failed."
        )
    for signal, values in zip(model.signals, reply.signals[answered].T, strict=False):
        distinct = np.unique(values)
        if len(distinct) == 1:
            value = "a number in no row" if np.isnan(distinct[0]) else f"always {distinct[0]:g}"
            raise InputError(
                f"in {source}, the signal {signal!r} is {value}, so it cannot tell right answers "
                "from wrong ones. Leave it out."
            )
        warn_of_leaking_signal(signal, values, right[answered])
    counts = np.bincount(right[answered], minlength=2)
    if counts.min() < _FEW_OF_A_GRADE:
        warn(
            f"{name} has {counts[1]:,} right and {counts[0]:,} wrong answers in {source}, so its "
            "chances are a guess. Check that the labels are spelt as the answers are."
        )


def _copies(graded: GradedReplies) -> np.ndarray | None:
    signals = np.concatenate([reply.signals for reply in graded.replies], axis=1)
    if not signals.size:
        return None
    return find_score_copies(as_features(signals), graded.right[:, 0].astype(np.int64))


def _split(
    data: AnswersData, seed: int, rows: int, units: np.ndarray | None, times: pd.Series, source: str
) -> tuple[np.ndarray, list[splits.Pair]]:
    """Return the test mask, and the pairs of `AnswersTable`. No label affects them."""
    alike = np.zeros(rows, np.int64)
    scheme = splits.SplitScheme(seed, _FOLDS, 0, data.test_size)
    tested, folds = splits.stratified(scheme, alike, units)
    if data.time_column and data.test_size:
        tested, _ = splits.in_time(scheme, times.to_numpy())
    pairs = [(~tested, tested)] if data.test_size else folds
    is_empty = not all(fitted.any() and held_out.any() for fitted, held_out in pairs)
    if is_empty or (~tested).sum() < _FEWEST_ROWS:
        raise InputError(
            f"{source} has too few labelled rows, or groups, to split. Fitting takes at least "
            f"{_FEWEST_ROWS} rows. Bring more."
        )
    return tested, pairs
