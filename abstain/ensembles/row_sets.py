"""Taking many rows through a forest at once, by passing sets of rows down the trees.

A set of rows is an array of words with one bit for each row. One AND then takes 64 rows through a
node, and no branch of the code depends on a row, so the CPU has nothing to mispredict.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.ensembles.bulk import transposed
from abstain.ensembles.forests import Forests

_WORD = np.dtype("<u8")
_WORD_BITS = 64
_ROWS_AT_ONCE = 4096
_NODES_AT_ONCE = 10_000  # so that their sets stay in the CPU cache
_FEW_THRESHOLDS = 200  # up to here, comparing each with every row is quicker than ranking the rows


class RowSetForests:
    """Finds the leaves of `Forests`. It beats walking the trees from a few hundred rows on."""

    def __init__(self, forests: Forests) -> None:
        roots = forests.roots.numpy().ravel()
        children = forests.child.numpy().reshape(-1, 2)
        is_leaf = children[:, 0] == np.arange(len(children))
        self._splits = _Splits(forests.feature.numpy(), forests.threshold.numpy(), is_leaf)
        trees_at_once = max(1, _NODES_AT_ONCE * len(roots) // len(children))
        self._groups = [
            _TreeGroup(roots[start : start + trees_at_once], children, is_leaf, self._splits)
            for start in range(0, len(roots), trees_at_once)
        ]
        self._first_leaves = (is_leaf.cumsum() - is_leaf)[roots].astype(np.int32)
        self._shares = forests.shares[torch.from_numpy(is_leaf)].float()
        self._trees = forests.trees

    def mean_shares(self, inputs: Tensor) -> Tensor:
        """Return each fold's mean class shares, [B, folds, K]."""
        return torch.cat([self._on_block(block.numpy()) for block in inputs.split(_ROWS_AT_ONCE)])

    def _on_block(self, inputs: np.ndarray) -> Tensor:
        missing_rows = -len(inputs) % _WORD_BITS
        whole_words = np.pad(inputs[:, : self._splits.width], ((0, missing_rows), (0, 0)))
        left_sets, set_of_split = self._splits.going_left(whole_words)
        in_tree = np.concatenate([group.leaves(left_sets, set_of_split) for group in self._groups])
        leaves = transposed(in_tree[:, : len(inputs)] + self._first_leaves[:, None])
        means = F.embedding_bag(torch.from_numpy(leaves).view(-1, self._trees), self._shares)
        return means.view(len(inputs), -1, means.shape[1])


