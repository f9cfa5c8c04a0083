"""Reading a table of another model's scores and the true classes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.config.scores import ScoresData
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits
from abstain.tables.amounts import AmountReader, check_scores
from abstain.tables.checksums import file_checksum
from abstain.tables.columns import Column, encode
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, codes, find_column, format_names, loose_name
from abstain.tables.parser import ColumnParser
from abstain.tables.prices import find_class
from abstain.tables.records import LabelledTable, class_names
from abstain.tables.schema import Schema

_POSITIVE = ("1", "yes")  # as `loose_name` spells them, so True too


@dataclass(frozen=True)
class ScoresTable:
    """The labelled rows. `rows` has their places in the file, and `tested` marks the test split."""

    schema: Schema
    features: np.ndarray
    targets: np.ndarray
    amounts: np.ndarray
    rows: np.ndarray
    tested: np.ndarray
    notes: list[str]
    checksum: str

    def split(self) -> dict[str, np.ndarray]:
        """Return the rows of each split, for a run to store. None of them trains."""
        rows = self.rows.astype(np.int32)
        return {"train": rows[:0], "val": rows[~self.tested], "test": rows[self.tested]}


def read_scores(
    data: ScoresData, seed: int, amounts: list[str], frame: FrameTable | None = None
) -> ScoresTable:
    """Read and split the file that `data` names, or a `frame` in its place."""
    hints = Hints(data.encoding, data.sheet, data.decimal, data.date_order, prefix="--data.")
    table = LabelledTable(frame or Path(data.path), data.target, hints)
    labels, semicolons = table.labels.iloc[table.rows], table.file.semicolons
    classes = class_names(labels)
    names, classes, given = (_of_scores if data.scores else _of_answer)(data, table, classes)
    kinds = dict.fromkeys(names, "number") | ({} if data.scores else {names[0]: "category"})
    parser = ColumnParser(table.source, hints)
    typed = parser.typed(table.cells, kinds, semicolons)
    if not data.scores:
        given["top"] = next((top for top in (1, 5, 10) if typed[names[1]].max() <= top), 100)
        if len(others := typed[names[0]][codes(typed[names[0]], classes) < 0]):
            warn(
                f"in {pluralize(len(others), 'row')}, {names[0]!r} is no class, such as "
                f"{format_names(list(others.unique()), 3)}. That counts as no answer."
            )
    check_scores(typed, given, table.source)
    columns = [_column(name, kind, classes, parser) for name, kind in kinds.items()]
    features, targets = encode(typed, columns), codes(labels, classes)
    tested, how = _split(data, table, parser, targets, seed)

    counts = np.bincount(targets[~tested], minlength=len(classes))
    if rare := [name for name, count in zip(classes, counts, strict=True) if count < 5]:
        warn(f"with under 5 rows to calibrate on, the chance of {format_names(rare)} is a guess.")
    of = f" of {classes[given['positive']]!r}" if "positive" in given else ""
    notes = [
        f"{Path(data.path).name}: {pluralize(len(labels), 'row')}, {len(classes)} classes in "
        f"{table.target!r} ({format_names(classes)}).",
        f"The model's {given['kind']}{of}: {format_names(names)}.",
        f"Split, {how}: {(~tested).sum():,} rows to calibrate on, and {tested.sum():,} to test on.",
    ]
    shape = [features.shape[1]]
    schema = Schema(classes, shape, "float32", columns=columns, target=table.target, scores=given)
    values = AmountReader(amounts, table.source, hints).read(table.cells, typed, semicolons)
    checksum = frame.checksum() if frame else file_checksum([Path(data.path)])
    return ScoresTable(schema, features, targets, values, table.rows, tested, notes, checksum)


def _of_scores(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], list[str], dict[str, Any]]:
    """Return the columns in the order of the classes, with any class that has only a column."""
    prefix, given = (
        (data.scores or "").casefold(),
        {"kind": "logits" if data.logits else "probabilities"},
    )
    columns = [str(name) for name in table.cells.columns]
    names = [name for name in columns if name.casefold() == prefix]
    names = names or [name for name in columns if name.casefold().startswith(prefix)]
    if not names:
        raise InputError(
            f"no column of {table.source} starts with {data.scores!r}. It has "
            f"{format_names(columns, most=12)}."
        )
    if len(names) == 1 and len(classes) == 2:
        return names, classes, {**given, "positive": _positive(data, names[0], classes)}
    if data.positive:
        raise InputError("--data.positive is for one column of two classes. Leave it out.")
    endings = pd.Series([name[len(prefix) :] for name in names], dtype="string")
    found = codes(endings, classes).tolist()
    if lacking := [name for number, name in enumerate(classes) if found.count(number) != 1]:
        raise InputError(
            f"{table.source} must have one column for the class {lacking[0]!r}, named "
            f"{data.scores}{lacking[0]}. It has {format_names(names, most=12)}."
        )
    order = [*map(found.index, range(len(classes))), *(n for n, k in enumerate(found) if k < 0)]
    return [names[n] for n in order], [*classes, *endings[order[len(classes) :]]], given


def _positive(data: ScoresData, column: str, classes: list[str]) -> int:
    """Return the class that a lone column is for: as given, as its name ends, or as is usual."""
    if data.positive:
        return classes.index(find_class(data.positive, classes, "--data.positive"))
    ending = pd.Series([column[len(data.scores or "") :] or column.rpartition("_")[2]])
    if (number := int(codes(ending, classes)[0])) >= 0:
        return number
    names = list(map(loose_name, classes))
    if sorted(names) in (["0", "1"], ["-1", "1"], ["no", "yes"]):
        return int(names[1] in _POSITIVE)
    raise InputError(
        f"{column!r} may be the score of {classes[0]!r} or of {classes[1]!r}. Say which with "
        "--data.positive."
    )


def _of_answer(
    data: ScoresData, table: LabelledTable, classes: list[str]
) -> tuple[list[str], list[str], dict[str, Any]]:
    given = data.answer or "", data.confidence or ""
    names = [find_column(name, table.cells.columns, table.source) for name in given]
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


def _split(
    data: ScoresData, table: LabelledTable, parser: ColumnParser, targets: np.ndarray, seed: int
) -> tuple[np.ndarray, str]:
    scheme, groups, how = splits.SplitScheme(seed, 1, 0.5, data.test_size), None, "stratified"
    if key := data.group_column or data.time_column:
        name = find_column(key, table.cells.columns, table.source)
        kind = "category" if data.group_column else kind_of(table.cells[name])
        values = parser.typed(table.cells, {name: kind}, table.file.semicolons)[name]
        if (values.isna() | (values == "")).any() or (data.time_column and kind == "category"):
            what = "a group" if data.group_column else "a date or a number"
            raise InputError(f"{name!r} decides the split, so each row must have {what} there.")
        groups, how = (
            pd.factorize(values)[0],
            "by group" if data.group_column else "in order of time",
        )
    if data.time_column:
        tested = splits.in_time(scheme, values.to_numpy())[0]
    else:
        tested = splits.stratified(scheme, targets, groups)[0]
    if (~tested).sum() < 2 or (data.test_size and not tested.any()):
        raise InputError(f"{table.source} has too few rows to split. Bring more.")
    return tested, how
