"""A limit on the number of reviews, which then go to the rows where they gain most."""

import re
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from abstain.runtime.errors import InputError


@dataclass(frozen=True)
class Budget:
    """So many rows, or with `is_share`, that share of all."""

    size: Fraction
    is_share: bool

    @classmethod
    def parse(cls, given: int | str) -> "Budget":
        match = re.fullmatch(r"(\d+)|(\d+\.?\d*|\.\d+) ?%", str(given).strip())
        if not match or (match[2] and Fraction(match[2]) > 100):
            raise InputError(
                f"--budget must be rows, such as 200, or a share, such as 5%, got {given}."
            )
        return cls(Fraction(match[2]) / 100, True) if match[2] else cls(Fraction(match[1]), False)

    def rows(self, total: int) -> int:
        return min(total, int(self.size * total if self.is_share else self.size))


def least_sure(acceptance: Tensor, rows: int) -> Tensor:
    """Mark so many rows of the lowest acceptance, the earlier in a tie."""
    marked = torch.zeros(len(acceptance), dtype=torch.bool)
    marked[acceptance.nan_to_num(-torch.inf).argsort(stable=True)[:rows]] = True
    return marked
