"""Gradient-boosted trees, trained by CatBoost and evaluated with tensor operations."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member

MOST_CLASSES = 32
_DEPTH = 6
_SHALLOW_DEPTH = 4  # for folds with at most _FEW_ROWS training rows
_FEW_ROWS = 1000
_LEARNING_RATE = 0.12
_PATIENCE = 20
_BORDERS = 64
_MOST_ROWS = 50_000
_FEATURE_BUDGET = 60  # the features tried at each split, times (classes − 1)
_BATCH_SIZE = 1024
_UNREACHABLE_THRESHOLD = 3e38  # fills the unused levels of a shallow tree
_ABSENT_CLASS_LOGIT = -10.0  # for a class that a fold has no training rows of


class BoostedTrees(Member):
    """The boosted trees of all folds, on the first `width` inputs.

    The trees are oblivious: all nodes of one level compare the same feature with the same
    threshold. The results of those comparisons are the bits of the leaf's index.
    """

    name = "boosting"
    feature: Tensor  # [depth, trees]
    threshold: Tensor
    leaves: Tensor  # [trees · 2^depth, K]
    bias: Tensor

    def __init__(self, rounds: int, classes: int, width: int) -> None:
        super().__init__(classes, "feature", "threshold", "leaves", "bias")
        self.rounds = rounds
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
        blocks = [inputs] if torch.compiler.is_exporting() else inputs.split(_BATCH_SIZE)
        return torch.cat([self._sum_leaves(block[:, : self.width]) for block in blocks]) + self.bias

    def _sum_leaves(self, inputs: Tensor) -> Tensor:
        by_feature = inputs.T.contiguous()
        tree_offsets = torch.arange(
            0, len(self.leaves), 2**_DEPTH, dtype=torch.int32, device=inputs.device
        )
        bits = (
            by_feature.index_select(0, features) > thresholds[:, None]
            for features, thresholds in zip(self.feature, self.threshold, strict=True)
        )
        if torch.compiler.is_exporting():  # an export cannot add bytes or use `embedding_bag`
            leaf = tree_offsets[:, None] + sum(bit.int() * 2**n for n, bit in enumerate(bits))
            return F.embedding(leaf, self.leaves).sum(0)
        leaf_in_tree = next(bits).view(torch.uint8)
        for level, bit in enumerate(bits, 1):
            leaf_in_tree.add_(bit.view(torch.uint8), alpha=2**level)
        return F.embedding_bag(leaf_in_tree.T.contiguous() + tree_offsets, self.leaves, mode="sum")

    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        """Train a booster on each fold, with early stopping on the fold's validation rows."""
        fold_models = []
        val_logits = []
        for fold, (train, val) in enumerate(rows.folds):
            trained = self._train_fold(rows, train[:_MOST_ROWS], val[:_MOST_ROWS], fold)
            if trained is None:
                self.drop()
                return None
            fold_models.append(self.take(*trained))
            val_logits.append(self(rows.inputs(val)))
        feature, threshold, leaves, bias = zip(*fold_models, strict=True)
        self.feature = torch.cat(feature, 1)
        self.threshold = torch.cat(threshold, 1)
        self.leaves = torch.cat(leaves) / len(fold_models)
        self.bias = torch.stack(bias).mean(0)
        return val_logits

    def _train_fold(
        self, rows: FoldRows, train: Tensor, val: Tensor, fold: int
    ) -> tuple[Any, Tensor] | None:
        """Return a CatBoost model and the classes it saw, or None if these rows cannot fit one."""
        from catboost import CatBoostClassifier

        seen_classes, target = rows.labels[train].unique(return_inverse=True)
        val = val[torch.isin(rows.targets[val], seen_classes)]
        inputs = rows.inputs(train)[:, : self.width]
        if len(seen_classes) < 2 or not len(val) or (inputs == inputs[0]).all():
            return None
        val_inputs = rows.inputs(val)[:, : self.width]
        val_target = torch.searchsorted(seen_classes, rows.targets[val])
        booster = CatBoostClassifier(
            self.rounds,
            learning_rate=_LEARNING_RATE,
            depth=_DEPTH if len(train) > _FEW_ROWS else _SHALLOW_DEPTH,
            border_count=_BORDERS,
            rsm=min(1, max(0.05, _FEATURE_BUDGET / (self.width * (len(seen_classes) - 1)))),
            early_stopping_rounds=_PATIENCE,
            random_seed=rows.seed + fold,
            thread_count=torch.get_num_threads(),
            allow_writing_files=False,
            logging_level="Silent",
        )
        booster.fit(
            inputs.numpy(), target.numpy(), eval_set=(val_inputs.numpy(), val_target.numpy())
        )
        return booster, seen_classes

    def take(self, booster: Any, seen_classes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Copy a CatBoost model into this member's buffers, and return those buffers.

        Args:
            seen_classes: the classes that the model was trained on.
        """
        with TemporaryDirectory() as folder:
            path = Path(folder, "trees.json")
            booster.save_model(str(path), format="json")
            trees = json.loads(path.read_bytes())["oblivious_trees"]
        scale, bias = booster.get_scale_and_bias()
        # A binary model has only one logit.
        columns = seen_classes[1:] if len(seen_classes) == 2 else seen_classes
        self.feature = torch.zeros(_DEPTH, len(trees), dtype=torch.int64)
        self.threshold = torch.full((_DEPTH, len(trees)), _UNREACHABLE_THRESHOLD)
        leaves = np.zeros((len(trees), 2**_DEPTH, self.classes), np.float32)
        for number, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                self.feature[level, number] = split["float_feature_index"]
                self.threshold[level, number] = split["border"]
            values = np.reshape(tree["leaf_values"], (-1, len(columns)))
            leaves[number][: len(values), columns.numpy()] = scale * values
        self.leaves = torch.from_numpy(leaves).flatten(0, 1)
        self.bias = torch.full((self.classes,), _ABSENT_CLASS_LOGIT).index_fill(0, seen_classes, 0)
        self.bias[columns] += torch.tensor(bias).float()
        return self.feature, self.threshold, self.leaves, self.bias
