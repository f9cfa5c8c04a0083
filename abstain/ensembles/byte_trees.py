"""Taking many rows through boosted trees at once, with one byte for each row and tree."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.boosting import BoostedTrees
from abstain.ensembles.bulk import is_bulk, transposed

_ROWS_AT_ONCE = 2048
_TREES_AT_ONCE = 128  # so that their leaves stay in the CPU cache


class ByteTrees(nn.Module):
    """Computes the output of `BoostedTrees`. A split that several trees share is compared once."""

    features: Tensor  # of the distinct splits
    thresholds: Tensor
    splits: Tensor  # [depth, trees], the number of each level's split
    first_leaves: Tensor  # where each tree's leaves start

    def __init__(self, trees: BoostedTrees) -> None:
        super().__init__()
        self.trees = trees
        depth, count = trees.feature.shape
        values, value_numbers = trees.threshold.unique(return_inverse=True)
        pairs, splits = (trees.feature * len(values) + value_numbers).unique(return_inverse=True)
        self.register_buffer("features", pairs // len(values))
        self.register_buffer("thresholds", values[pairs % len(values), None])
        self.register_buffer("splits", splits)
        self.register_buffer("first_leaves", torch.arange(count, dtype=torch.int32) * 2**depth)

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._sum_in_graph(inputs) + self.trees.bias
        if not is_bulk(inputs):
            return self.trees.forward(inputs)
        blocks = inputs[:, : self.trees.width].split(_ROWS_AT_ONCE)
        return torch.cat([self._sum_in_bulk(block.numpy()) for block in blocks]) + self.trees.bias

    def _sum_in_graph(self, inputs: Tensor) -> Tensor:
        goes_right = (inputs.T.index_select(0, self.features) > self.thresholds).byte()
        *upper_levels, last_level = self.splits
        leaf_in_tree = goes_right.index_select(0, last_level)
        for level in reversed(upper_levels):
            leaf_in_tree = leaf_in_tree + leaf_in_tree + goes_right.index_select(0, level)
        leaf = leaf_in_tree.int() + self.first_leaves[:, None]
        return F.embedding(leaf, self.trees.leaves).sum(0)

    def _sum_in_bulk(self, inputs: np.ndarray) -> Tensor:
        """Sum the leaves' values. NumPy compares and adds bytes several times as fast as torch."""
        by_split = transposed(inputs)[self.features.numpy()]
        goes_right = (by_split > self.thresholds.numpy()).view(np.uint8)
        sums = []
        for start in range(0, len(self.first_leaves), _TREES_AT_ONCE):
            group = slice(start, start + _TREES_AT_ONCE)
            *upper_levels, last_level = self.splits.numpy()[:, group]
            leaf_in_tree = goes_right.take(last_level, 0)
            for level in reversed(upper_levels):
                leaf_in_tree += leaf_in_tree
                leaf_in_tree += goes_right.take(level, 0)
            leaf = transposed(leaf_in_tree).astype(np.int32)
            leaf += self.first_leaves.numpy()[group]
            sums.append(F.embedding_bag(torch.from_numpy(leaf), self.trees.leaves, mode="sum"))
        return torch.stack(sums).sum(0)
