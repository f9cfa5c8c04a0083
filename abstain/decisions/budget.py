"""A limit on the number of reviews, which then go to the rows where they gain most."""

import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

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


def parse_share(given: float | str, flag: str) -> float:
    """Read a share above 0, given as 2% or as 0.02."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)(?:e-\d+)? ?(%?)", text := str(given).strip())
    share = float(text.rstrip("% ")) / (100 if match[2] else 1) if match else 0
    if not 0 < share <= 1:
        raise InputError(f"{flag} must be a share above 0, such as 2% or 0.02, got {given}.")
    return share


def least_sure(acceptance: np.ndarray, rows: int) -> np.ndarray:
    """Mark so many rows of the lowest acceptance, the earlier in a tie."""
    marked = np.zeros(len(acceptance), bool)
    marked[np.nan_to_num(acceptance, nan=-np.inf).argsort(kind="stable")[:rows]] = True
    return marked
