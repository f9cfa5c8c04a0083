"""Reading a table of another model's scores and the true classes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.config.scores import ScoresData
from abstain.decisions.sampling import Doubt
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits
from abstain.tables.amounts import AmountReader, check_scores
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.columns import Column, encode
from abstain.tables.copies import find_score_copies, joined
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, codes, find_column, format_names, loose_name
from abstain.tables.parser import ColumnParser
from abstain.tables.prices import find_class
from abstain.tables.records import LabelledTable, class_names
from abstain.tables.schema import Schema

_FOLDS = 5
_POSITIVE = ("1", "yes")  # as `loose_name` spells them, which turns True into "1"


@dataclass(frozen=True)
class ScoresTable:
    """The labelled rows of a table of another model's scores.

    Args:
        rows: their positions in the file.
        tested: a mask of those in the test split.
        folds: with no test split, masks of the rows to calibrate and to validate on in each fold.
        group, repeat, sampling_weight, doubt: as in a `LabelledSample`.
    """

    schema: Schema
    features: np.ndarray
    targets: np.ndarray
    amounts: np.ndarray
    rows: np.ndarray
    tested: np.ndarray
    folds: list[splits.Pair]
    group: np.ndarray | None
    repeat: np.ndarray | None
    sampling_weight: np.ndarray | None
    doubt: Doubt | None
    notes: list[str]
    checksum: str

    def split(self) -> dict[str, np.ndarray]:
        """Return the rows of each split, for a run to store. The training split is empty."""
        rows = self.rows.astype(np.int32)
        return {"train": rows[:0], "val": rows[~self.tested], "test": rows[self.tested]}


def hints_of(data: ScoresData) -> Hints:
    return Hints(data.encoding, data.sheet, data.decimal, data.date_order, prefix="--data.")


def read_scores(
    data: ScoresData, seed: int, amounts: list[str], frame: FrameTable | None = None
) -> ScoresTable:
    """Read and split the file that `data` names, or a `frame` in its place."""
    hints = hints_of(data)
    table = LabelledTable(frame or Path(data.path), data.target, hints)
    labels = table.labels.iloc[table.rows]
    semicolons = table.file.semicolons
    classes = class_names(labels)
    column_finder = _score_columns if data.scores else _answer_columns
    names, classes, settings = column_finder(data, table, classes)
    kinds = dict.fromkeys(names, "number") | ({} if data.scores else {names[0]: "category"})
    parser = ColumnParser(table.source, hints)
    typed = parser.typed(table.cells, kinds, semicolons)
    if not data.scores:
        settings["top"] = next((top for top in (1, 5, 10) if typed[names[1]].max() <= top), 100)
        answers = typed[names[0]]
        others = answers[codes(answers, classes) < 0]
        if len(others):
            warn(
                f"in {pluralize(len(others), 'row')}, {names[0]!r} is no class, such as "
                f"{format_names(list(others.unique()), 3)}. That counts as no answer."
            )
    check_scores(typed, settings, table.source)
    columns = [_column(name, kind, classes, parser) for name, kind in kinds.items()]
    features = encode(typed, columns)
    targets = codes(labels, classes)
    copies = find_score_copies(features, targets) if data.scores else None
    split_values = _split_column(data, table, parser)
    group = pd.factorize(split_values)[0] if data.group_column else None
    units = group
    if copies is not None:
        units = copies if group is None else joined(group, copies)
    scheme = splits.SplitScheme(seed, 1, 0.5, data.test_size)
    if data.time_column:
        method = "in order of time"
        tested, _ = splits.in_time(scheme, split_values.to_numpy())
    else:
        method = "by group" if data.group_column else "stratified"
        tested, _ = splits.stratified(scheme, targets, units)
    if (~tested).sum() < 2 or (data.test_size and not tested.any()):
        raise InputError(f"{table.source} has too few rows to split. Bring more.")
    folds = [] if data.test_size else _folds(table, targets, units, seed)

    counts = np.bincount(targets[~tested], minlength=len(classes))
    rare = [name for name, count in zip(classes, counts, strict=True) if count < 5]
    if rare:
        warn(f"with under 5 rows to calibrate on, the chance of {format_names(rare)} is a guess.")
    of_class = f" of {classes[settings['positive']]!r}" if "positive" in settings else ""
    notes = [
        f"{Path(data.path).name}: {pluralize(len(labels), 'row')}, {len(classes)} classes in "
        f"{table.target!r} ({format_names(classes)}).",
        f"The model's {settings['kind']}{of_class}: {format_names(names)}.",
        f"Split, {method}: {(~tested).sum():,} rows to calibrate on, and "
        f"{tested.sum():,} to test on.",
    ]
    shape = [features.shape[1]]
    schema = Schema(
        classes, shape, "float32", columns=columns, target=table.target, scores=settings
    )
    amount_values = AmountReader(amounts, table.source, hints).read(table.cells, typed, semicolons)
    if data.unlabelled and not Path(data.unlabelled).is_file():
        raise InputError(f"{data.unlabelled} is no file. Give a table as --data.unlabelled.")
    paths = [Path(path) for path in (data.path, data.unlabelled) if path]
    return ScoresTable(
        schema,
        features,
        targets,
        amount_values,
        table.rows,
        tested,
        folds,
        group,
        repeat=None if copies is None else is_repeat(copies),
        sampling_weight=table.sampling_weights[table.rows] if table.has_unequal_weights else None,
        doubt=table.doubt,
        notes=notes,
        checksum=frame.checksum() if frame else file_checksum(paths),
    )


def _score_columns(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], list[str], dict[str, Any]]:
    """Find the columns of probabilities or logits.

    Returns their names in class order, the classes, and the settings for `Schema.scores`. A class
    that has a column but never occurs as a label is added after the other classes.
    """
    prefix = (data.scores or "").casefold()
    settings = {"kind": "logits" if data.logits else "probabilities"}
    columns = [str(name) for name in table.cells.columns]
    names = [name for name in columns if name.casefold() == prefix]
    names = names or [name for name in columns if name.casefold().startswith(prefix)]
    if not names:
        raise InputError(
            f"no column of {table.source} starts with {data.scores!r}. It has "
            f"{format_names(columns, most=12)}."
        )
    if len(names) == 1 and len(classes) == 2:
        return names, classes, {**settings, "positive": _positive_class(data, names[0], classes)}
    if data.positive:
        raise InputError("--data.positive is for one column of two classes. Leave it out.")
    endings = pd.Series([name[len(prefix) :] for name in names], dtype="string")
    column_classes = codes(endings, classes).tolist()
    lacking = [name for number, name in enumerate(classes) if column_classes.count(number) != 1]
    if lacking:
        raise InputError(
            f"{table.source} must have one column for the class {lacking[0]!r}, named "
            f"{data.scores}{lacking[0]}. It has {format_names(names, most=12)}."
        )
    extra_columns = [column for column, code in enumerate(column_classes) if code < 0]
    order = [*map(column_classes.index, range(len(classes))), *extra_columns]
    return [names[column] for column in order], [*classes, *endings[extra_columns]], settings


def _positive_class(data: ScoresData, column: str, classes: list[str]) -> int:
    """Return the index of the class that a single score column refers to.

    It is `data.positive` if set, else the class that the column's name ends with, else the
    conventional positive class, such as 1 or yes.
    """
    if data.positive:
        return classes.index(find_class(data.positive, classes, "--data.positive"))
    ending = pd.Series([column[len(data.scores or "") :] or column.rpartition("_")[2]])
    index = int(codes(ending, classes)[0])
    if index >= 0:
        return index
    names = list(map(loose_name, classes))
    if sorted(names) in (["0", "1"], ["-1", "1"], ["no", "yes"]):
        return int(names[1] in _POSITIVE)
    raise InputError(
        f"{column!r} may be the score of {classes[0]!r} or of {classes[1]!r}. Say which with "
        "--data.positive."
    )


def _answer_columns(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], list[str], dict[str, Any]]:
    """Find the answer and confidence columns. Returns the same three things as `_of_scores`."""
    requested = data.answer or "", data.confidence or ""
    names = [find_column(name, table.cells.columns, table.source) for name in requested]
    if (codes(as_text(table.cells[names[0]]), classes) < 0).all():
        raise InputError(
            f"no answer in {names[0]!r} of {table.source} is among the classes, "
            f"{format_names(classes)}. Spell them alike."
        )
    return names, classes, {"kind": "answer"}


def _column(name: str, kind: str, classes: list[str], parser: ColumnParser) -> Column:
    if kind == "category":
        return {"name": name, "kind": kind, "categories": classes, "gap": None}
    parts = [{"part": "value", "fill": 0.0, "offset": 0.0}]
    spelling = asdict(parser.spellings[name])
    return {"name": name, "kind": kind, "parts": parts, "gaps": False, "spelling": spelling}


def _split_column(data: ScoresData, table: LabelledTable, parser: ColumnParser) -> pd.Series:
    """Return the parsed column of groups or times. It is empty if the config names neither."""
    split_column = data.group_column or data.time_column
    if not split_column:
        return pd.Series()
    name = find_column(split_column, table.cells.columns, table.source)
    kind = "category" if data.group_column else kind_of(table.cells[name])
    values = parser.typed(table.cells, {name: kind}, table.file.semicolons)[name]
    if (values.isna() | (values == "")).any() or (data.time_column and kind == "category"):
        what = "a group" if data.group_column else "a date or a number"
        raise InputError(f"{name!r} decides the split, so each row must have {what} there.")
    return values


def _folds(
    table: LabelledTable, targets: np.ndarray, units: np.ndarray | None, seed: int
) -> list[splits.Pair]:
    _, folds = splits.stratified(splits.SplitScheme(seed, _FOLDS, 0, 0), targets, units)
    folds = [(calibrating, held_out) for calibrating, held_out in folds if held_out.any()]
    if len(folds) < 2:
        raise InputError(f"{table.source} has too few groups to split. Bring more.")
    return folds
