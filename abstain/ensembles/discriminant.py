"""Regularised discriminant analysis: a Student's t density for each class."""

from itertools import product

import torch
from torch import Tensor, nn

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip

MOST_WEIGHTS = 2**15  # classes × inputs², which is also the work for each row in serving
_POOLED_ROWS, _RIDGES = (10.0, 100.0, 10_000.0), (0.003, 0.1)
_FREEDOM, _FLOOR, _MOST_ROWS = 10, 1e-3, 100_000


class Discriminant(Member):
    """Fitted to all rows at last, since the folds' densities have no mean of the same form.

    It sees the first `width` inputs. A class's scatter is its own, with so many rows' worth of the
    scatter within all classes, and a ridge.
    """

    name = "discriminant"
    whitening: Tensor  # [inputs, K · inputs]
    shift: Tensor
    bias: Tensor

    def __init__(self, classes: int, standardise: nn.Module, width: int) -> None:
        super().__init__(classes, "whitening", "shift", "bias")
        self.standardise, self.width = standardise, width

    def forward(self, inputs: Tensor) -> Tensor:
        white = torch.addmm(self.shift, self._points(inputs), self.whitening)
        distances = white.square().unflatten(1, (self.classes, self.width)).sum(2)
        scores = self.bias - (_FREEDOM + self.width) / 2 * (1 + distances / _FREEDOM).log()
        return (scores.softmax(1) + _FLOOR).log()

    def fit(self, rows: FoldRows) -> list[Tensor]:
        def held_out(train: Tensor, val: Tensor, setting: tuple[float, float]) -> Tensor:
            self._estimate(rows, train, *setting)
            return torch.cat([self(rows.inputs(some)) for some in val.split(4096)])

        def misfit(setting: tuple[float, float]) -> float:
            return rows.misfit([held_out(*fold, setting) for fold in rows.first_folds()])

        best = min(product(_POOLED_ROWS, _RIDGES), key=misfit)
        scores = [held_out(*fold, best) for fold in rows.folds]
        self._estimate(rows, torch.cat([x for fold in rows.folds for x in fold]).unique(), *best)
        return scores

    def _points(self, inputs: Tensor) -> Tensor:
        return soft_clip(self.standardise(inputs[:, : self.width]))

    def _estimate(self, rows: FoldRows, train: Tensor, pooled: float, ridge: float) -> None:
        train = train[:: -(-len(train) // _MOST_ROWS)]
        points, labels = self._points(rows.inputs(train)).double(), rows.labels[train]
        classes = [points[labels == number] for number in range(self.classes)]
        counts = labels.bincount(minlength=self.classes).double()
        means = torch.stack([each.sum(0) / (len(each) + 0.5) for each in classes])
        centred = (each - mean for each, mean in zip(classes, means, strict=True))
        own = torch.stack([each.T @ each for each in centred])
        scatter = (own + pooled * own.sum(0) / len(train)) / (counts[:, None, None] + pooled)
        root = torch.linalg.cholesky(scatter + ridge * torch.eye(self.width))
        inverse = torch.linalg.inv(root)
        self.whitening = inverse.flatten(0, 1).T.float().contiguous()
        self.shift = -(inverse @ means[..., None]).flatten().float()
        self.bias = ((counts + 0.5).log() - root.diagonal(0, 1, 2).log().sum(1)).float()
