"""The queued cases' own fields, kept so that the model reads the same inputs when they return."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from abstain.deploy.inputs import InputReader
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.tables.marks import TICKET
from abstain.tables.names import as_text, positions
from abstain.tables.nested import flatten, with_parts

_WHOLE_NUMBER = r"0|-?[1-9]\d{0,14}"
_FRACTION = r"-?(0|[1-9]\d{0,14})\.\d+(e-\d+)?"


@dataclass(frozen=True)
class Cases:
    """Some rows of a table, with all their cells as they were written.

    Args:
        reader: the one with which the model has read the table.
        semicolons: whether the table is a file with that delimiter.
    """

    cells: pd.DataFrame
    reader: InputReader
    semicolons: bool

    @classmethod
    def read(cls, reader: InputReader, data: Any, rows: np.ndarray) -> Self:
        """Read the table again, and keep the rows at these positions, in this order."""
        columns = reader.schema.columns or []
        in_file_order = np.sort(rows)
        parts = []
        start = 0
        with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said once already
            table = reader.open_table(data)
            for chunk in table.chunks():
                in_chunk = (in_file_order >= start) & (in_file_order < start + len(chunk))
                part = chunk.iloc[in_file_order[in_chunk] - start]
                parts.append(with_parts(part, table.name, columns))
                start += len(chunk)
        cells = pd.concat([part for part in parts if len(part)] or parts[:1])
        if positions([TICKET], list(cells.columns))[0] >= 0:
            raise InputError(f"{table.name} is a queue itself. Give --queue a whole new batch.")
        cells = flatten(cells, table.name).cells.iloc[np.searchsorted(in_file_order, rows)]
        return cls(cells, reader, table.semicolons)

    def with_numbers(self) -> pd.DataFrame:
        """Return the cells with plainly written numbers as such, so that a workbook can sort them.

        A column stays text unless its numbers come back meaning the same.
        """
        schema = self.reader.schema
        described = [*(schema.columns or []), *(schema.amount_columns or [])]
        marks = [column.get("spelling", {}).get("decimal") for column in described]
        has_points = not self.semicolons and "," not in [self.reader.hints.decimal, *marks]
        number_names = [column["name"] for column in described if column["kind"] == "number"]
        number_places = positions(number_names, list(self.cells.columns))
        converted = self.cells.copy()
        for place, (_, column) in enumerate(self.cells.items()):
            if isinstance(column.dtype, pd.StringDtype):
                takes_fractions = has_points and place in number_places
                converted.isetitem(place, _as_numbers(column, takes_fractions).array)
        return converted


def _as_numbers(column: pd.Series, takes_fractions: bool) -> pd.Series:
    text = as_text(column)
    pattern = f"(?:{_WHOLE_NUMBER}|{_FRACTION})" if takes_fractions else f"(?:{_WHOLE_NUMBER})"
    if not text[text != ""].str.fullmatch(pattern).all():
        return column
    return text.mask(text == "").astype("Float64")
