"""Turning cells that hold dicts or lists into plain columns.

The field `city` of the dicts in `address` becomes the column `address.city`. Lists of numbers of
one length, such as those in `embedding`, become `embedding.0`, `embedding.1` and so on.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_object_dtype

from abstain.runtime.errors import InputError
from abstain.tables.header import MOST_COLUMNS, column_names
from abstain.tables.names import as_text, normalize_name, positions

_MOST_LEVELS = 32
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


@dataclass
class FlatTable:
    """A table without dicts and lists.

    Args:
        list_lengths: for each column that holds one number of a list, the length of that list.
        uneven: the columns whose lists of numbers differ in length. Their cells are text.
    """

    cells: pd.DataFrame
    list_lengths: dict[str, int] = field(default_factory=dict)
    uneven: list[str] = field(default_factory=list)


def flatten(
    frame: pd.DataFrame, source: str, trained: Sequence[Mapping[str, Any]] = ()
) -> FlatTable:
    """Replace each column of dicts or of lists of numbers by its parts. Other lists become text.

    Args:
        trained: the descriptions of a model's columns. Lists must be as long as they were there.
    """
    flattener = _Flattener(source, trained)
    cells = flattener.flatten(frame)
    names = column_names(cells.columns.tolist(), source)
    return FlatTable(cells.set_axis(names, axis=1), flattener.list_lengths, flattener.uneven)


def with_parts(
    frame: pd.DataFrame,
    source: str,
    trained: Sequence[Mapping[str, Any]],
    others: Sequence[str] = (),
) -> pd.DataFrame:
    """Flatten only those columns of new data that hold a `trained` column, or one of `others`.

    A trained column is empty if its dicts lack that field, or if its lists are all missing.
    """
    trained_names = [column["name"] for column in trained]
    dotted = [name for name in (*trained_names, *others) if "." in name]
    if not dotted:
        return frame
    ancestors = {parent for name in _absent(dotted, frame) for parent in _ancestors(name)}
    parents = [name for name in frame.columns if normalize_name(name) in ancestors]
    if not parents:
        return frame
    parts = flatten(frame[parents], source, trained).cells
    flat = pd.concat([frame.drop(columns=parents), parts], axis=1)
    flat = flat.set_axis(column_names(flat.columns.tolist(), source), axis=1)
    # A column that is still there has plain values in the place of dicts or lists.
    plain = {normalize_name(str(name)) for name, cells in parts.items() if _is_plain(cells)}
    opened = set(map(normalize_name, parents))
    empty = [
        name
        for name in _absent(trained_names, flat)
        if opened.intersection(_ancestors(name)) and plain.isdisjoint(_ancestors(name))
    ]
    return flat.reindex(columns=[*flat.columns, *empty])


def require_lengths(
    list_lengths: Mapping[str, int], trained: Sequence[Mapping[str, Any]], source: str
) -> None:
    """Refuse a table that is already flat if its lists were not as long as the `trained` ones."""
    for column in trained:
        length = list_lengths.get(column["name"])
        if length and length != column.get("list_length", length):
            name = column["name"].rpartition(".")[0]
            raise _wrong_length(source, name, length, column["list_length"])


def parts_of(name: str, columns: Iterable[str]) -> list[str]:
    """Return the columns whose names start with `name` and a dot."""
    return [column for column in columns if normalize_name(name) in _ancestors(column)]


def frame_of_fields(records: Mapping[Any, Mapping[Any, Any]], fields: list[Any]) -> pd.DataFrame:
    """Return a row for each record, indexed by its key. Long whole numbers keep every digit."""
    rows = [[record.get(name) for name in fields] for record in records.values()]
    return pd.DataFrame(rows, list(records), fields, dtype=object).convert_dtypes()


def is_nested(cells: pd.Series) -> bool:
    """Return whether any cell is a dict or a list."""
    return may_be_nested(cells) and not all(isinstance(cell, Hashable) for cell in cells)


def may_be_nested(cells: pd.Series) -> bool:
    """Return False if it is quick to see that no cell is a dict or a list."""
    return is_object_dtype(cells.dtype) and infer_dtype(cells).startswith("mixed")


class _Flattener:
    """Flattens a frame level by level, and collects the other fields of a `FlatTable`."""

    def __init__(self, source: str, trained: Sequence[Mapping[str, Any]]) -> None:
        self.source = source
        self.list_lengths: dict[str, int] = {}
        self.uneven: list[str] = []
        self._trained_lengths = {
            normalize_name(column["name"].rpartition(".")[0]): column["list_length"]
            for column in trained
            if "list_length" in column
        }

    def flatten(self, frame: pd.DataFrame, level: int = 0) -> pd.DataFrame:
        nested = {name for name, cells in frame.items() if is_nested(cells)}
        if not nested:
            return frame
        pieces = [
            self._parts(cells, level) if name in nested else cells for name, cells in frame.items()
        ]
        return pd.concat(pieces, axis=1)

    def _parts(self, cells: pd.Series, level: int) -> pd.DataFrame | pd.Series:
        present = cells.reset_index(drop=True)
        present = present[[not _is_missing(cell) for cell in present]]
        parts = None
        if level < _MOST_LEVELS and len(present):
            if all(isinstance(cell, dict) for cell in present):
                parts = self._fields(present)
            elif all(map(_is_list_of_numbers, present)):
                parts = self._numbers(present, cells.index)
        if parts is None:
            return as_text(cells)
        parts = parts.reindex(range(len(cells))).set_axis(cells.index)
        return self.flatten(parts.add_prefix(f"{cells.name}."), level + 1)

    def _fields(self, dicts: pd.Series) -> pd.DataFrame | None:
        fields = list(dict.fromkeys(name for cell in dicts for name in cell))
        return frame_of_fields(dict(dicts.items()), fields) if len(fields) <= MOST_COLUMNS else None

    def _numbers(self, lists: pd.Series, row_names: pd.Index) -> pd.DataFrame | None:
        name = str(lists.name)
        lengths = lists.map(len)
        trained_length = self._trained_lengths.get(normalize_name(name))
        if trained_length and (lengths != trained_length).any():
            wrong = lengths[lengths != trained_length]
            place = f"row {row_names[wrong.index[0]]} of {self.source}"
            raise _wrong_length(place, name, wrong.iloc[0], trained_length)
        length = int(lengths.iloc[0])
        if (lengths != length).any():
            self.uneven.append(name)
            return None
        self.list_lengths |= {f"{name}.{number}": length for number in range(length)}
        return pd.DataFrame(np.array(lists.tolist(), np.float64), lists.index)


def _wrong_length(place: str, name: str, length: int, trained_length: int) -> InputError:
    return InputError(
        f"in {place}, {name!r} is a list of length {length:,}, and in training its length was "
        f"{trained_length:,}. Make the lists in the same way as for training."
    )


def _is_plain(cells: pd.Series) -> bool:
    """Return whether a flattened column has any value other than an empty dict or list."""
    if not isinstance(cells.dtype, pd.StringDtype):
        return bool(cells.notna().any())
    return not as_text(cells).isin(["", "[]", "{}"]).all()


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return not cell.size
    if isinstance(cell, dict | list | str):
        return not cell
    return pd.isna(cell) is True


def _is_list_of_numbers(cell: Any) -> bool:
    is_list = isinstance(cell, list) or (isinstance(cell, np.ndarray) and cell.ndim == 1)
    return is_list and infer_dtype(cell) in _NUMBER_TYPES


def _absent(names: Collection[str], frame: pd.DataFrame) -> list[str]:
    places = positions(names, frame.columns.tolist())
    return [name for name, place in zip(names, places, strict=True) if place < 0]


def _ancestors(name: str) -> list[str]:
    """Return the normalised names of the columns that could hold this one: a and a.b for a.b.c."""
    return [normalize_name(name[:end]) for end, letter in enumerate(name) if letter == "."]
