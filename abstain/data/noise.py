"""Label noise: a share of the training rows gets another class, the same one in every epoch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from abstain.data.loader import derived_seed


@dataclass(frozen=True)
class LabelNoise:
    """Symmetric label noise, which changes each row's class with probability `share`.

    For a fixed seed, the rows that a higher share changes include those that a lower one changes.
    """

    share: float
    seed: int

    def shifts(self, rows: int, classes: int) -> Tensor:
        """Return what to add to each row's class, modulo `classes`: 0 where it stays."""
        generator = torch.Generator().manual_seed(derived_seed(self.seed, "label noise"))
        changed = torch.rand(rows, generator=generator) < self.share
        return changed * torch.randint(1, classes, (rows,), generator=generator)

    def __str__(self) -> str:
        return (
            f"Label noise: each training row has another class with a chance of {self.share:g}. "
            "The validation and test labels are as they were."
        )
