"""Extra trees and random forests, stored as tensors so that nothing is pickled."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstain.ensembles.members import FoldRows, Member

_DEPTH = 20
_MOST_LEAVES = 1024
_MOST_SHARES = 2**22  # leaves × classes, over all trees of all folds
_PROBABILITY_FLOOR = 0.01
_MOST_ROWS = 30_000


class Forests(Member):
    """One forest for each fold, on the first `width` inputs.

    By default the trees split at random thresholds (extra trees). With `exact`, they split at the
    best threshold (a random forest). The nodes of all trees are concatenated. A leaf is its own
    child, so every tree can be walked for the same number of steps.
    """

    roots: Tensor  # [folds, trees]
    feature: Tensor
    threshold: Tensor
    child: Tensor  # node n's left child is at index 2n, and its right child at 2n + 1
    shares: Tensor  # [nodes, K]

    def __init__(self, trees: int, classes: int, width: int, exact: bool = False) -> None:
        super().__init__(classes, "roots", "feature", "threshold", "child", "shares")
        self.trees = trees
        self.width = width
        self.exact = exact
        self.name = "random_forests" if exact else "forests"

    def forward(self, inputs: Tensor, fold: int | None = None) -> Tensor:
        """Return the log class shares of one `fold`, or by default their mean over all folds."""
        roots = self.roots if fold is None else self.roots[fold : fold + 1]
        node = roots.reshape(1, -1).expand(inputs.shape[0], -1)
        for _ in range(_DEPTH):
            right = inputs.gather(1, _take(self.feature, node)) > _take(self.threshold, node)
            node = _take(self.child, 2 * node + right.int())
        fold_leaves = node.split(self.trees, 1)
        by_fold = (_take(self.shares, leaves).float().mean(1) for leaves in fold_leaves)
        return self.from_shares(torch.stack(list(by_fold), 1))

    @staticmethod
    def from_shares(shares: Tensor) -> Tensor:
        """Convert each fold's class shares, [B, folds, K], into logits [B, K]."""
        return (shares + _PROBABILITY_FLOOR).log().mean(1)

    def fit(self, rows: FoldRows) -> list[Tensor]:
        """Train a forest on each fold. The more classes there are, the fewer leaves a tree has."""
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        leaves = _MOST_SHARES // (len(rows.folds) * self.trees * self.classes)
        forest_class = RandomForestClassifier if self.exact else ExtraTreesClassifier
        trees = []
        start = 0
        for fold, (train, _) in enumerate(rows.folds):
            inputs = rows.inputs(train[:_MOST_ROWS])[:, : self.width]
            forest = forest_class(
                self.trees,
                max_depth=_DEPTH,
                max_leaf_nodes=min(_MOST_LEAVES, max(2, leaves)),
                max_features=min(64, math.ceil(inputs.shape[1] / 2)),
                min_samples_leaf=2,
                n_jobs=torch.get_num_threads(),
                random_state=(rows.seed + fold) % 2**32,
            ).fit(inputs.numpy(), rows.labels[train[:_MOST_ROWS]].numpy())
            for estimator in forest.estimators_:
                trees.append(self._tree_arrays(estimator.tree_, forest.classes_, start))
                start += estimator.tree_.node_count
        joined = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*trees, strict=True))
        roots, self.feature, self.threshold, self.child, self.shares = joined
        self.roots = roots.view(-1, self.trees)
        return [
            torch.cat([self(rows.inputs(batch), fold) for batch in val.split(1024)])
            for fold, (_, val) in enumerate(rows.folds)
        ]

    def _tree_arrays(
        self, tree: Any, seen_classes: np.ndarray, start: int
    ) -> tuple[np.ndarray, ...]:
        """Return a scikit-learn tree's part of each buffer, with nodes numbered from `start`."""
        children = np.column_stack([tree.children_left, tree.children_right])
        children = start + np.where(children < 0, np.arange(len(children))[:, None], children)
        shares = np.zeros((len(children), self.classes), np.float16)
        shares[:, seen_classes] = tree.value[:, 0]
        root = np.array([start], np.int32)
        feature = tree.feature.clip(0)
        threshold = tree.threshold.astype(np.float32)
        return root, feature, threshold, children.ravel().astype(np.int32), shares


def _take(values: Tensor, node: Tensor) -> Tensor:
    """Return `values[node]`, using `index_select`."""
    return values.index_select(0, node.flatten()).view(*node.shape, *values.shape[1:])
