"""Finding the splits, the labels and the name of a Dataset or a DatasetDict."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from abstain.runtime.errors import InputError, warn
from abstain.tables.hugging_face import require_one_split
from abstain.tables.names import format_names

TOKEN_COLUMNS = ("input_ids", "attention_mask", "token_type_ids")
_LABEL_COLUMNS = ("label", "labels", "target", "targets", "class", "y")
_VALIDATION_SPLITS = ("validation", "valid", "val", "dev")


class GivenSplits(NamedTuple):
    """The Datasets of a DatasetDict. A lone Dataset has only `train`."""

    train: Any
    val: Any = None
    test: Any = None


def splits_of(data: Any) -> GivenSplits:
    if not isinstance(data, Mapping):
        return GivenSplits(_with_rows(data, "the Dataset"))
    if "train" not in data:
        raise InputError(
            f"a DatasetDict needs a split named 'train', and has {format_names(list(data))}."
        )
    validation = next((name for name in _VALIDATION_SPLITS if name in data), "validation")
    used = ("train", validation, "test")
    others = [name for name in data if name not in used]
    if others:
        warn(
            f"left out of the DatasetDict: {format_names(others)}. A run reads the splits 'train', "
            "'validation' and 'test'."
        )
    return GivenSplits(
        *(_with_rows(data[name], f"the split {name!r}") if name in data else None for name in used)
    )


def with_labelled_test(splits: GivenSplits, label: str) -> GivenSplits:
    """Leave out a test split whose labels are withheld, as those of many benchmarks are."""
    test = splits.test
    if test is None or label not in splits.train.column_names:
        return splits
    if label in test.column_names and set(test.with_format(None)[label]) - {-1, None}:
        return splits
    warn("the split 'test' has no labels, so the run tests on a part of the other rows.")
    return splits._replace(test=None)


def label_column(dataset: Any, columns: list[str], advice: str) -> str:
    """Return the column that has a usual name for labels, or else the only ClassLabel."""
    named = [name for name in _LABEL_COLUMNS if name in columns]
    typed = [name for name in columns if class_names(dataset, name)]
    if named:
        return named[0]
    if len(typed) != 1:
        raise InputError(f"cannot tell which of {format_names(columns)} has the labels. {advice}")
    return typed[0]


def class_names(dataset: Any, column: str) -> list[str]:
    """Return the names of a ClassLabel column's classes. Any other column has none."""
    return list(getattr(dataset.features.get(column), "names", []))


def name_of(dataset: Any) -> str:
    """Return the name under which the Dataset was loaded, if any, as it may stand in a path."""
    return re.sub(r"[^\w-]", "_", dataset.info.dataset_name or "dataset")


def _with_rows(dataset: Any, name: str) -> Any:
    require_one_split(dataset)
    if not len(dataset):
        raise InputError(f"{name} has no rows.")
    return dataset
