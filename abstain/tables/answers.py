"""Reading the table column that holds an expert's answers."""

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.names import as_text, codes, format_names


def answers_in(cells: pd.Series, classes: list[str], source: str) -> np.ndarray:
    """Return the class index of each of an expert's answers. Refuse a cell that is not a class."""
    text = as_text(cells)
    indices = codes(text, classes)
    wrong = text[indices < 0]
    if len(wrong):
        what = f"{wrong.iloc[0][:60]!r}" if wrong.iloc[0] else "empty"
        raise InputError(
            f"in row {wrong.index[0]} of {source}, the expert's column {cells.name!r} is {what}. "
            f"It must be one of {format_names(classes)} in each row; {len(wrong):,} are not."
        )
    return indices
