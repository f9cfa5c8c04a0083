"""Reading the amount columns that costs depend on."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.columns import Column
from abstain.tables.delimited import Hints
from abstain.tables.names import find_column, positions
from abstain.tables.parser import ColumnParser, holds_numbers
from abstain.tables.records import LabelledTable
from abstain.tables.schema import Schema


class AmountReader:
    """Reads the amount columns that costs depend on, one chunk of a table at a time.

    An amount column that is also a feature gets the same values as that feature. A column that the
    schema `trained` describes is read as it was in training.
    """

    def __init__(
        self, names: Sequence[str], source: str, hints: Hints, trained: Schema | None = None
    ) -> None:
        self.names = names
        self.source = source
        described = (trained and trained.amount_columns) or []
        self._described_names = [column["name"] for column in described]
        self._trained_parser = ColumnParser(
            source, hints, trained and replace(trained, columns=described)
        )
        self._new_parser = ColumnParser(source, hints)
        self._new_parser.may_retype = False

    def read(self, cells: pd.DataFrame, typed: pd.DataFrame | None, semicolons: bool) -> np.ndarray:
        """Return the amounts as [rows, amount columns], and refuse missing or negative ones.

        Args:
            cells: a chunk of the table, not yet parsed.
            typed: any columns of the chunk that are already parsed.
            semicolons: whether the file's delimiter is a semicolon.
        """
        amounts = np.zeros((len(cells), len(self.names)))
        for number, requested in enumerate(self.names):
            name = find_column(requested, cells.columns, f"{self.source}, for the costs")
            if typed is not None and name in typed and holds_numbers(typed[name]):
                values = typed[name]
            else:
                values = self._parse(requested, cells, semicolons)
            _require_amounts(values, self.source)
            amounts[:, number] = values
        return amounts

    def _parse(self, name: str, cells: pd.DataFrame, semicolons: bool) -> pd.Series:
        (place,) = positions([name], self._described_names)
        if place < 0:
            return _parse(name, cells, self._new_parser, semicolons)
        return _parse(self._described_names[place], cells, self._trained_parser, semicolons)


def describe_amounts(
    names: Sequence[str], table: LabelledTable, feature_parser: ColumnParser
) -> list[Column] | None:
    """Return how the training table writes each amount column, for `Schema.amount_columns`.

    If a column leaves its decimal mark open, those that `feature_parser` has read decide it.
    """
    parser = ColumnParser(table.source, feature_parser.hints)
    parser.may_retype = False
    parser.spellings = deepcopy(feature_parser.spellings)
    columns = []
    for name in names:
        values = _parse(name, table.cells, parser, table.file.semicolons)
        _require_amounts(values, table.source)
        # The parser needs only the size of a usual amount. The median itself is someone's data.
        magnitude = 10.0 ** math.floor(math.log10(max(1, values.median())))
        parts = [{"part": "value", "fill": magnitude, "offset": 0.0}]
        spelling = parser.spellings[name].to_dict()
        columns.append({"name": name, "kind": "number", "parts": parts, "spelling": spelling})
    return columns or None


def _parse(name: str, cells: pd.DataFrame, parser: ColumnParser, semicolons: bool) -> pd.Series:
    """Parse the column that matches `name`. The parser knows it by that name."""
    column = find_column(name, cells.columns, f"{parser.source}, for the costs")
    return parser.typed(cells[column].to_frame(name), {name: "number"}, semicolons)[name]


def _require_amounts(values: pd.Series, source: str) -> None:
    wrong = values[~(values >= 0)]
    if len(wrong):
        value = "empty" if pd.isna(wrong.iloc[0]) else f"{wrong.iloc[0]:g}"
        raise InputError(
            f"in row {wrong.index[0]} of {source}, {values.name!r} is {value}. "
            "The costs depend on that column, so it must hold a number, 0 or more."
        )
