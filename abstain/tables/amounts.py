"""Reading the amount columns that costs depend on, and checking another model's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.delimited import Hints
from abstain.tables.names import find_column, format_names
from abstain.tables.parser import ColumnParser, holds_numbers


class AmountReader:
    """Reads the amount columns that costs depend on, one chunk of a table at a time.

    An amount column that is also a feature gets the same values as that feature.
    """

    def __init__(self, names: Sequence[str], source: str, hints: Hints) -> None:
        self.names = names
        self.source = source
        self.parser = ColumnParser(source, hints)
        self.parser.may_retype = False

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
                values = self.parser.typed(cells, {name: "number"}, semicolons)[name]
            require_cells(
                values, values >= 0, self.source, "an amount that the costs go by, 0 or more"
            )
            amounts[:, number] = values
        return amounts


def check_scores(typed: pd.DataFrame, settings: dict[str, Any], source: str) -> None:
    """Refuse scores that are missing or out of range. `settings` is `Schema.scores`."""
    kind = settings["kind"]
    top = settings.get("top", 1)
    numbers = typed.iloc[:, -1:] if kind == "answer" else typed
    expected = {
        "logits": "a number",
        "probabilities": "a probability from 0 to 1. For logits, train with --data.logits true",
        "answer": f"a confidence from 0 to {top:g}",
    }
    for _, values in numbers.items():
        valid = values.notna() if kind == "logits" else values.between(-1e-6, top + 1e-6)
        require_cells(values, valid, source, expected[kind])
    if kind == "probabilities" and typed.shape[1] > 1:
        sums = typed.sum(axis=1)
        tolerance = min(0.05, 0.005 * typed.shape[1]) + 1e-6
        wrong = sums[(sums - 1).abs() > tolerance]
        if len(wrong):
            raise InputError(
                f"in row {wrong.index[0]} of {source}, {format_names(list(typed.columns))} sum to "
                f"{wrong.iloc[0]:.4g}, not to 1. Give a column for each class, and no other."
            )


def require_cells(values: pd.Series, valid: pd.Series, source: str, expected: str) -> None:
    """Raise an error for the first cell that is not `valid`, saying what is `expected` there."""
    wrong = values[~valid]
    if len(wrong):
        value = "empty" if pd.isna(wrong.iloc[0]) else f"{wrong.iloc[0]:g}"
        raise InputError(
            f"in row {wrong.index[0]} of {source}, {values.name!r} is {value}. "
            f"It must be {expected}."
        )
