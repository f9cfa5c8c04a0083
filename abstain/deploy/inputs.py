"""New data as a model takes it, a part at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from abstain.data.images.files import class_of, file_fingerprints, find_images, name_in, read_images
from abstain.data.names import as_text, format_names, positions, select
from abstain.data.schema import Schema
from abstain.data.splits import fingerprints
from abstain.data.tabular.amounts import AmountReader, check_scores
from abstain.data.tabular.columns import MOST_CATEGORIES, Column, category_codes, encode, kinds_of
from abstain.data.tabular.delimited import ALL_HINTS, Hints
from abstain.data.tabular.files import TableFile, column_names
from abstain.data.tabular.frames import as_frame, is_frame
from abstain.data.tabular.parser import ColumnParser
from abstain.losses.batch import count_rows
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize

_ROWS, _IMAGES = 4096, 32


@dataclass(frozen=True)
class InputBatch:
    """Some inputs for the network. `ids` has the rows' index, and the columns to pass on."""

    inputs: Tensor
    ids: pd.DataFrame
    labels: pd.Series | None = None
    seen: np.ndarray | None = None  # fingerprints, of labelled data
    typed: pd.DataFrame | None = None  # the parsed cells of a labelled table
    amounts: Tensor | None = None  # the columns that the costs go by
    expert: pd.Series | None = None  # the cells of a labelled table's expert


@dataclass(frozen=True)
class InputReader:
    schema: Schema
    hints: Hints
    ids: Sequence[str] = ()
    labelled: bool = False
    amounts: Sequence[str] = ()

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
            frame = frame.set_axis(column_names(list(frame.columns), "the frame"), axis=1)
            return self._table(iter([frame]), "the frame", columns)
        if not columns:
            self.hints.warn_if_given(ALL_HINTS, "where the model takes no table")
        if not shape and (rows := count_rows(data)):
            return iter([InputBatch(data, pd.DataFrame(index=range(rows)))])
        if shape and isinstance(data, np.ndarray | Tensor) and not columns:
            return self._array(torch.as_tensor(data))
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
        for chunk in chunks:
            labels = None
            if self.labelled:
                labels = as_text(select(chunk, [self.schema.target or ""], source).iloc[:, 0])
                unseen.unlabelled += int((labels == "").sum())
                chunk, labels = chunk[labels != ""], labels[labels != ""]
            typed = parser.as_trained(chunk, semicolons := bool(file and file.semicolons))
            if self.schema.scores:
                check_scores(typed, self.schema.scores, source)
            amounts = torch.from_numpy(reader.read(chunk, typed, semicolons))
            ids = select(chunk, self.ids, source)
            place = positions([self.schema.expert or ""], list(chunk.columns))[0]
            expert = chunk.iloc[:, place] if self.labelled and place >= 0 else None
            unseen.note(typed, parser.absent)
            for start in range(0, max(1, len(typed)), _ROWS):
                rows = slice(start, start + _ROWS)
                features = encode(typed.iloc[rows], columns)
                known = (
                    ()
                    if labels is None
                    else (labels.iloc[rows], fingerprints(features), typed.iloc[rows])
                )
                batch = InputBatch(torch.from_numpy(features), ids.iloc[rows], *known)
                batch = replace(batch, expert=None if expert is None else expert.iloc[rows])
                yield replace(batch, amounts=amounts[rows]) if self.amounts else batch
        unseen.report(source)
        parser.warn_of_unused_hints()

    def _images(self, folder: Path) -> Iterator[InputBatch]:
        if self.ids:
            raise InputError("--id is for tables. Images are named in the column `file`.")
        one = folder.is_file() and not self.labelled
        paths, folder = (
            ([folder], folder.parent) if one else (find_images(folder, self.labelled), folder)
        )
        for start in range(0, len(paths), _IMAGES):
            some = paths[start : start + _IMAGES]
            pixels = torch.from_numpy(read_images(some, self.schema.raw_shape[-1]))
            names = [name_in(folder, path) for path in some]
            ids = pd.DataFrame({"file": names}, range(start, start + len(some)))
            if self.labelled:
                labels = pd.Series(list(map(class_of, names)))
                yield InputBatch(pixels, ids, labels, file_fingerprints(some))
            else:
                yield InputBatch(pixels, ids)

    def _array(self, inputs: Tensor) -> Iterator[InputBatch]:
        example = self.schema.raw_example()
        alike = inputs.is_floating_point() == example.is_floating_point()
        if inputs.shape[1:] != example.shape[1:] or not alike or not inputs.isfinite().all():
            raise InputError(
                f"this model takes finite {example.dtype} of shape {['N', *example.shape[1:]]}, "
                f"got {inputs.dtype} of shape {list(inputs.shape)}."
            )
        for number, some in enumerate(inputs.cpu().to(example.dtype).split(_IMAGES)):
            yield InputBatch(some, pd.DataFrame(index=number * _IMAGES + np.arange(len(some))))


class _UnseenValues:
    """Counts what training never showed, over all chunks, so that each column warns once."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.unlabelled, self.empty = columns, 0, 0
        self.rows = Counter[str]()
        self.values: dict[str, list[str]] = defaultdict(list)

    def note(self, typed: pd.DataFrame, absent: Sequence[str]) -> None:
        self.empty += int((typed.isna() | (typed == "")).all(axis=1).sum())
        for column in (each for each in self.columns if each["name"] not in absent):
            values = typed[name := str(column["name"])]
            if column["kind"] == "category":
                new = values[category_codes(values, column) < 0]
                self.values[name] = list(dict.fromkeys([*self.values[name], *new.unique()[:3]]))[:3]
                self.rows[name] += len(new)
            elif not column["gaps"]:
                self.rows[name] += int(values.isna().sum())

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
                warn(f"{where} has a gap, which it never had in training. The median fills it.")
                continue
            rare = ", or too rare," * (len(column["categories"]) == MOST_CATEGORIES)
            warn(
                f"{where} has a value unseen{rare} in training, such as "
                f"{format_names(self.values[name])}. The model decides by the other columns."
            )
