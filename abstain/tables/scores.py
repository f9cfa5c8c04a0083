"""Reading a table of another model's scores and the true classes."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from abstain.config.scores import ScoresData
from abstain.decisions.sampling import Doubt
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits
from abstain.tables.amounts import AmountReader, describe_amounts
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.columns import Column, encode
from abstain.tables.copies import find_score_copies, joined
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, codes, find_column, format_names, loose_name, positions
from abstain.tables.parser import ColumnParser
from abstain.tables.prices import find_class
from abstain.tables.records import LabelledTable, class_names
from abstain.tables.schema import Schema
from abstain.tables.score_cells import (
    complete_scores,
    number_columns,
    parse_scores,
    warn_of_unscored,
)
from abstain.tables.score_format import NO_SCORE, ScoreFormat, infer_format

_FOLDS = 5
_POSITIVE = ("1", "yes")  # as `loose_name` spells them, which turns True into "1"


@dataclass(frozen=True)
class ScoresTable:
    """The labelled rows of a table of another model's scores.

    Args:
        rows: their positions in the file.
        tested: a mask of those in the test split.
        folds: with no test split, masks of the rows to calibrate and to validate on in each fold.
        group, repeat, sampling_weight, blanks, doubt: as in a `LabelledSample`.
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
    blanks: np.ndarray | None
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
    names, classes, declared = column_finder(data, table, classes)
    kinds = dict.fromkeys(names, "number") | ({} if data.scores else {names[0]: "category"})
    parser = ColumnParser(table.source, hints)
    typed = parse_scores(parser, table.cells, kinds, semicolons)
    score_format = infer_format(declared, typed[number_columns(typed, declared)].to_numpy())
    typed = complete_scores(typed, score_format, table.source)
    _check_unscored(typed, table.source)
    if not data.scores:
        answers = typed[names[0]]
        others = answers[(codes(answers, classes) < 0) & (answers != "")]
        if len(others):
            warn(
                f"in {pluralize(len(others), 'row')}, {names[0]!r} is no class, such as "
                f"{format_names(list(others.unique()), 3)}. Such rows go to review."
            )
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
        raise InputError(f"{table.source} has too few rows to split. Add more.")
    folds = [] if data.test_size else _folds(table, targets, units, seed)

    counts = np.bincount(targets[~tested], minlength=len(classes))
    rare = [name for name, count in zip(classes, counts, strict=True) if count < 5]
    if rare:
        warn(
            f"with under 5 rows to calibrate on, the probability of {format_names(rare)} is "
            "unreliable."
        )
    notes = [
        f"{Path(data.path).name}: {pluralize(len(labels), 'row')}, {len(classes)} classes in "
        f"{table.target!r} ({format_names(classes)}).",
        f"The model's {_describe(score_format, classes)}: {format_names(names)}.",
        f"Split, {method}: {(~tested).sum():,} rows to calibrate on, and "
        f"{tested.sum():,} to test on.",
    ]
    schema = Schema(
        classes,
        [features.shape[1]],
        "float32",
        columns=columns,
        target=table.target,
        scores=asdict(score_format),
        amount_columns=describe_amounts(amounts, table, parser),
    )
    amount_reader = AmountReader(amounts, table.source, hints, schema)
    amount_values = amount_reader.read(table.cells, typed, semicolons)
    if data.unlabelled and not Path(data.unlabelled).is_file():
        raise InputError(f"{data.unlabelled} is not a file. Give a table as --data.unlabelled.")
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
        sampling_weight=table.sampling.weights[table.rows] if table.has_unequal_weights else None,
        blanks=table.sampling.blanks(table.rows, tested if data.time_column else None),
        doubt=table.sampling.doubt,
        notes=notes,
        checksum=frame.checksum() if frame else file_checksum(paths),
    )


def _check_unscored(typed: pd.DataFrame, source: str) -> None:
    """Warn of rows with no usable score, and refuse a table in which most rows have none."""
    unscored = typed.index[typed.iloc[:, -1] == NO_SCORE]
    if 2 * len(unscored) > len(typed):
        raise InputError(
            f"most rows of {source}, such as row {unscored[0]}, have no usable score in "
            f"{format_names(list(typed.columns))}. Name the columns that hold the model's numbers."
        )
    if len(unscored):
        warn_of_unscored(unscored, source)


def _describe(score_format: ScoreFormat, classes: list[str]) -> str:
    """Say what the columns are read as."""
    if score_format.kind == "answer":
        scale = "as a logarithm" if score_format.logarithms else f"from 0 to {score_format.top}"
        return f"answer, and its confidence {scale}"
    name = "log-probabilities" if score_format.logarithms else score_format.kind
    if score_format.positive is None:
        return name
    return f"{name} of {classes[score_format.positive]!r}"


