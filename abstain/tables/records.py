"""A whole table file in memory, with its labels and their classes."""

from pathlib import Path

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable, TableFile
from abstain.tables.names import as_text, find_classes, find_column, sort_classes
from abstain.tables.parser import ColumnParser
from abstain.tables.schema import MOST_CLASSES, Schema

MOST_BYTES, MOST_CELLS = 4 * 10**9, 5 * 10**8
UNKNOWN = "(unlabelled)"


class LabelledTable:
    """A table file: `labels` has one for every row, or "", and `cells` the labelled `rows`.

    Where only the `positive` labels are known, any other, even an empty one, becomes `UNKNOWN`.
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
            self._limit(source.stat().st_size, MOST_BYTES, "bytes")
        chunks = []
        cells = 0
        for chunk in self.file.chunks():
            self.target = find_column(target, chunk.columns, self.source)
            cells += chunk.size
            self._limit(cells, MOST_CELLS, "cells")
            chunks.append(chunk)
        table = pd.concat([each for each in chunks if len(each)] or chunks)
        self.labels = as_text(table.pop(self.target))
        if positive:
            values = list(self.labels.unique())
            known = [values[number] for number in find_classes(positive, values)]
            self.labels = self.labels.where(self.labels.isin(known), UNKNOWN)
        self.rows = np.flatnonzero(self.labels != "")
        if not len(self.rows):
            raise InputError(
                f"{self.source} has no row with a {self.target!r}. Bring labelled rows."
            )
        if len(lines := self.labels.index[self.labels == ""]):
            warn(
                f"left out of {self.source} for want of a {self.target!r}: "
                f"{pluralize(len(lines), 'row')}, the first of them row {lines[0]}."
            )
        self.cells = table.iloc[self.rows]

    def typed(self, trained: Schema) -> pd.DataFrame:
        """Parse the labelled rows as those of the training data were."""
        parser = ColumnParser(self.source, self.file.hints, trained)
        return parser.as_trained(self.cells, self.file.semicolons)

    def _limit(self, size: int, most: int, unit: str) -> None:
        if size > most:
            raise InputError(
                f"{self.source} is over the limit of {most:,} {unit} for training. "
                "Train on a sample of it; `abstain predict` has no such limit."
            )


def class_names(labels: pd.Series) -> list[str]:
    """Return the classes as they are written."""
    names, target = sorted(labels.unique()), labels.name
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
