"""Regularised discriminant analysis: a Student's t density for each class."""

import math
from itertools import product

import torch
from torch import Tensor, nn

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip
from abstain.tables.privacy import MIN_ROWS

MOST_WEIGHTS = 2**15  # classes × inputs², which is also the work for each row in serving
_POOLED_ROWS = (10.0, 100.0, 10_000.0)  # weights to try for the pooled covariance, in rows
_RIDGES = (0.003, 0.1)
_DEGREES_OF_FREEDOM = 10
_PROBABILITY_FLOOR = 1e-3
_MOST_ROWS = 100_000


class Discriminant(Member):
    """Regularised discriminant analysis on the first `width` inputs.

    Each class's covariance is shrunk towards the pooled within-class covariance, and has a ridge
    added. The final model is refitted to all rows, because an average of the folds' densities
    would not be a t density.
    """

    name = "discriminant"
    whitening: Tensor  # [inputs, K · inputs]
    shift: Tensor
    bias: Tensor

    def __init__(self, classes: int, standardise: nn.Module, width: int) -> None:
        super().__init__(classes, "whitening", "shift", "bias")
        self.standardise = standardise
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
        whitened = torch.addmm(self.shift, self._points(inputs), self.whitening)
        distances = whitened.square().unflatten(1, (self.classes, self.width)).sum(2)
        exponent = (_DEGREES_OF_FREEDOM + self.width) / 2
        logits = self.bias - exponent * (1 + distances / _DEGREES_OF_FREEDOM).log()
        return (logits.softmax(1) + _PROBABILITY_FLOOR).log()

    def fit(self, rows: FoldRows) -> list[Tensor]:
        def fold_logits(train: Tensor, val: Tensor, setting: tuple[float, float]) -> Tensor:
            self._estimate(rows, train, *setting)
            return torch.cat([self(rows.inputs(batch)) for batch in val.split(4096)])

        def validation_loss(setting: tuple[float, float]) -> float:
            logits = [fold_logits(*fold, setting) for fold in rows.first_folds()]
            return rows.validation_loss(logits)

        best = min(product(_POOLED_ROWS, _RIDGES), key=validation_loss)
        val_logits = [fold_logits(*fold, best) for fold in rows.folds]
        all_rows = torch.cat([split for fold in rows.folds for split in fold]).unique()
        self._estimate(rows, all_rows, *best)
        return val_logits

    def _points(self, inputs: Tensor) -> Tensor:
        return soft_clip(self.standardise(inputs[:, : self.width]))

    def _estimate(self, rows: FoldRows, train: Tensor, pooled_rows: float, ridge: float) -> None:
        """Set the buffers from each class's mean and covariance on the `train` rows."""
        stride = math.ceil(len(train) / _MOST_ROWS)
        train = train[::stride]
        points = self._points(rows.inputs(train)).double()
        labels = rows.labels[train]
        by_class = [points[labels == label] for label in range(self.classes)]
        # The mean and covariance of a few rows would give them away. Their class gets the pooled.
        by_class = [x if len(x[:1000].unique(dim=0)) >= MIN_ROWS else x[:0] for x in by_class]
        counts = labels.bincount(minlength=self.classes).double()
        means = torch.stack([group.sum(0) / (len(group) + 0.5) for group in by_class])
        centred = (group - mean for group, mean in zip(by_class, means, strict=True))
        scatter = torch.stack([group.T @ group for group in centred])
        pooled_scatter = pooled_rows * scatter.sum(0) / len(train)
        covariance = (scatter + pooled_scatter) / (counts[:, None, None] + pooled_rows)
        cholesky = torch.linalg.cholesky(covariance + ridge * torch.eye(self.width))
        inverse = torch.linalg.inv(cholesky)
        self.whitening = inverse.flatten(0, 1).T.float().contiguous()
        self.shift = -(inverse @ means[..., None]).flatten().float()
        self.bias = ((counts + 0.5).log() - cholesky.diagonal(0, 1, 2).log().sum(1)).float()
