"""The columns of amounts that prices go by, and columns of another model's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.delimited import Hints
from abstain.tables.names import find_column, format_names
from abstain.tables.parser import ColumnParser, holds_numbers


class AmountReader:
    """Reads amounts chunk by chunk. One that is a feature too is read just as the feature is."""

    def __init__(self, names: Sequence[str], source: str, hints: Hints) -> None:
        self.names, self.source, self.parser = names, source, ColumnParser(source, hints)
        self.parser.may_retype = False

    def read(self, cells: pd.DataFrame, typed: pd.DataFrame | None, semicolons: bool) -> np.ndarray:
        """Return [N, A]. `typed` holds any columns that are parsed already."""
        amounts = np.zeros((len(cells), len(self.names)))
        for number, given in enumerate(self.names):
            name = find_column(given, cells.columns, f"{self.source}, for the costs")
            if typed is not None and name in typed and holds_numbers(typed[name]):
                values = typed[name]
            else:
                values = self.parser.typed(cells, {name: "number"}, semicolons)[name]
            require_cells(
                values, values >= 0, self.source, "an amount that the costs go by, 0 or more"
            )
            amounts[:, number] = values
        return amounts


def check_scores(typed: pd.DataFrame, given: dict[str, Any], source: str) -> None:
    """Refuse scores that are missing or out of range. `given` is the schema's `scores`."""
    kind, top = given["kind"], given.get("top", 1)
    numbers = typed.iloc[:, -1:] if kind == "answer" else typed
    expected = {
        "logits": "a number",
        "probabilities": "a probability from 0 to 1. For logits, train with --data.logits true",
        "answer": f"a confidence from 0 to {top:g}",
    }
    for _, values in numbers.items():
        sound = values.notna() if kind == "logits" else values.between(-1e-6, top + 1e-6)
        require_cells(values, sound, source, expected[kind])
    if kind == "probabilities" and typed.shape[1] > 1:
        sums, rounding = typed.sum(axis=1), min(0.05, 0.005 * typed.shape[1]) + 1e-6
        if len(wrong := sums[(sums - 1).abs() > rounding]):
            raise InputError(
                f"in row {wrong.index[0]} of {source}, {format_names(list(typed.columns))} sum to "
                f"{wrong.iloc[0]:.4g}, not to 1. Give a column for each class, and no other."
            )


def require_cells(values: pd.Series, sound: pd.Series, source: str, expected: str) -> None:
    if len(wrong := values[~sound]):
        value = "empty" if pd.isna(wrong.iloc[0]) else f"{wrong.iloc[0]:g}"
        raise InputError(
            f"in row {wrong.index[0]} of {source}, {values.name!r} is {value}. "
            f"It must be {expected}."
        )
