"""Reading new data and encoding it for a model, a batch at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.runtime.batches import count_rows
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.amounts import AmountReader
from abstain.tables.checksums import fingerprints
from abstain.tables.clean import CleanColumns
from abstain.tables.columns import (
    Column,
    encode_values,
    gaps_among,
    kinds_of,
    values_of,
)
from abstain.tables.delimited import ALL_HINTS, Hints
from abstain.tables.files import FrameTable, TableFile
from abstain.tables.frames import as_frame, is_frame
from abstain.tables.image_files import (
    file_fingerprints,
    find_images,
    name_in,
    read_images,
)
from abstain.tables.names import format_names, positions, select
from abstain.tables.nested import with_parts
from abstain.tables.schema import Schema
from abstain.tables.score_cells import parser_for
from abstain.tables.text import token_width, warn_of_cuts

_ROWS_AT_ONCE = 4096
_IMAGES_AT_ONCE = 32
_NGRAMS_AT_ONCE = 2**16  # an ONNX graph gathers a vector for each n-gram of a batch


@dataclass(frozen=True)
class InputBatch:
    """A batch of rows, encoded for a scorer.

    Args:
        index: the rows' line numbers, or their labels in the caller's frame.
        ids: columns to copy to the output. For images, this is the column `file`.
        amounts: the columns on which the prices depend.
        hashes: a hash of each row, if the reader has `hashed` set.
        values: a table's parsed cells, if the reader has `hashed` set.
        extras: the cells of the reader's `optional` columns that are in the table.
    """

    inputs: Any
    index: pd.Index
    ids: pd.DataFrame | None = None
    amounts: np.ndarray | None = None
    hashes: np.ndarray | None = None
    values: pd.DataFrame | None = None
    extras: pd.DataFrame | None = None


@dataclass(frozen=True)
class InputReader:
    """Reads and encodes new data as a model's schema says.

    Args:
        ids, amounts: columns that the table must have, for the `InputBatch` fields of those names.
        optional: columns to keep if the table has them.
        needs_labels: whether a table must have the target column, and images a class's folder.
        keep_empty: whether to keep the rows of a file whose cells are all empty.
        hashed: whether to hash each row.
    """

    schema: Schema
    hints: Hints
    ids: Sequence[str] = ()
    amounts: Sequence[str] = ()
    optional: Sequence[str] = ()
    needs_labels: bool = False
    keep_empty: bool = True
    hashed: bool = False

    def batches(self, data: Any) -> Iterator[InputBatch]:
        """Yield batches from a path, a DataFrame, or an array of the network's own inputs."""
        if self.schema.columns:
            return self._table(self.open_table(data), self.schema.columns)
        if self.amounts:
            raise InputError(
                f"the costs go by the column {self.amounts[0]!r}, which needs a table."
            )
        self.hints.warn_if_given(ALL_HINTS, "where the model takes no table")
        shape = self.schema.raw_shape
        if not shape:
            rows = count_rows(data)
            if not rows:
                raise _wrong_input("a batch of inputs as its loader gave them, in Python", data)
            return iter([InputBatch(data, pd.RangeIndex(rows))])
        if hasattr(data, "__dlpack__"):
            return self._array(data if isinstance(data, np.ndarray) else data.numpy(force=True))
        if isinstance(data, str | Path) and self.schema.takes_images:
            return self._images(Path(data))
        arrays = f"arrays of shape {['N', *shape]}, through abstain.load(RUN).predict in Python"
        raise _wrong_input(arrays, data)

    def open_table(self, data: Any) -> TableFile | FrameTable:
        """Return the table from which `batches` reads, for a model that takes one."""
        if is_frame(data):
            return FrameTable(as_frame(data), "the frame", self.hints)
        if not isinstance(data, str | Path):
            raise _wrong_input("a table file or a DataFrame", data)
        features = kinds_of(self.schema.columns or [])
        expected = [*features, *self.ids, *self.amounts, self.schema.target or ""]
        return TableFile(Path(data), expected, self.hints, keep_empty=self.keep_empty)

    def _table(self, table: TableFile | FrameTable, columns: list[Column]) -> Iterator[InputBatch]:
        source = table.name
        parser = parser_for(source, self.hints, self.schema)
        amount_reader = AmountReader(self.amounts, source, self.hints, self.schema)
        clean = CleanColumns([] if self.schema.scores else columns)  # which need no parsing
        unseen = _UnseenValues(columns, are_scores=bool(self.schema.scores))
        cut_texts = Counter[str]()
        names = [column["name"] for column in columns]
        ngrams = sum(map(token_width, columns))
        batch_size = max(1, _NGRAMS_AT_ONCE // ngrams) if ngrams else _ROWS_AT_ONCE
        other_names = [*self.ids, *self.amounts, *self.optional, self.schema.target or ""]

        for nested_chunk in table.chunks():
            chunk = with_parts(nested_chunk, source, columns, other_names)
            if self.needs_labels:
                select(chunk, [self.schema.target or ""], source)
            values = clean.read(chunk)
            unparsed = [column for column in columns if column["name"] not in values]
            typed = None
            if unparsed:
                typed = parser.as_trained(chunk, table.semicolons, skip=values)
                values |= {
                    column["name"]: values_of(typed[str(column["name"])], column)
                    for column in unparsed
                }
            unseen.note(values, typed)
            ids = select(chunk, self.ids, source) if self.ids else None
            extras = self._extras(chunk) if self.optional else None
            amounts = amount_reader.read(chunk, typed, table.semicolons) if self.amounts else None

            for start in range(0, max(1, len(chunk)), batch_size):
                rows = slice(start, start + batch_size)
                arrays = [values[name][rows] for name in names]
                features = encode_values(arrays, columns, cut_texts)
                yield InputBatch(
                    features,
                    chunk.index[rows],
                    ids=None if ids is None else ids.iloc[rows],
                    amounts=None if amounts is None else amounts[rows],
                    hashes=fingerprints(features) if self.hashed else None,
                    values=pd.DataFrame(dict(zip(names, arrays, strict=True)))
                    if self.hashed
                    else None,
                    extras=None if extras is None else extras.iloc[rows],
                )
        unseen.report(source)
        warn_of_cuts(cut_texts, columns, source)
        parser.warn_of_unused_hints()

    def _extras(self, chunk: pd.DataFrame) -> pd.DataFrame:
        places = zip(self.optional, positions(self.optional, list(chunk.columns)), strict=True)
        present = {name: place for name, place in places if place >= 0}
        return chunk.iloc[:, list(present.values())].set_axis(list(present), axis=1)

    def _images(self, folder: Path) -> Iterator[InputBatch]:
        if self.ids:
            raise InputError("--id is for tables. Images are named in the column `file`.")
        if folder.is_file() and not self.needs_labels:
            paths = [folder]
            folder = folder.parent
        else:
            paths = find_images(folder, self.needs_labels)
        for start in range(0, len(paths), _IMAGES_AT_ONCE):
            batch = paths[start : start + _IMAGES_AT_ONCE]
            index = pd.RangeIndex(start, start + len(batch))
            yield InputBatch(
                read_images(batch, self.schema.raw_shape[-1]),
                index,
                ids=pd.DataFrame({"file": [name_in(folder, path) for path in batch]}, index),
                hashes=file_fingerprints(batch) if self.hashed else None,
            )

    def _array(self, inputs: np.ndarray) -> Iterator[InputBatch]:
        shape = self.schema.raw_shape
        dtype = np.dtype(self.schema.raw_dtype)
        same_kind = inputs.dtype.kind in ("f" if dtype.kind == "f" else "biu")
        if list(inputs.shape[1:]) != shape or not same_kind or not np.isfinite(inputs).all():
            raise InputError(
                f"this model takes finite {dtype} of shape {['N', *shape]}, "
                f"got {inputs.dtype} of shape {list(inputs.shape)}."
            )
        for start in range(0, max(1, len(inputs)), _IMAGES_AT_ONCE):
            batch = inputs[start : start + _IMAGES_AT_ONCE].astype(dtype, order="C")
            index = pd.RangeIndex(start, start + len(batch))
            yield InputBatch(batch, index, hashes=fingerprints(batch) if self.hashed else None)


def _wrong_input(expected: str, data: Any) -> InputError:
    return InputError(f"this model takes {expected}, and not a {type(data).__name__}.")


class _UnseenValues:
    """Counts values and gaps that never occurred in training.

    The counts cover all chunks of a table, so that each column gets at most one warning.
    """

    def __init__(self, columns: list[Column], are_scores: bool) -> None:
        self.columns = columns
        self.consequence = (
            "Such rows go to review." if are_scores else "The model decides by the other columns."
        )
        self.empty = 0
        self.rows = Counter[str]()
        self.values: dict[str, list[str]] = defaultdict(list)

    def note(self, arrays: Mapping[str, np.ndarray], typed: pd.DataFrame | None) -> None:
        """Add one chunk to the counts.

        `arrays` holds the result of `values_of` for each column. `typed` holds the parsed cells of
        the columns that needed parsing.
        """
        empty = np.ones(len(next(iter(arrays.values()))), bool)
        parsed = {} if typed is None else dict(typed.items())
        for column in self.columns:
            if empty.any():
                empty &= _is_empty(arrays[column["name"]], parsed.get(column["name"]), column)
        self.empty += int(empty.sum())
        for column in self.columns:
            name = column["name"]
            if name not in parsed:
                continue
            values = arrays[name]
            if column["kind"] == "category":
                new = parsed[name][(values < 0) & ~empty]
                self.values[name] = list(dict.fromkeys([*self.values[name], *new.unique()[:3]]))[:3]
                self.rows[name] += len(new)
            elif not column["gaps"]:
                self.rows[name] += int((gaps_among(values) & ~empty).sum())

    def report(self, source: str) -> None:
        if self.empty:
            warn(f"{source} has {pluralize(self.empty, 'row')} with nothing to decide by.")
        for column in self.columns:
            name = column["name"]
            if not self.rows[name]:
                continue
            where = f"in {pluralize(self.rows[name], 'row')} of {source}, {name!r}"
            if column["kind"] != "category":
                filled = " The median fills it." if column["kind"] != "text" else ""
                warn(f"{where} has a gap, which it never had in training.{filled}")
                continue
            warn(
                f"{where} has a value unseen, or too rare, in training, such as "
                f"{format_names(self.values[name])}. {self.consequence}"
            )


def _is_empty(values: np.ndarray, cells: pd.Series | None, column: Column) -> np.ndarray:
    if column["kind"] != "category":
        return gaps_among(values)
    if cells is not None:
        return (cells == "").to_numpy(bool)
    return values == (column["categories"].index("") if column["gap"] == "" else -1)
