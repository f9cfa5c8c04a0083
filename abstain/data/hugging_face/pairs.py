"""The rows of a Dataset as a network's inputs, and as pairs of an input and a label."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset

from abstain.data.hugging_face.layout import (
    TOKEN_COLUMNS,
    GivenSplits,
    class_names,
    label_column,
    name_of,
    splits_of,
    with_labelled_test,
)
from abstain.data.samples import Tokens
from abstain.runtime.errors import InputError
from abstain.tables.names import format_names

_PROCESSED_COLUMNS = ("pixel_values", "input_values", "input_features")
_INPUT_COLUMNS = (*_PROCESSED_COLUMNS, "inputs", "input", "x", "image", "img", "features")


class Pairs(Dataset[Any]):
    """The (input, label) pairs of one Dataset. With no `label` column, every label is 0.

    The input is the output of a tokenizer, or else the one column that holds an array or an image.
    """

    def __init__(self, dataset: Any, label: str | None) -> None:
        first_row = _readable(dataset, None)[0]
        if label and label not in first_row:
            raise InputError(f"one of the splits lacks the labels' column, {label!r}.")
        self.label = label
        self.columns = _input_columns(first_row, label)
        self.dataset = _readable(dataset, [*self.columns, *filter(None, [label])])

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        cells = self.dataset[row]
        label = cells[self.label] if self.label else 0
        if label is None or (np.size(label) == 1 and label == -1):
            raise InputError(f"row {row} has no label. Leave out such rows with Dataset.filter.")
        gaps = [name for name in self.columns if cells[name] is None]
        if gaps:
            raise InputError(f"row {row} has no {gaps[0]!r}. Leave it out with Dataset.filter.")
        if "input_ids" not in self.columns:
            return cells[self.columns[0]], label
        tokens = Tokens({name: torch.as_tensor(cells[name]).long() for name in self.columns})
        tokens.setdefault("attention_mask", torch.ones_like(tokens["input_ids"]))
        return tokens, label


class LabelledSplits(ConcatDataset[Any]):
    """The pairs of a training split followed by those of any validation split, or of a test split.

    Attributes:
        val_rows: how many rows at its end are the validation split.
        is_processed: whether the inputs come from a model's processor, which has scaled them.
    """

    def __init__(self, first: Any, val: Any, label: str) -> None:
        parts = [Pairs(dataset, label) for dataset in (first, val) if dataset is not None]
        super().__init__(parts)
        self.name = name_of(first)
        self.classes = class_names(first, label)
        if val is not None and class_names(val, label) != self.classes:
            raise InputError("the training and validation splits name their classes differently.")
        self.val_rows = 0 if val is None else len(val)
        self.is_processed = parts[0].columns[0] in _PROCESSED_COLUMNS
        self.note = f"The inputs are {format_names(parts[0].columns)}, and the labels {label!r}."


def labelled_parts(data: Any) -> list[LabelledSplits]:
    """Return the rows to learn from, followed by any test split, of a Dataset or DatasetDict."""
    splits: GivenSplits = splits_of(data)
    columns = list(_readable(splits.train, None)[0])
    label = label_column(splits.train, columns, "Rename it to 'label'.")
    splits = with_labelled_test(splits, label)
    parts = [LabelledSplits(splits.train, splits.val, label)]
    if splits.test is not None:
        parts.append(LabelledSplits(splits.test, None, label))
    return parts


def _readable(dataset: Any, columns: list[str] | None) -> Any:
    """Return the Dataset in a format that gives arrays and PIL images. A transform is kept."""
    import datasets

    if dataset.format["type"] == "custom":
        return dataset
    columns = columns or dataset.format["columns"]
    has_images = any(isinstance(dataset.features[name], datasets.Image) for name in columns)
    return dataset.with_format(None if has_images else "numpy", columns)


def _input_columns(row: dict[str, Any], label: str | None) -> list[str]:
    if "input_ids" in row:
        return [name for name in TOKEN_COLUMNS if name in row]
    arrays = [name for name, cell in row.items() if name != label and _is_array(cell)]
    named = [name for name in _INPUT_COLUMNS if name in arrays]
    if named or len(arrays) == 1:
        return (named or arrays)[:1]
    if arrays:
        raise InputError(
            f"cannot tell which of {format_names(arrays)} has the inputs. Rename it to 'inputs'."
        )
    raise InputError(
        f"none of {format_names(list(row))} holds tokens, images or arrays for a backbone. Apply "
        'its tokenizer with Dataset.map, or hand the Dataset to the config "text" or "table".'
    )


def _is_array(cell: Any) -> bool:
    if isinstance(cell, list | np.ndarray | torch.Tensor):
        values = np.asarray(cell)
        return values.ndim > 0 and values.dtype.kind in "biuf"
    return isinstance(cell, Image.Image)