def _score_columns(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], list[str], ScoreFormat]:
    """Find the columns of probabilities or logits.

    Returns their names in class order, the classes, and the format that the config declares. A
    class that has a column but never occurs as a label is added after the other classes.
    """
    kind = "logits" if data.logits else "probabilities"
    names, prefix = _named_columns(data, table, classes)
    if len(names) == 1 and len(classes) == 2:
        return names, classes, ScoreFormat(kind, _positive_class(data, names[0], prefix, classes))
    if data.positive:
        raise InputError("--data.positive is for one column of two classes. Leave it out.")
    endings = pd.Series([name[len(prefix) :] for name in names], dtype="string")
    column_classes = codes(endings, classes).tolist()
    lacking = [name for number, name in enumerate(classes) if column_classes.count(number) != 1]
    if lacking:
        raise InputError(
            f"{table.source} must have one column for the class {lacking[0]!r}, named "
            f"{prefix}{lacking[0]}. It has {format_names(names, most=12)}."
        )
    extra_columns = [column for column, code in enumerate(column_classes) if code < 0]
    order = [*map(column_classes.index, range(len(classes))), *extra_columns]
    ordered_names = [names[column] for column in order]
    return ordered_names, [*classes, *endings[extra_columns]], ScoreFormat(kind)


def _named_columns(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], str]:
    """Return the columns that `data.scores` names, and the prefix before the class in each name."""
    assert data.scores
    columns = [str(name) for name in table.cells.columns]
    requested = data.scores
    if isinstance(requested, str):
        split_columns = positions(filter(None, [data.group_column, data.time_column]), columns)
        candidates = [name for place, name in enumerate(columns) if place not in split_columns]
        prefix = requested.casefold()
        names = [name for name in candidates if name.casefold() == prefix]
        names = names or [name for name in candidates if name.casefold().startswith(prefix)]
        if names:
            return names, requested
        if "," not in requested:
            raise InputError(
                f"no column of {table.source} starts with {requested!r}. It has "
                f"{format_names(columns, most=12)}."
            )
        requested = requested.split(",")
    names = list(dict.fromkeys(find_column(name, columns, table.source) for name in requested))
    if (codes(pd.Series(names), classes) >= 0).any():
        return names, ""
    starts = [names[0][: end + 1] for end, letter in enumerate(names[0]) if not letter.isalnum()]
    prefixes = [start for start in starts if all(name.startswith(start) for name in names)]
    return names, max(prefixes, key=len, default="")


def _positive_class(data: ScoresData, column: str, prefix: str, classes: list[str]) -> int:
    """Return the index of the class that a single score column refers to.

    It is `data.positive` if set, else the class that the column's name ends with, else the
    conventional positive class, such as 1 or yes.
    """
    if data.positive:
        return classes.index(find_class(data.positive, classes, "--data.positive"))
    ending = pd.Series([column[len(prefix) :] or column.rpartition("_")[2]])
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
) -> tuple[list[str], list[str], ScoreFormat]:
    """Find the answer and confidence columns. Returns what `_score_columns` does."""
    requested = data.answer or "", data.confidence or ""
    names = [find_column(name, table.cells.columns, table.source) for name in requested]
    if (codes(as_text(table.cells[names[0]]), classes) < 0).all():
        raise InputError(
            f"no answer in {names[0]!r} of {table.source} is among the classes, "
            f"{format_names(classes)}. Spell them alike."
        )
    return names, classes, ScoreFormat("answer")


def _column(name: str, kind: str, classes: list[str], parser: ColumnParser) -> Column:
    if kind == "category":
        return {"name": name, "kind": kind, "categories": classes, "gap": None}
    parts = [{"part": "value", "fill": NO_SCORE, "offset": 0.0}]
    spelling = parser.spellings[name].to_dict()
    return {"name": name, "kind": kind, "parts": parts, "gaps": False, "spelling": spelling}


def _split_column(data: ScoresData, table: LabelledTable, parser: ColumnParser) -> pd.Series:
    """Return the parsed column of groups or times. It is empty if the config names neither."""
    name = data.group_column or data.time_column
    if not name:
        return pd.Series()
    is_time = bool(data.time_column)
    return parse_split_column(name, is_time, table.cells, parser, table.file.semicolons)


def parse_split_column(
    name: str, is_time: bool, cells: pd.DataFrame, parser: ColumnParser, semicolons: bool = False
) -> pd.Series:
    """Parse the column of groups or of times that decides a split. Refuse any gap in it."""
    name = find_column(name, cells.columns, parser.source)
    kind = kind_of(cells[name]) if is_time else "category"
    values = parser.typed(cells, {name: kind}, semicolons)[name]
    if (values.isna() | (values == "")).any() or (is_time and kind == "category"):
        what = "a date or a number" if is_time else "a group"
        raise InputError(f"{name!r} decides the split, so each row must have {what} there.")
    return values


def _folds(
    table: LabelledTable, targets: np.ndarray, units: np.ndarray | None, seed: int
) -> list[splits.Pair]:
    _, folds = splits.stratified(splits.SplitScheme(seed, _FOLDS, 0, 0), targets, units)
    folds = [(calibrating, held_out) for calibrating, held_out in folds if held_out.any()]
    if len(folds) < 2:
        raise InputError(f"{table.source} has too few groups to split. Add more.")
    return folds
