"""New data as a model takes it, a part at a time, in NumPy."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.amounts import AmountReader, check_scores
from abstain.tables.checksums import fingerprints
from abstain.tables.clean import CleanColumns
from abstain.tables.columns import (
    MOST_CATEGORIES,
    Column,
    encode_values,
    gaps_among,
    kinds_of,
    values_of,
)
from abstain.tables.delimited import ALL_HINTS, Hints
from abstain.tables.files import TableFile, column_names
from abstain.tables.frames import as_frame, is_frame
from abstain.tables.image_files import (
    class_of,
    file_fingerprints,
    find_images,
    name_in,
    read_images,
)
from abstain.tables.names import as_text, format_names, positions, select
from abstain.tables.parser import ColumnParser
from abstain.tables.rates import MOST_VALUES
from abstain.tables.schema import Schema
from abstain.tables.text import token_width, warn_of_cuts

_ROWS, _IMAGES, _NGRAMS = 4096, 32, 2**16  # ONNX gathers a vector for each n-gram of a part


@dataclass(frozen=True)
class InputBatch:
    """Some inputs for the network. `index` has their rows' labels, and `ids` columns to pass on."""

    inputs: Any
    index: pd.Index
    ids: pd.DataFrame | None = None
    amounts: np.ndarray | None = None  # the columns that the costs go by
    labels: pd.Series | None = None
    seen: np.ndarray | None = None  # fingerprints, of labelled data
    typed: pd.DataFrame | None = None  # the parsed cells of a labelled table
    extras: pd.DataFrame | None = None  # the cells of those optional columns that are there


