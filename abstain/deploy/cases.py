"""Recognising the cases that have been shown already, in the same file or an earlier one."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from abstain.decisions.sample import UNLABELLED
from abstain.runtime.errors import warn
from abstain.runtime.messages import pluralize
from abstain.tables.checksums import is_last, is_repeat, share_with_an_equal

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


def last_labelled(keys: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return a mask of one row for each key: its last with a label, or else its last."""
    order = np.argsort(labelled, kind="stable")
    mask = np.zeros(len(keys), bool)
    mask[order] = is_last(keys[order])
    return mask


def repeats_in_order(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return a mask of all rows but one for each key: the first, if they are taken in `order`."""
    mask = np.zeros(len(keys), bool)
    mask[order] = is_repeat(keys[order])
    return mask


def with_last_labels(
    keys: np.ndarray, target: np.ndarray, classes: Sequence[str], place: Callable[[int], str]
) -> np.ndarray:
    """Return the labels, with a case's last one in the place of any that differ, and warn of those.

    Args:
        place: returns what a message calls the row at a position.
    """
    labelled = np.flatnonzero(target != UNLABELLED)
    last = pd.Series(labelled).groupby(keys[labelled]).transform("last").to_numpy(np.int64)
    differs = target[labelled] != target[last]
    if differs.any():
        earlier = labelled[differs][0]
        later = last[differs][0]
        count = len(np.unique(last[differs]))
        warn(
            f"the labels conflict for {pluralize(count, 'case')}, and the last one counts. One is "
            f"{classes[target[earlier]]!r} in {place(earlier)}, and {classes[target[later]]!r} in "
            f"{place(later)}."
        )
    settled = target.copy()
    settled[labelled] = target[last]
    return settled


def occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, the number of equal keys before it."""
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def _numbered(keys: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([keys, occurrences(keys)])
