"""Choosing test rows and folds: stratified, by group, or in order of time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

Pair = tuple[np.ndarray, np.ndarray]  # masks of the rows to train and to validate on


class SplitScheme(NamedTuple):
    """How to split. With one fold, `val_size` of the rows outside the test split validate."""

    seed: int
    folds: int
    val_size: float
    test_size: float


def stratified(
    scheme: SplitScheme, targets: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, list[Pair]]:
    """Return a stratified test mask and folds. A group counts for its commonest class.

    Groups are dealt out class by class, so that even a class of one or two rows is no obstacle.
    """
    random = np.random.default_rng(scheme.seed)
    if groups is None:
        groups, classes = np.arange(len(targets)), targets
    else:
        counts = pd.DataFrame({"group": groups, "target": targets}).value_counts().reset_index()
        classes = counts.drop_duplicates("group").sort_values("group")["target"].to_numpy()
    order = np.lexsort((random.permutation(len(classes)), classes))

    def dealt(among: np.ndarray, share: float) -> np.ndarray:
        taken = np.diff(np.floor(np.arange(len(among) + 1) * share + random.random())) > 0
        alone = np.bincount(classes[among])[classes[among]] == 1  # it stays, to be learnt
        return among[taken & ~alone]

    tested = dealt(order, scheme.test_size)
    rest = order[~np.isin(order, tested)]
    parts = [rest[n :: scheme.folds] for n in range(scheme.folds)]
    test = np.isin(groups, tested)
    held = [
        np.isin(groups, p) for p in (parts if len(parts) > 1 else [dealt(rest, scheme.val_size)])
    ]
    return test, [(~test & ~val, val) for val in held]


def in_time(scheme: SplitScheme, times: np.ndarray) -> tuple[np.ndarray, list[Pair]]:
    """Return a test mask of the latest rows, and folds that train on all earlier rows.

    The stretches cover the later half of the rest. Rows of one moment are never parted.
    """
    moments, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    before = np.concatenate([[0], counts.cumsum()])

    def cut(rows: float, latest: int) -> int:
        return min(int(np.abs(before - rows).argmin()), latest)

    cuts = [cut((1 - scheme.test_size) * len(times), len(moments) - (scheme.test_size > 0))]
    stretch = before[cuts[0]] * (0.5 / scheme.folds if scheme.folds > 1 else scheme.val_size)
    for number in range(1, scheme.folds + 1):
        cuts.append(cut(before[cuts[0]] - number * stretch, cuts[-1] - 1))
    folds = [(ranks < a, (a <= ranks) & (ranks < b)) for a, b in pairwise(reversed(cuts))]
    return ranks >= cuts[0], folds
