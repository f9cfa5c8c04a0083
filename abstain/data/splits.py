"""Which rows train, validate and test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables.splits import Pair, SplitScheme


class Splits(NamedTuple):
    """Row numbers. `train` is in random order; `val` and `test` are sorted."""

    train: Tensor
    val: Tensor
    test: Tensor


class FoldSplits(NamedTuple):
    """The rows of each fold, and in `splits` all rows that any fold trains or validates on."""

    splits: Splits
    folds: tuple[Splits, ...]

    @property
    def known(self) -> np.ndarray:
        """The training and validation rows, in order."""
        return np.union1d(self.splits.train, self.splits.val)

    def has_same_rows(self, other: "FoldSplits") -> bool:
        """Return whether both share out the same rows among as many folds."""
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
    rows: int, seed: int, val_size: float, test_size: float = 0.0, separate_test: int = 0
) -> Splits:
    """Hold out `test_size` of the rows, then `val_size` of the rest.

    A separate test set is numbered after the other rows, and takes the place of `test_size`.
    """
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    tested = 0 if separate_test else round(rows * test_size)
    validated = round((rows - tested) * val_size)
    test, val, train = order.tensor_split([tested, tested + validated])
    if separate_test:
        test = torch.arange(rows, rows + separate_test)
    if len(train) < 2 or not len(val) or not len(test):
        raise InputError(
            f"of {pluralize(rows, 'row')}, that leaves {len(train)} to train, {len(val)} to "
            f"validate and {len(test)} to test on. "
            "Bring more rows, or change --data.val_size and --data.test_size."
        )
    return Splits(train, val.sort().values, test.sort().values)


def number_folds(
    scheme: SplitScheme,
    rows: np.ndarray,
    masks: tuple[np.ndarray, list[Pair]],
    units: str,
    own_test: np.ndarray | None = None,
) -> FoldSplits:
    """Turn masks over `rows` into row numbers. `units` names what was split, as "12 groups"."""
    test, pairs = masks
    if (scheme.test_size and not test.any()) or any(t.sum() < 2 or not v.any() for t, v in pairs):
        wanted = f"{scheme.folds} folds" if scheme.folds > 1 else "a validation split"
        raise InputError(
            f"{units} cannot fill {wanted}{' and a test split' * bool(scheme.test_size)}. "
            "Bring more, or lower --data.folds or --data.test_size."
        )
    random = np.random.default_rng(scheme.seed)
    tested = torch.from_numpy(rows[test] if own_test is None else own_test)

    def splits(train: np.ndarray, val: np.ndarray) -> Splits:
        shuffled = random.permutation(rows[train])
        return Splits(torch.from_numpy(shuffled), torch.from_numpy(rows[val]), tested)

    whole = splits(*np.any(pairs, axis=0))
    return FoldSplits(whole, tuple(splits(*pair) for pair in pairs) if len(pairs) > 1 else ())
