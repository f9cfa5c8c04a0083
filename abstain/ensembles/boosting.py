"""Boosted trees: CatBoost grows them, and a few tensor operations run them."""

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
_DEPTH, _RATE, _PATIENCE, _BORDERS = 6, 0.12, 20, 64
_MOST_ROWS, _MOST_CUTS, _AT_ONCE = 50_000, 60, 1024
_FEW_ROWS, _SHALLOW = 1000, 4
_NEVER, _ABSENT = 3e38, -10.0  # a threshold that nothing passes, and a class that a fold lacks


class BoostedTrees(Member):
    """The trees of all folds, on the first `width` inputs.

    A tree asks one question at each level, whatever the earlier answers, and those answers are the
    bits of its leaf's number.
    """

    name = "boosting"
    feature: Tensor  # [depth, trees]
    threshold: Tensor
    leaves: Tensor  # [trees · 2^depth, K]
    bias: Tensor

    def __init__(self, rounds: int, classes: int, width: int) -> None:
        super().__init__(classes, "feature", "threshold", "leaves", "bias")
        self.rounds, self.width = rounds, width

    def forward(self, inputs: Tensor) -> Tensor:
        blocks = [inputs] if torch.compiler.is_exporting() else inputs.split(_AT_ONCE)
        return torch.cat([self._sum(each[:, : self.width]) for each in blocks]) + self.bias

    def _sum(self, inputs: Tensor) -> Tensor:
        by_feature = inputs.T.contiguous()
        first = torch.arange(
            0, len(self.leaves), 2**_DEPTH, dtype=torch.int32, device=inputs.device
        )
        bits = (
            by_feature.index_select(0, f) > t[:, None]
            for f, t in zip(self.feature, self.threshold, strict=True)
        )
        if torch.compiler.is_exporting():  # which has neither sums of bytes nor bags
            leaf = first[:, None] + sum(bit.int() * 2**n for n, bit in enumerate(bits))
            return F.embedding(leaf, self.leaves).sum(0)
        number = next(bits).view(torch.uint8)
        for level, bit in enumerate(bits, 1):
            number.add_(bit.view(torch.uint8), alpha=2**level)
        return F.embedding_bag(number.T.contiguous() + first, self.leaves, mode="sum")

    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        """Each fold keeps the rounds that have lowered the loss on its validation rows."""
        parts, scores = [], []
        for number, (train, val) in enumerate(rows.folds):
            if not (grown := self._grow(rows, train[:_MOST_ROWS], val[:_MOST_ROWS], number)):
                self.drop()
                return None
            parts.append(self.take(*grown))
            scores.append(self(rows.inputs(val)))
        feature, threshold, leaves, bias = zip(*parts, strict=True)
        self.feature, self.threshold = torch.cat(feature, 1), torch.cat(threshold, 1)
        self.leaves, self.bias = torch.cat(leaves) / len(parts), torch.stack(bias).mean(0)
        return scores

    def _grow(
        self, rows: FoldRows, train: Tensor, val: Tensor, fold: int
    ) -> tuple[Any, Tensor] | None:
        from catboost import CatBoostClassifier

        known, target = rows.labels[train].unique(return_inverse=True)
        val = val[torch.isin(rows.targets[val], known)]
        inputs = rows.inputs(train)[:, : self.width]
        if len(known) < 2 or not len(val) or (inputs == inputs[0]).all():
            return None
        held = rows.inputs(val)[:, : self.width], torch.searchsorted(known, rows.targets[val])
        booster = CatBoostClassifier(
            self.rounds,
            learning_rate=_RATE,
            depth=_DEPTH if len(train) > _FEW_ROWS else _SHALLOW,
            border_count=_BORDERS,
            rsm=min(1, max(0.05, _MOST_CUTS / (self.width * (len(known) - 1)))),
            early_stopping_rounds=_PATIENCE,
            random_seed=rows.seed + fold,
            thread_count=torch.get_num_threads(),
            allow_writing_files=False,
            logging_level="Silent",
        )
        booster.fit(inputs.numpy(), target.numpy(), eval_set=tuple(x.numpy() for x in held))
        return booster, known

    def take(self, booster: Any, known: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Become this CatBoost model of the `known` classes, and return the tensors."""
        with TemporaryDirectory() as folder:
            booster.save_model(str(path := Path(folder, "trees.json")), format="json")
            trees = json.loads(path.read_bytes())["oblivious_trees"]
        scale, bias = booster.get_scale_and_bias()
        columns = known[1:] if len(known) == 2 else known  # two classes have one score
        self.feature = torch.zeros(_DEPTH, len(trees), dtype=torch.int64)
        self.threshold = torch.full((_DEPTH, len(trees)), _NEVER)
        leaves = np.zeros((len(trees), 2**_DEPTH, self.classes), np.float32)
        for number, tree in enumerate(trees):
            for level, split in enumerate(tree["splits"] or ()):
                self.feature[level, number] = split["float_feature_index"]
                self.threshold[level, number] = split["border"]
            values = np.reshape(tree["leaf_values"], (-1, len(columns)))
            leaves[number][: len(values), columns.numpy()] = scale * values
        self.leaves = torch.from_numpy(leaves).flatten(0, 1)
        self.bias = torch.full((self.classes,), _ABSENT).index_fill(0, known, 0)
        self.bias[columns] += torch.tensor(bias).float()
        return self.feature, self.threshold, self.leaves, self.bias
