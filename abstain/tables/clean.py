"""A fast path that reads a DataFrame's columns straight into arrays when they need no parsing.

pandas takes a millisecond to parse a column of even one cell, which is too slow for serving.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from abstain.tables.columns import Column, gaps_among
from abstain.tables.nested import may_be_nested
from abstain.tables.parser import LARGEST

_FEW_ROWS = 32
_ISO = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")


class CleanColumns:
    """Reads those of a model's `columns` that need no parsing. The rest go to `ColumnParser`."""

    def __init__(self, columns: Sequence[Column]) -> None:
        # The parser checks the numbers of a column that had % signs in training.
        self.columns = [
            column for column in columns if not column.get("spelling", {}).get("percent")
        ]
        self._codes = {
            column["name"]: {name: number for number, name in enumerate(column["categories"])}
            for column in columns
            if column["kind"] == "category"
        }

    def read(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the columns that need no parsing, by name, as the arrays that `values_of` gives.

        A column is left out if it has an unseen or differently spelt category, a missing value
        where training had none, or a cell that must be parsed.
        """
        arrays = {}
        cells = dict(frame.items())
        for column in self.columns:
            name = column["name"]
            if name not in cells:
                continue
            if column["kind"] == "category":
                values = _categories(cells[name], self._codes[name])
            else:
                values = _READERS[column["kind"]](cells[name])
            if values is not None and (column.get("gaps", True) or not gaps_among(values).any()):
                arrays[name] = values
        return arrays


def _numbers(cells: pd.Series) -> np.ndarray | None:
    if cells.dtype.kind not in "iuf":
        return None
    is_numpy = isinstance(cells.dtype, np.dtype)
    values = np.asarray(cells.values, float) if is_numpy else cells.to_numpy(float, na_value=np.nan)
    return None if (abs(values) > LARGEST).any() else values


def _dates(cells: pd.Series) -> np.ndarray | None:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M":
        return np.asarray(cells.values, "datetime64[us]")
    index, distinct = _distinct(cells)
    if not all(
        value == "" or (isinstance(value, str) and _ISO.fullmatch(value)) for value in distinct
    ):
        return None
    try:
        return np.array(distinct, "datetime64[us]")[index]
    except ValueError:  # such as month 13, which the parser will name
        return None


def _texts(cells: pd.Series) -> np.ndarray | None:
    if not all(isinstance(cell, str) for cell in cells):
        return None
    return np.array([unicodedata.normalize("NFC", cell.strip()) for cell in cells], object)


_READERS = {"number": _numbers, "date": _dates, "text": _texts}


def _categories(cells: pd.Series, codes: Mapping[object, int]) -> np.ndarray | None:
    index, distinct = _distinct(cells)
    distinct_codes = [
        codes.get(str(value) if isinstance(value, int) else value, -1) for value in distinct
    ]
    return None if -1 in distinct_codes else np.array(distinct_codes, np.int64)[index]


def _distinct(cells: pd.Series) -> tuple[np.ndarray | slice, list[object]]:
    """Return an index and a list of values, such that indexing the values gives the cells.

    A missing cell becomes "", and any other cell that is not a string or an integer becomes None. A
    column that is short, or may hold lists, is not deduplicated, so its index is a full slice.
    """
    keep_all = len(cells) <= _FEW_ROWS or may_be_nested(cells)
    index, values = (
        (slice(None), cells.array) if keep_all else cells.factorize(use_na_sentinel=False)
    )
    cleaned: list[object] = []
    for value in values.tolist():
        if isinstance(value, str | int):
            cleaned.append(value)
        elif pd.isna(value) is True:
            cleaned.append("")
        else:
            cleaned.append(None)
    return index, cleaned
