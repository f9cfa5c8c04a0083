"""A forest for each fold, in tensors so that nothing is pickled."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstain.ensembles.members import FoldRows, Member

_DEPTH, _MOST_LEAVES, _MOST_SHARES, _FLOOR, _MOST_ROWS = 20, 1024, 2**22, 0.01, 30_000


class Forests(Member):
    """A forest for each fold. All trees' nodes stand end to end, and a leaf is its own child.

    Its trees cut at random, or with `exact`, at the best threshold, as a random forest's do. They
    see the first `width` inputs.
    """

    roots: Tensor  # [folds, trees]
    feature: Tensor
    threshold: Tensor
    child: Tensor  # the left one of node n is at 2n, and the right one at 2n + 1
    shares: Tensor  # [nodes, K]

    def __init__(self, trees: int, classes: int, width: int, exact: bool = False) -> None:
        super().__init__(classes, "roots", "feature", "threshold", "child", "shares")
        self.trees, self.width, self.exact = trees, width, exact
        self.name = "random_forests" if exact else "forests"

    def forward(self, inputs: Tensor, fold: int | None = None) -> Tensor:
        """Return the logarithm of the class shares: of one fold, or the mean of all."""
        roots = self.roots if fold is None else self.roots[fold : fold + 1]
        node = roots.reshape(1, -1).expand(inputs.shape[0], -1)
        for _ in range(_DEPTH):
            right = inputs.gather(1, _take(self.feature, node)) > _take(self.threshold, node)
            node = _take(self.child, 2 * node + right.int())
        by_fold = (_take(self.shares, own).float().mean(1) for own in node.split(self.trees, 1))
        return self.from_shares(torch.stack(list(by_fold), 1))

    @staticmethod
    def from_shares(shares: Tensor) -> Tensor:
        """Return the output for each fold's mean shares, [B, folds, K]."""
        return (shares + _FLOOR).log().mean(1)

    def fit(self, rows: FoldRows) -> list[Tensor]:
        """Grow a forest on each fold's inputs and targets. Many classes get smaller trees."""
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

        leaves = _MOST_SHARES // (len(rows.folds) * self.trees * self.classes)
        trees, start = [], 0
        for number, (train, _) in enumerate(rows.folds):
            inputs = rows.inputs(train[:_MOST_ROWS])[:, : self.width]
            forest = (RandomForestClassifier if self.exact else ExtraTreesClassifier)(
                self.trees,
                max_depth=_DEPTH,
                max_leaf_nodes=min(_MOST_LEAVES, max(2, leaves)),
                max_features=min(64, -(-inputs.shape[1] // 2)),
                min_samples_leaf=2,
                n_jobs=torch.get_num_threads(),
                random_state=(rows.seed + number) % 2**32,
            ).fit(inputs.numpy(), rows.labels[train[:_MOST_ROWS]].numpy())
            for each in forest.estimators_:
                trees.append(self._nodes(each.tree_, forest.classes_, start))
                start += each.tree_.node_count
        joined = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*trees, strict=True))
        roots, self.feature, self.threshold, self.child, self.shares = joined
        self.roots = roots.view(-1, self.trees)
        return [
            torch.cat([self(rows.inputs(some), number) for some in val.split(1024)])
            for number, (_, val) in enumerate(rows.folds)
        ]

    def _nodes(self, tree: Any, known: np.ndarray, start: int) -> tuple[np.ndarray, ...]:
        children = np.column_stack([tree.children_left, tree.children_right])
        children = start + np.where(children < 0, np.arange(len(children))[:, None], children)
        shares = np.zeros((len(children), self.classes), np.float16)
        shares[:, known] = tree.value[:, 0]
        splits = tree.feature.clip(0), tree.threshold.astype(np.float32)
        return np.array([start], np.int32), *splits, children.ravel().astype(np.int32), shares


def _take(values: Tensor, node: Tensor) -> Tensor:
    return values.index_select(0, node.flatten()).view(*node.shape, *values.shape[1:])
