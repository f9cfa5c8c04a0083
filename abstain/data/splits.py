"""The division of a data set's rows into training, validation and test splits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables.names import listed_classes
from abstain.tables.splits import Pair, SplitScheme


class Splits(NamedTuple):
    """Row numbers. `train` is in random order; `val` and `test` are sorted."""

    train: Tensor
    val: Tensor
    test: Tensor


class FoldSplits(NamedTuple):
    """The splits of each cross-validation fold in `folds`, and their union in `splits`."""

    splits: Splits
    folds: tuple[Splits, ...]

    @property
    def known(self) -> np.ndarray:
        """The sorted row numbers of all training and validation rows."""
        return np.union1d(self.splits.train, self.splits.val)

    def has_same_rows(self, other: "FoldSplits") -> bool:
        """Return whether both cover the same rows and have the same number of folds."""
        same_rows = torch.cat(self.splits).unique().equal(torch.cat(other.splits).unique())
        return same_rows and len(self.folds) == len(other.folds)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the row numbers under their names in a run's split.safetensors."""
        arrays = self.splits._asdict()
        for number, fold in enumerate(self.folds):
            arrays |= {f"fold{number}.train": fold.train, f"fold{number}.val": fold.val}
        return {name: rows.int().numpy() for name, rows in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "FoldSplits":
        rows = {name: torch.tensor(values).long() for name, values in arrays.items()}
        splits = Splits(rows.pop("train"), rows.pop("val"), rows.pop("test"))
        folds = [
            Splits(rows[f"fold{number}.train"], rows[f"fold{number}.val"], splits.test)
            for number in range(len(rows) // 2)
        ]
        return cls(splits, tuple(folds))


def split_rows(
    rows: int,
    seed: int,
    val_size: float,
    test_size: float = 0.0,
    separate_test: int = 0,
    given_val: int = 0,
) -> Splits:
    """Hold out `test_size` of the rows, then `val_size` of the rest.

    A separate test set is numbered after the other rows, and takes the place of `test_size`. The
    last `given_val` of the `rows` take the place of `val_size`.
    """
    drawn = rows - given_val
    order = torch.randperm(drawn, generator=torch.Generator().manual_seed(seed))
    test_count = 0 if separate_test else round(drawn * test_size)
    val_count = 0 if given_val else round((rows - test_count) * val_size)
    test, val, train = order.tensor_split([test_count, test_count + val_count])
    if given_val:
        val = torch.arange(drawn, rows)
    if separate_test:
        test = torch.arange(rows, rows + separate_test)
    if len(train) < 2 or not len(val) or not len(test):
        raise InputError(
            f"of {pluralize(rows, 'row')}, that leaves {len(train)} to train, {len(val)} to "
            f"validate and {len(test)} to test on. "
            "Bring more rows, or change --data.val_size and --data.test_size."
        )
    return Splits(train, val.sort().values, test.sort().values)


def with_every_class_in_training(splits: Splits, targets: Tensor, rows: int) -> Splits:
    """Move one row of each class that has no training row to training, from validation if possible.

    Only the first `rows` rows can move, since any others are a separate test set.
    """
    movable = torch.cat([splits.val, splits.test[splits.test < rows]])
    untrained = movable[~torch.isin(targets[movable], targets[splits.train])]
    _, first_of_class = np.unique(targets[untrained].numpy(), return_index=True)
    moved = untrained[first_of_class]
    val = splits.val[~torch.isin(splits.val, moved)]
    test = splits.test[~torch.isin(splits.test, moved)]
    if not len(val) or not len(test):
        raise InputError(
            f"{pluralize(rows, 'row')} are too few to train on each of {len(targets.unique()):,} "
            "classes, and to validate and test too. Bring more rows, or merge rare classes."
        )
    return Splits(torch.cat([moved, splits.train]), val, test)


def held_out_numbers(value: object, classes: Sequence[str]) -> list[int]:
    """Return the numbers of the classes that this value of `data.held_out` names."""
    numbers = listed_classes(value, classes, "data.held_out")
    if len(classes) - len(numbers) < 2:
        raise InputError(f"data.held_out must leave two of the {len(classes)} classes, or more.")
    return numbers


def without_classes(splits: Splits, targets: Tensor, held_out: Sequence[int]) -> Splits:
    """Return the splits without the rows of the `held_out` classes."""
    is_held_out = torch.isin(targets, torch.tensor(held_out))
    left = Splits(*(rows[~is_held_out[rows]] for rows in splits))
    if any(len(before) and not len(now) for before, now in zip(splits, left, strict=True)):
        raise InputError("data.held_out leaves a split with no row. Hold out fewer classes.")
    return left


def number_folds(
    scheme: SplitScheme,
    rows: np.ndarray,
    masks: tuple[np.ndarray, list[Pair]],
    units: str,
    separate_test: np.ndarray | None = None,
) -> FoldSplits:
    """Convert boolean masks over `rows` to splits of row numbers.

    Args:
        masks: the test mask, and a pair of training and validation masks for each fold.
        units: what was split, such as "12 groups", for the error message.
        separate_test: the row numbers of a separate test set, which replace the test mask.
    """
    test, pairs = masks
    lacks_test = scheme.test_size and not test.any()
    if lacks_test or any(train.sum() < 2 or not val.any() for train, val in pairs):
        wanted = f"{scheme.folds} folds" if scheme.folds > 1 else "a validation split"
        if scheme.test_size:
            wanted += " and a test split"
        raise InputError(
            f"{units} cannot fill {wanted}. Bring more, or lower --data.folds or --data.test_size."
        )
    generator = np.random.default_rng(scheme.seed)
    test_rows = torch.from_numpy(rows[test] if separate_test is None else separate_test)

    def to_splits(train: np.ndarray, val: np.ndarray) -> Splits:
        shuffled = generator.permutation(rows[train])
        return Splits(torch.from_numpy(shuffled), torch.from_numpy(rows[val]), test_rows)

    union = to_splits(*np.any(pairs, axis=0))
    folds = tuple(to_splits(*pair) for pair in pairs) if len(pairs) > 1 else ()
    return FoldSplits(union, folds)
