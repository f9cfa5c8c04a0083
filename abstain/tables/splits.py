"""Choosing test rows and folds: stratified, by group, or in order of time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

Pair = tuple[np.ndarray, np.ndarray]  # masks of the rows to train and to validate on
_LEAST_LAST_ROWS = 20  # that the last of several periods in time keeps to validate on


class SplitScheme(NamedTuple):
    """How to split the rows. With one fold, `val_size` is the validation share of non-test rows.

    With `trains_every_class`, the split leaves each class at least one training row.
    """

    seed: int
    folds: int
    val_size: float
    test_size: float
    trains_every_class: bool = False


def stratified(
    scheme: SplitScheme, targets: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, list[Pair]]:
    """Return a stratified test mask and folds. Each group is stratified by its commonest class.

    Groups are assigned to the splits class by class, so even a class of one or two rows works.
    """
    random = np.random.default_rng(scheme.seed)
    if groups is None:
        groups = np.arange(len(targets))
        classes = targets
    else:
        counts = pd.DataFrame({"group": groups, "target": targets}).value_counts().reset_index()
        classes = counts.drop_duplicates("group").sort_values("group")["target"].to_numpy()
    order = np.lexsort((random.permutation(len(classes)), classes))

    def take_share(candidates: np.ndarray, share: float) -> np.ndarray:
        """Take evenly spaced groups from a random start, but never the only one of a class."""
        taken = np.diff(np.floor(np.arange(len(candidates) + 1) * share + random.random())) > 0
        alone = np.bincount(classes[candidates])[classes[candidates]] == 1  # needed for training
        chosen = candidates[taken & ~alone]
        if scheme.trains_every_class:
            return _leaving_every_class(chosen, candidates, groups, targets)
        return chosen

    test_groups = take_share(order, scheme.test_size)
    rest = order[~np.isin(order, test_groups)]
    if scheme.folds > 1:
        val_groups = [rest[fold :: scheme.folds] for fold in range(scheme.folds)]
    else:
        val_groups = [take_share(rest, scheme.val_size)]
    test = np.isin(groups, test_groups)
    val_masks = [np.isin(groups, fold_groups) for fold_groups in val_groups]
    return test, [(~test & ~val, val) for val in val_masks]


def _leaving_every_class(
    chosen: np.ndarray, candidates: np.ndarray, groups: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the `chosen` groups, less one for each class that the other `candidates` lack."""
    while True:
        is_chosen = np.isin(groups, chosen)
        is_left = np.isin(groups, candidates) & ~is_chosen
        is_needed = is_chosen & ~np.isin(targets, targets[is_left])
        if not is_needed.any():
            return chosen
        chosen = chosen[chosen != groups[is_needed][0]]


def in_time(
    scheme: SplitScheme, times: np.ndarray, targets: np.ndarray | None = None
) -> tuple[np.ndarray, list[Pair]]:
    """Return a test mask of the latest rows, and folds that train on all earlier rows.

    With several folds, the validation periods cover the later half of the non-test rows. Rows with
    the same time always stay in the same split.

    With `targets` and `trains_every_class`, the last period starts after the first row of any class
    that is new in it, unless that would leave it too few rows. The caller must refuse such a class.
    """
    moments, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    rows_before = np.concatenate([[0], counts.cumsum()])

    def nearest_cut(rows: float, latest: int) -> int:
        """Return the rank of the time with about `rows` rows before it, but at most `latest`."""
        return min(int(np.abs(rows_before - rows).argmin()), latest)

    latest_test_start = len(moments) - 1 if scheme.test_size > 0 else len(moments)
    cuts = [nearest_cut((1 - scheme.test_size) * len(times), latest_test_start)]
    val_rows = rows_before[cuts[0]] * (0.5 / scheme.folds if scheme.folds > 1 else scheme.val_size)
    for number in range(1, scheme.folds + 1):
        cuts.append(nearest_cut(rows_before[cuts[0]] - number * val_rows, cuts[-1] - 1))
    if scheme.trains_every_class and targets is not None:
        least_rows = val_rows / 2 if scheme.folds == 1 else min(val_rows / 2, _LEAST_LAST_ROWS)
        first_ranks = pd.Series(ranks).groupby(targets).min().to_numpy()
        rows_after = rows_before[cuts[0]] - rows_before[first_ranks + 1]
        learnable = first_ranks[(rows_after > 0) & (rows_after >= least_rows)]
        cuts[1] = int((learnable + 1).max(initial=cuts[1]))
    folds = [
        (ranks < start, (start <= ranks) & (ranks < stop))
        for start, stop in pairwise(reversed(cuts))
    ]
    return ranks >= cuts[0], folds