@dataclass(frozen=True)
class InputReader:
    schema: Schema
    hints: Hints
    ids: Sequence[str] = ()
    labelled: bool = False
    amounts: Sequence[str] = ()
    optional: Sequence[str] = ()

    def parts(self, data: Any) -> Iterator[InputBatch]:
        """Yield batches from a path, a DataFrame, or an array of the network's own inputs."""
        columns, shape = self.schema.columns, self.schema.raw_shape
        if self.amounts and not columns:
            raise InputError(
                f"the costs go by the column {self.amounts[0]!r}, which needs a table."
            )
        if is_frame(data) and columns:
            self.hints.warn_if_given("encoding sheet", "on a frame")
            frame = as_frame(data)
            if (names := column_names(given := frame.columns.tolist(), "the frame")) != given:
                frame = frame.set_axis(names, axis=1)
            return self._table(iter([frame]), "the frame", columns)
        if not columns:
            self.hints.warn_if_given(ALL_HINTS, "where the model takes no table")
        if not shape:
            from abstain.losses.batch import count_rows  # such a model has no ONNX file

            if rows := count_rows(data):
                return iter([InputBatch(data, pd.RangeIndex(rows))])
        if shape and hasattr(data, "__dlpack__") and not columns:
            return self._array(data if isinstance(data, np.ndarray) else data.numpy(force=True))
        if isinstance(data, str | Path) and columns:
            expected = [*kinds_of(columns), *self.ids, *self.amounts, self.schema.target or ""]
            file = TableFile(Path(data), expected, self.hints, keep_empty=not self.labelled)
            return self._table(file.chunks(), str(data), columns, file)
        if isinstance(data, str | Path) and self.schema.takes_images:
            return self._images(Path(data))
        takes = f"arrays of shape {['N', *shape]}, through abstain.load(RUN).predict in Python"
        takes = takes if shape else "a batch of inputs as its loader gave them, in Python"
        takes = "a table file or a DataFrame" if columns else takes
        raise InputError(f"this model takes {takes}, and not a {type(data).__name__}.")

    def _table(
        self,
        chunks: Iterator[pd.DataFrame],
        source: str,
        columns: list[Column],
        file: TableFile | None = None,
    ) -> Iterator[InputBatch]:
        parser, unseen = ColumnParser(source, self.hints, self.schema), _UnseenValues(columns)
        reader = AmountReader(self.amounts, source, self.hints)
        clean = CleanColumns([] if self.labelled or self.schema.scores else columns)
        slots, cuts = sum(map(token_width, columns)), Counter[str]()
        size = max(1, _NGRAMS // slots) if slots else _ROWS
        for chunk in chunks:
            labels, semicolons = None, bool(file and file.semicolons)
            if self.labelled:
                labels = as_text(select(chunk, [self.schema.target or ""], source).iloc[:, 0])
                unseen.unlabelled += int((labels == "").sum())
                chunk, labels = chunk[labels != ""], labels[labels != ""]
            values, typed = clean.read(chunk), None
            if left := [each for each in columns if each["name"] not in values]:
                typed = parser.as_trained(chunk, semicolons, skip=values)
                values |= {each["name"]: values_of(typed[str(each["name"])], each) for each in left}
                if self.schema.scores:
                    check_scores(typed, self.schema.scores, source)
            unseen.note(values, typed, parser.absent)
            by_row = {
                "ids": select(chunk, self.ids, source) if self.ids else None,
                "labels": labels,
                "typed": typed if self.labelled else None,
                "extras": self._extras(chunk) if self.optional else None,
            }
            amounts = reader.read(chunk, typed, semicolons) if self.amounts else None
            for start in range(0, max(1, len(chunk)), size):
                rows = slice(start, start + size)
                arrays = [values[each["name"]][rows] for each in columns]
                features = encode_values(arrays, columns, cuts)
                known: Any = {k: x.iloc[rows] for k, x in by_row.items() if x is not None}
                known |= {} if amounts is None else {"amounts": amounts[rows]}
                known |= {"seen": fingerprints(features)} if self.labelled else {}
                yield InputBatch(features, chunk.index[rows], **known)
        unseen.report(source)
        warn_of_cuts(cuts, columns, source)
        parser.warn_of_unused_hints()

    def _extras(self, chunk: pd.DataFrame) -> pd.DataFrame:
        places = zip(self.optional, positions(self.optional, list(chunk.columns)), strict=True)
        found = {name: place for name, place in places if place >= 0}
        return chunk.iloc[:, list(found.values())].set_axis(list(found), axis=1)

    def _images(self, folder: Path) -> Iterator[InputBatch]:
        if self.ids:
            raise InputError("--id is for tables. Images are named in the column `file`.")
        one = folder.is_file() and not self.labelled
        paths, folder = (
            ([folder], folder.parent) if one else (find_images(folder, self.labelled), folder)
        )
        for start in range(0, len(paths), _IMAGES):
            some = paths[start : start + _IMAGES]
            names, index = (
                [name_in(folder, x) for x in some],
                pd.RangeIndex(start, start + len(some)),
            )
            pixels = read_images(some, self.schema.raw_shape[-1])
            batch = InputBatch(pixels, index, pd.DataFrame({"file": names}, index))
            if self.labelled:
                labels = pd.Series(list(map(class_of, names)))
                batch = replace(batch, labels=labels, seen=file_fingerprints(some))
            yield batch

    def _array(self, inputs: np.ndarray) -> Iterator[InputBatch]:
        shape, dtype = self.schema.raw_shape, np.dtype(self.schema.raw_dtype)
        alike = inputs.dtype.kind in ("f" if dtype.kind == "f" else "biu")
        if list(inputs.shape[1:]) != shape or not alike or not np.isfinite(inputs).all():
            raise InputError(
                f"this model takes finite {dtype} of shape {['N', *shape]}, "
                f"got {inputs.dtype} of shape {list(inputs.shape)}."
            )
        for start in range(0, max(1, len(inputs)), _IMAGES):
            some = inputs[start : start + _IMAGES].astype(dtype, order="C")
            yield InputBatch(some, pd.RangeIndex(start, start + len(some)))


class _UnseenValues:
    """Counts what training never showed, over all chunks, so that each column warns once."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.unlabelled, self.empty = columns, 0, 0
        self.rows = Counter[str]()
        self.values: dict[str, list[str]] = defaultdict(list)

    def note(
        self, arrays: Mapping[str, np.ndarray], typed: pd.DataFrame | None, absent: Sequence[str]
    ) -> None:
        """Take each column's `values_of`, and the `typed` cells of those that needed parsing."""
        empty = np.ones(len(next(iter(arrays.values()))), bool)
        parsed = {} if typed is None else dict(typed.items())
        for column in self.columns:
            if empty.any():
                empty &= _is_empty(arrays[column["name"]], parsed.get(column["name"]), column)
        self.empty += int(empty.sum())
        for column in (x for x in self.columns if x["name"] in parsed and x["name"] not in absent):
            values = arrays[name := column["name"]]
            if column["kind"] == "category":
                new = parsed[name][(values < 0) & ~empty]
                self.values[name] = list(dict.fromkeys([*self.values[name], *new.unique()[:3]]))[:3]
                self.rows[name] += len(new)
            elif not column["gaps"]:
                self.rows[name] += int((gaps_among(values) & ~empty).sum())

    def report(self, source: str) -> None:
        if self.unlabelled:
            warn(f"left out of {source} for want of a label: {pluralize(self.unlabelled, 'row')}.")
        if self.empty:
            warn(f"{source} has {pluralize(self.empty, 'row')} with nothing to decide by.")
        for column in (each for each in self.columns if self.rows[each["name"]]):
            where = (
                f"in {pluralize(self.rows[name := column['name']], 'row')} of {source}, {name!r}"
            )
            if column["kind"] != "category":
                filled = " The median fills it." * (column["kind"] != "text")
                warn(f"{where} has a gap, which it never had in training.{filled}")
                continue
            rare = ", or too rare," * (len(column["categories"]) in (MOST_CATEGORIES, MOST_VALUES))
            warn(
                f"{where} has a value unseen{rare} in training, such as "
                f"{format_names(self.values[name])}. The model decides by the other columns."
            )


def _is_empty(values: np.ndarray, cells: pd.Series | None, column: Column) -> np.ndarray:
    if column["kind"] != "category":
        return gaps_among(values)
    if cells is not None:
        return (cells == "").to_numpy(bool)
    return values == (column["categories"].index("") if column["gap"] == "" else -1)
