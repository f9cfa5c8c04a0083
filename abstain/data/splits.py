"""Which rows train, validate and test."""

from typing import NamedTuple

import torch
from torch import Tensor

from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize


class Splits(NamedTuple):
    """Row numbers. `train` is in random order; `val` and `test` are sorted."""

    train: Tensor
    val: Tensor
    test: Tensor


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
