"""Reading a Dataset from Hugging Face's `datasets` as a table. It needs no torch."""

import sys
from collections.abc import Mapping
from typing import Any

from abstain.runtime.errors import InputError
from abstain.tables.names import format_names

_CLASSES = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
_MEDIA = ("Audio", "Image", "Pdf", "Video")


def is_dataset(value: Any) -> bool:
    """Return whether this is a Dataset or a DatasetDict, without importing `datasets`."""
    library: Any = sys.modules.get("datasets")
    if not hasattr(library, "IterableDatasetDict"):  # a user's own module may have that name too
        return False
    return isinstance(value, tuple(getattr(library, name) for name in _CLASSES))


def require_one_split(dataset: Any) -> None:
    if isinstance(dataset, Mapping):
        raise InputError(
            f"this takes one Dataset, and the DatasetDict has {format_names(list(dataset))}. "
            "Give one of them."
        )
    if not hasattr(dataset, "__len__"):
        raise InputError(
            "a streamed Dataset has no row numbers to split or to report by. Load it without "
            "`streaming`, or keep a part of it with Dataset.from_list(list(dataset.take(N)))."
        )


def arrow_table(dataset: Any) -> Any:
    """Return a Dataset's rows as a pyarrow table, with the names of classes for their numbers."""
    import datasets
    import pyarrow

    require_one_split(dataset)
    if dataset.format["type"] == "custom":
        raise InputError(
            "a table is read from the Dataset's columns, which its transform does not change. "
            "Apply it with `map` instead."
        )
    table = dataset.with_format("arrow", dataset.format["columns"])[:]
    for place, name in enumerate(table.column_names):
        feature = dataset.features[name]
        if type(feature).__name__ in _MEDIA:
            raise InputError(
                f"a table cannot hold the {type(feature).__name__} column {name!r}. Remove it, or "
                'train on it with the config "plain" and a backbone.'
            )
        if isinstance(feature, datasets.ClassLabel):
            class_names = dict(enumerate(feature.names))  # -1 marks a row with no label
            cells = list(map(class_names.get, table[name].to_pylist()))
            table = table.set_column(place, name, pyarrow.array(cells, pyarrow.string()))
    return table.replace_schema_metadata()