class _Splits:
    """The splits of all branches, numbered in order of their feature and then their threshold."""

    def __init__(self, feature: np.ndarray, threshold: np.ndarray, is_leaf: np.ndarray) -> None:
        branches = np.flatnonzero(~is_leaf)
        in_order = branches[np.lexsort((threshold[branches], feature[branches]))]
        self.number_of_node = np.zeros(len(feature), np.intp)
        self.number_of_node[in_order] = np.arange(len(in_order))
        self.width = int(feature.max()) + 1
        starts = feature[in_order].searchsorted(np.arange(1, self.width))
        self._thresholds = np.split(threshold[in_order], starts)  # for each feature

    def going_left(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return sets of rows, [sets, words], and for each split the one that goes left there.

        Splits share a set if no row lies between their thresholds.
        """
        sets = []
        is_new = []
        for column, thresholds in zip(transposed(inputs), self._thresholds, strict=True):
            sizes = np.sort(column).searchsorted(thresholds, "right")
            differs = np.ones(len(sizes), bool)
            differs[1:] = sizes[1:] > sizes[:-1]
            is_new.append(differs)
            if np.count_nonzero(differs) <= _FEW_THRESHOLDS:
                is_left = column <= thresholds[differs, None]
                sets.append(np.packbits(is_left, 1, bitorder="little").view(_WORD))
            else:
                sets.append(_least_rows(column, sizes[differs]))
        return np.concatenate(sets), np.concatenate(is_new).cumsum() - 1


def _least_rows(column: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each of the ascending `sizes`, return the set of so many rows with the least values."""
    rows = column.argsort()[: sizes[-1]]
    words = len(column) // _WORD_BITS
    first_set = np.repeat(np.arange(len(sizes)), np.diff(sizes, prepend=0))
    bits = (1 << rows % _WORD_BITS).astype(_WORD)
    newcomers = np.zeros(len(sizes) * words, _WORD)
    np.add.at(newcomers, first_set * words + rows // _WORD_BITS, bits)
    return np.bitwise_or.accumulate(newcomers.reshape(-1, words))


class _Level(NamedTuple):
    """The branches at one depth: the slots of their sets, and the numbers of their splits."""

    slots: np.ndarray
    splits: np.ndarray


class _TreeGroup:
    """Some consecutive trees. Each node has a slot for the set of the rows that reach it.

    Slot 0 holds no row, and slot 1 holds all rows for every root. Then, level by level, come the
    left children and the right children.
    """

    def __init__(
        self, roots: np.ndarray, children: np.ndarray, is_leaf: np.ndarray, splits: _Splits
    ) -> None:
        self._levels: list[_Level] = []
        nodes = [roots]
        slots = [np.ones(len(roots), np.intp)]
        self._slot_count = 2
        while not is_leaf[nodes[-1]].all():
            is_branch = ~is_leaf[nodes[-1]]
            branches = nodes[-1][is_branch]
            self._levels.append(_Level(slots[-1][is_branch], splits.number_of_node[branches]))
            nodes.append(children[branches].T.ravel())
            slots.append(self._slot_count + np.arange(2 * len(branches)))
            self._slot_count += 2 * len(branches)
        all_nodes = np.concatenate(nodes)
        ends_here = is_leaf[all_nodes]
        leaves = all_nodes[ends_here]
        order = leaves.argsort()
        leaf_slots = np.concatenate(slots)[ends_here][order]
        by_tree = np.split(leaf_slots, leaves[order].searchsorted(roots[1:]))
        self._leaf_slots = _as_columns(by_tree)

    def leaves(self, left_sets: np.ndarray, set_of_split: np.ndarray) -> np.ndarray:
        """Return the number, within its tree, of the leaf that each row reaches: [trees, rows]."""
        reaching = np.empty((self._slot_count, left_sets.shape[1]), _WORD)
        reaching[0] = 0
        reaching[1] = ~reaching[0]
        start = 2
        for level in self._levels:
            middle = start + len(level.slots)
            stop = middle + len(level.slots)
            # In its default mode, `take` would write to a buffer first.
            left = left_sets.take(set_of_split[level.splits], 0, reaching[start:middle], "clip")
            right = reaching[:start].take(level.slots, 0, reaching[middle:stop], "clip")
            left &= right
            right ^= left
            start = stop
        return _set_numbers(reaching.take(self._leaf_slots, 0))


def _as_columns(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Put arrays side by side, and fill the shorter ones up with zeros."""
    table = np.zeros((max(map(len, arrays)), len(arrays)), np.intp)
    for column, values in zip(table.T, arrays, strict=True):
        column[: len(values)] = values
    return table


def _set_numbers(sets: np.ndarray) -> np.ndarray:
    """Given disjoint sets, [sets, trees, words], return which holds each row: [trees, rows].

    The numbers are found a binary digit at a time. The rows with a highest digit of 1 are those
    in the upper half of the sets, which is then merged into the lower half.
    """
    _, trees, words = sets.shape
    numbers = np.zeros((trees, words * _WORD_BITS), np.uint16)
    for digit in reversed(range((len(sets) - 1).bit_length())):
        upper = sets[2**digit : 2 ** (digit + 1)]
        sets[: len(upper)] |= upper
        has_digit = np.bitwise_or.reduce(upper)
        numbers += numbers
        numbers += np.unpackbits(has_digit.view(np.uint8), 1, bitorder="little")
    return numbers
