"""A whole table file in memory, with its labels and their classes."""

from pathlib import Path

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable, TableFile
from abstain.tables.marks import sampling_of
from abstain.tables.names import as_text, find_classes, find_column, sort_classes
from abstain.tables.nested import flatten, require_lengths
from abstain.tables.parser import ColumnParser
from abstain.tables.schema import MOST_CLASSES, Schema

MOST_BYTES = 4 * 10**9
MOST_CELLS = 5 * 10**8
UNKNOWN = "(unlabelled)"


class LabelledTable:
    """A table read into memory, with its labels separated from the other columns.

    `labels` has every row's label, or "" for an unlabelled row. `rows` has the positions of the
    labelled rows, and `cells` has their other columns. `sampling` says how the rows were sampled.
    `list_lengths` and `uneven` describe the columns that came from lists, as in `FlatTable`.

    If `positive` is given, only those labels are kept. Every other label, even an empty one,
    becomes `UNKNOWN`.
    """

    def __init__(
        self,
        source: Path | FrameTable,
        target: str,
        hints: Hints,
        positive: list[str] | None = None,
    ) -> None:
        self.file: TableFile | FrameTable
        if isinstance(source, FrameTable):
            self.file = FrameTable(source.frame, source.name, hints)
        else:
            self.file = TableFile(source, [target], hints)
        self.source = self.file.name
        if isinstance(source, Path):
            self._check_limit(source.stat().st_size, MOST_BYTES, "bytes")
        chunks = []
        cell_count = 0
        for chunk in self.file.chunks():
            if "." not in target:  # so it is no nested field, and a mistake can be named at once
                find_column(target, chunk.columns, self.source)
            cell_count += chunk.size
            self._check_limit(cell_count, MOST_CELLS, "cells")
            chunks.append(chunk)
        flat = flatten(pd.concat([chunk for chunk in chunks if len(chunk)] or chunks), self.source)
        table = flat.cells
        self._check_limit(table.size, MOST_CELLS, "cells")
        self.list_lengths = flat.list_lengths
        self.uneven = flat.uneven
        self.target = find_column(target, table.columns, self.source)
        self.labels = as_text(table.pop(self.target))
        if positive:
            values = list(self.labels.unique())
            known = [values[number] for number in find_classes(positive, values)]
            self.labels = self.labels.where(self.labels.isin(known), UNKNOWN)
        self.rows = np.flatnonzero(self.labels != "")
        if not len(self.rows):
            raise InputError(f"{self.source} has no row with a {self.target!r}. Add labelled rows.")
        unlabelled = self.labels.index[self.labels == ""]
        if len(unlabelled):
            warn(
                f"{self.source} has {pluralize(len(unlabelled), 'row')} with no {self.target!r}; "
                f"see row {unlabelled[0]}. Rows without a label are left out."
            )
        self.cells = table.iloc[self.rows]
        labelled = (self.labels != "").to_numpy(bool)
        self.sampling = sampling_of(table, labelled, Path(self.source).name)

    @property
    def has_unequal_weights(self) -> bool:
        return bool(np.ptp(self.sampling.weights[self.rows]))

    def typed(self, trained: Schema) -> pd.DataFrame:
        """Parse the labelled rows in the same way as the training data that `trained` describes."""
        require_lengths(self.list_lengths, trained.columns or [], self.source)
        parser = ColumnParser(self.source, self.file.hints, trained)
        return parser.as_trained(self.cells, self.file.semicolons)

    def _check_limit(self, size: int, most: int, unit: str) -> None:
        if size > most:
            raise InputError(
                f"{self.source} is over the limit of {most:,} {unit} for training. "
                "Train on a sample of it; `abstain predict` has no such limit."
            )


def class_names(labels: pd.Series) -> list[str]:
    """Return the distinct labels, sorted. Refuse a target that does not look like classes."""
    names = sorted(labels.unique())
    target = labels.name
    if len(names) > MOST_CLASSES or len(names) > max(20, len(labels) / 2):
        raise InputError(
            f"{target!r} has {len(names):,} different values in {len(labels):,} rows, so it does "
            f"not name classes; the limit is {MOST_CLASSES:,}, and half the rows. Choose another "
            "--data.target, or put its values into bands."
        )
    values = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce")
    if len(names) > 20 and values.notna().all() and (values % 1 != 0).any():
        raise InputError(
            f"{target!r} holds measurements such as {names[(values % 1 != 0).argmax()]}, not "
            "classes. Choose another --data.target, or put its values into bands."
        )
    return sort_classes(names)
