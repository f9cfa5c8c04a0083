"""A whole table file in memory, with its labels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from abstain.data.reading.files import TableFile
from abstain.data.reading.hints import Hints
from abstain.data.reading.names import as_text, find_classes, find_column, select
from abstain.data.reading.typist import Typist
from abstain.errors import InputError, warn
from abstain.messages import counted

MOST_BYTES, MOST_CELLS = 4 * 10**9, 5 * 10**8
UNKNOWN = "(unlabelled)"


class Records:
    """`labels` has one for every row, or "". `cells` holds the labelled `rows` alone.

    Where only the `positive` labels are known, any other, even an empty one, becomes `UNKNOWN`.
    """

    def __init__(
        self, path: Path, target: str, hints: Hints, positive: list[str] | None = None
    ) -> None:
        self.file, self.source = TableFile(path, [target], hints), str(path)
        chunks, cells = [], 0
        self._limit(path.stat().st_size, MOST_BYTES, "bytes")
        for chunk in self.file.chunks():
            self.target = find_column(target, chunk.columns, self.source)
            self._limit(cells := cells + chunk.size, MOST_CELLS, "cells")
            chunks.append(chunk)
        table = pd.concat([each for each in chunks if len(each)] or chunks)
        self.labels = as_text(table.pop(self.target))
        if positive:
            values = list(self.labels.unique())
            known = [values[number] for number in find_classes(positive, values)]
            self.labels = self.labels.where(self.labels.isin(known), UNKNOWN)
        self.rows = np.flatnonzero(self.labels != "")
        if not len(self.rows):
            raise InputError(f"{path} has no row with a {self.target!r}. Bring labelled rows.")
        if len(lines := self.labels.index[self.labels == ""]):
            warn(
                f"left out of {path} for want of a {self.target!r}: "
                f"{counted(len(lines), 'row')}, the first of them row {lines[0]}."
            )
        self.cells = table.iloc[self.rows]

    def typed(self, kinds: Mapping[str, str], usual_order: str | None) -> pd.DataFrame:
        cells = select(self.cells, list(kinds), self.source)
        typist = Typist(self.source, self.file.hints, usual_order)
        return typist.typed(cells, kinds, self.file.semicolons)

    def _limit(self, size: int, most: int, unit: str) -> None:
        if size > most:
            raise InputError(
                f"{self.source} is over the limit of {most:,} {unit} for training. "
                "Train on a sample of it; `abstain predict` has no such limit."
            )
