"""A frame's columns that need no parsing, read straight into arrays.

pandas takes a millisecond to parse a column of one cell, and a served model has no such time.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from abstain.tables.columns import Column, gaps_among
from abstain.tables.parser import LARGEST

_FEW = 32
_ISO = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")


class CleanColumns:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._codes = {
            each["name"]: {name: number for number, name in enumerate(each["categories"])}
            for each in columns
            if each["kind"] == "category"
        }

    def read(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return `values_of` those columns that hold only what training did, spelt as it was."""
        found, cells = {}, dict(frame.items())
        for column in (each for each in self.columns if each["name"] in cells):
            name = column["name"]
            if column["kind"] == "category":
                values = _categories(cells[name], self._codes[name])
            else:
                values = _READERS[column["kind"]](cells[name])
            if values is not None and (column.get("gaps", True) or not gaps_among(values).any()):
                found[name] = values
        return found


def _numbers(cells: pd.Series) -> np.ndarray | None:
    if cells.dtype.kind not in "iuf":
        return None
    plain = isinstance(cells.dtype, np.dtype)
    values = np.asarray(cells.values, float) if plain else cells.to_numpy(float, na_value=np.nan)
    return None if (abs(values) > LARGEST).any() else values


def _dates(cells: pd.Series) -> np.ndarray | None:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "M":
        return np.asarray(cells.values, "datetime64[us]")
    places, distinct = _distinct(cells)
    if not all(x == "" or (isinstance(x, str) and _ISO.fullmatch(x)) for x in distinct):
        return None
    try:
        return np.array(distinct, "datetime64[us]")[places]
    except ValueError:  # such as month 13, which the parser will name
        return None


def _texts(cells: pd.Series) -> np.ndarray | None:
    if not all(isinstance(cell, str) for cell in cells):
        return None
    return np.array([unicodedata.normalize("NFC", cell.strip()) for cell in cells], object)


_READERS = {"number": _numbers, "date": _dates, "text": _texts}


def _categories(cells: pd.Series, codes: Mapping[object, int]) -> np.ndarray | None:
    places, distinct = _distinct(cells)
    found = [codes.get(str(x) if isinstance(x, int) else x, -1) for x in distinct]
    return None if -1 in found else np.array(found, np.int64)[places]


def _distinct(cells: pd.Series) -> tuple[np.ndarray | slice, list[object]]:
    """Return where each cell is among some values, in which a gap is empty text."""
    few = len(cells) <= _FEW
    places, values = (slice(None), cells.array) if few else cells.factorize(use_na_sentinel=False)
    known = (
        x if isinstance(x, str | int) else "" if pd.isna(x) is True else None
        for x in values.tolist()
    )
    return places, list(known)
