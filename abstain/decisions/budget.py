"""A budget that limits the number of reviews. It is spent on the rows that gain most from one."""

import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from abstain.runtime.errors import InputError


@dataclass(frozen=True)
class Budget:
    """A review budget. `size` is a number of rows, or with `is_share`, a fraction of all rows."""

    size: Fraction
    is_share: bool

    @classmethod
    def parse(cls, given: int | str) -> "Budget":
        """Parse a number of rows, such as 200, or a percentage, such as 5%."""
        match = re.fullmatch(r"(\d+)|(\d+\.?\d*|\.\d+) ?%", str(given).strip())
        if not match or (match[2] and Fraction(match[2]) > 100):
            raise InputError(
                f"--budget must be rows, such as 200, or a share, such as 5%, got {given}."
            )
        count, percent = match.groups()
        if percent:
            return cls(Fraction(percent) / 100, is_share=True)
        return cls(Fraction(count), is_share=False)

    def rows(self, total: int) -> int:
        """Return how many of `total` rows may be reviewed."""
        return min(total, int(self.size * total if self.is_share else self.size))


def parse_share(given: float | str, flag: str) -> float:
    """Parse a share in (0, 1], written as 2% or as 0.02. `flag` is named in the error message."""
    text = str(given).strip()
    share = 0.0
    if match := re.fullmatch(r"(\d+\.?\d*|\.\d+)(?:e-\d+)? ?(%?)", text):
        divisor = 100 if match[2] else 1
        share = float(text.rstrip("% ")) / divisor
    if not 0 < share <= 1:
        raise InputError(f"{flag} must be a share above 0, such as 2% or 0.02, got {given}.")
    return share


def least_sure(acceptance: np.ndarray, rows: int) -> np.ndarray:
    """Return a mask of the `rows` rows with the lowest acceptance. Ties go to the earlier row."""
    marked = np.zeros(len(acceptance), bool)
    marked[np.nan_to_num(acceptance, nan=-np.inf).argsort(kind="stable")[:rows]] = True
    return marked
