"""Keeping a table's rare values out of the model, whose files people hand on.

This is no formal privacy. It only keeps the model from listing what single records hold.
`extremes.py` does the same for the least and greatest values of numbers.
"""

import re

import numpy as np
import pandas as pd

MIN_ROWS = 5  # that must share a value or a word, and that any stored mean must be over
# An e-mail address, or six digits or more, as in the number of a card or a telephone.
_IDENTIFIER = re.compile(r"[^\s@]{1,64}@[^\s@]+\.[^\s@]+|\d(?:[ ./-]?\d){5,}")


def common_values(values: pd.Series, units: np.ndarray, min_rows: int) -> pd.Series:
    """Return the cells that are empty, or whose value occurs in at least `min_rows` units.

    Args:
        units: for each cell, the number of its group, or else of its row.
    """
    unit_counts = pd.Series(units).groupby(values.to_numpy()).transform("nunique").to_numpy()
    return values[(unit_counts >= min_rows) | (values == "").to_numpy(bool)]


def without_identifiers(text: str) -> str:
    """Remove e-mail addresses and long runs of digits.

    >>> without_identifiers("Card 4532 1234 5678 9012 of a.b@example.org, since 2019").split()
    ['Card', 'of', 'since', '2019']
    """
    return _IDENTIFIER.sub(" ", text)
