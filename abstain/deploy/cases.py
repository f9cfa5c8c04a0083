"""Recognising the cases that an earlier file has shown already."""

import numpy as np
import pandas as pd

from abstain.tables.checksums import share_with_an_equal

NEW = -1


def match_cases(known: np.ndarray, batches: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the position of each key's case among the `known` keys, or `NEW`.

    The keys are hashes of inputs, and different cases may have equal inputs, such as rounded
    scores. So an earlier batch's cases are matched only if all of them recur, or more of them than
    chance explains.

    Args:
        batches: the number of the batch in which each known case first came.
    """
    matches = np.full(len(keys), NEW)
    tied_in_file = share_with_an_equal(keys)
    for batch in np.unique(batches[np.isin(known, keys)]):
        cases = np.flatnonzero(batches == batch)
        unmatched = matches == NEW
        rows = np.flatnonzero(unmatched & np.isin(keys, known[cases]))
        found = _numbered(known[cases]).get_indexer(_numbered(keys[rows]))
        overlap = (found != NEW).sum()
        tied_in_batch = share_with_an_equal(known[cases])
        by_chance = min(unmatched.sum() * tied_in_batch, len(cases) * tied_in_file)
        if overlap == len(cases) or overlap > by_chance + 4 * np.sqrt(by_chance):
            matches[rows[found != NEW]] = cases[found[found != NEW]]
    return matches


def occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, the number of equal keys before it."""
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def _numbered(keys: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([keys, occurrences(keys)])
