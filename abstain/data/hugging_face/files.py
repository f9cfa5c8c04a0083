"""Saving a Dataset as Parquet in the data folder, where the recipes for tables read it.

A run then names a file, as any run on a table does. So it can be swept in other processes, tested
and updated without the Dataset.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from abstain.data.cache import data_folder, download_lock
from abstain.data.hugging_face.layout import (
    TOKEN_COLUMNS,
    label_column,
    name_of,
    splits_of,
    with_labelled_test,
)
from abstain.runtime.errors import InputError, first_sentence, warn
from abstain.runtime.files import write_atomically
from abstain.tables.hugging_face import arrow_table, require_one_split
from abstain.tables.names import format_names

_HASHED_ROWS = 256


def table_flags(data: Any, target: str | None) -> dict[str, str]:
    """Save a Dataset or a DatasetDict, and return the flags with which a `table` reads it."""
    splits = splits_of(data)
    train = splits.train
    advice = 'Name it, as in overrides={"data.target": "topic"}.'
    target = target or label_column(train, train.column_names, advice)
    splits = with_labelled_test(splits, target)
    table = arrow_table(train)
    if splits.val is not None:
        warn(
            "the validation split joins the training rows, as the recipes for tables and text "
            "draw their own validation rows."
        )
        table = _joined(table, arrow_table(splits.val))
    tokens = [name for name in TOKEN_COLUMNS if name in table.column_names]
    if tokens:
        warn(f"{format_names(tokens)} are left out, as this recipe reads the text itself.")
    flags = {"data.target": target}
    flags["data.path"] = str(save_table(table.drop_columns(tokens), name_of(train)))
    if splits.test is not None:
        flags["data.test_path"] = str(save_table(arrow_table(splits.test), "test"))
    return flags


def save_table(table: Any, name: str) -> Path:
    """Write a pyarrow table in a folder that is named after its content, and return its path."""
    path = (data_folder() / "datasets" / _checksum(table) / f"{name}.parquet").absolute()
    with download_lock("datasets"):
        if not path.is_file():
            content = pyarrow.BufferOutputStream()
            parquet.write_table(table, content)
            write_atomically(path, content.getvalue().to_pybytes())
    return path


def contents_of(data: Any) -> list[Any]:
    """Return what tells a Dataset or a DatasetDict from any other: its cells and their format."""
    if isinstance(data, Mapping):
        return [(name, contents_of(dataset)) for name, dataset in data.items()]
    require_one_split(data)
    transform = data.format["format_kwargs"].get("transform")
    cells = _checksum(data.with_format("arrow"))
    return [cells, repr(data.features), data.format["columns"], transform]


def _checksum(rows: Any) -> str:
    """Hash a pyarrow table or a Dataset in that format, however its rows lie in memory."""
    digest = hashlib.sha256(repr(rows.column_names).encode())
    for start in range(0, len(rows), _HASHED_ROWS):
        part = rows[start : start + _HASHED_ROWS]
        compact = part.take(list(range(len(part)))).combine_chunks()
        for batch in compact.to_batches():
            digest.update(batch.serialize())
    return digest.hexdigest()[:16]


def _joined(train: Any, val: Any) -> Any:
    try:
        return pyarrow.concat_tables([train, val], promote_options="permissive")
    except pyarrow.ArrowException as error:
        raise InputError(
            f"the training and validation splits differ in their columns ({first_sentence(error)})."
        ) from None
