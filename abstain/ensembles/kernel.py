"""Kernel ridge regression on one-hot labels, which does well on small tables."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip

MOST_ROWS = 6000
_SHARPNESS = (0.25, 0.7, 2.0, 6.0)  # values to try for γ × the median squared distance
_RIDGES = (0.01, 0.1, 1.0)
_TUNING_ROWS = 1500  # the most training rows per fold while those two are tuned
_TARGET_SCALE = 7.0
_BATCH_SIZE = 512


class KernelRidge(Member):
    """RBF kernel ridge regression, with dual coefficients averaged over the folds.

    The fitted model stores the training rows.
    """

    name = "kernel"
    centres: Tensor  # the standardised training rows
    heights: Tensor  # the dual coefficients
    sharpness: Tensor  # γ in exp(−γ · squared distance)
    bias: Tensor

    def __init__(self, classes: int, standardise: nn.Module) -> None:
        super().__init__(classes, "centres", "heights", "sharpness", "bias")
        self.standardise = standardise

    def forward(self, inputs: Tensor) -> Tensor:
        points = soft_clip(self.standardise(inputs[:, : self.centres.shape[1]]))
        blocks = [points] if torch.compiler.is_exporting() else points.split(_BATCH_SIZE)
        kernels = (
            _rbf_kernel(_squared_distances(block, self.centres), self.sharpness) for block in blocks
        )
        return torch.cat([kernel @ self.heights for kernel in kernels]) + self.bias

    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        all_rows = torch.cat([split for fold in rows.folds for split in fold]).unique()
        if len(all_rows) > MOST_ROWS:
            return None
        centres = soft_clip(self.standardise(rows.inputs(all_rows)))
        distances = _squared_distances(centres.double(), centres.double())
        median_distance = float(distances[:: len(all_rows) // 100 + 1].median()) or 1.0
        targets = _TARGET_SCALE * F.one_hot(rows.labels[all_rows], self.classes).double()

        def solve(train: Tensor, val: Tensor, sharpness: float, ridge: float) -> tuple[Tensor, ...]:
            """Fit one fold. Return its validation logits, dual coefficients and bias."""
            train_index = torch.searchsorted(all_rows, train)
            val_index = torch.searchsorted(all_rows, val)
            gamma = sharpness / median_distance
            gram = _rbf_kernel(distances[train_index[:, None], train_index], gamma)
            gram.diagonal().add_(ridge)
            bias = targets[train_index].mean(0)
            dual = torch.cholesky_solve(targets[train_index] - bias, torch.linalg.cholesky(gram))
            logits = _rbf_kernel(distances[val_index[:, None], train_index], gamma) @ dual + bias
            return logits.float(), torch.zeros_like(targets).index_add_(0, train_index, dual), bias

        def validation_loss(setting: tuple[float, float]) -> float:
            folds = rows.first_folds()
            logits = [solve(train[:_TUNING_ROWS], val, *setting)[0] for train, val in folds]
            return rows.validation_loss(logits)

        sharpness, ridge = min(product(_SHARPNESS, _RIDGES), key=validation_loss)
        solutions = [solve(train, val, sharpness, ridge) for train, val in rows.folds]
        val_logits, duals, biases = zip(*solutions, strict=True)
        self.heights = torch.stack(duals).mean(0).float()
        self.bias = torch.stack(biases).mean(0).float()
        self.centres = centres
        self.sharpness = torch.tensor(sharpness / median_distance)
        return list(val_logits)


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    cross = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return cross + points.square().sum(1, keepdim=True)


def _rbf_kernel(squared_distances: Tensor, gamma: Tensor | float) -> Tensor:
    # The exponent is clamped, because smaller kernel values would be slow to multiply.
    return (squared_distances * -gamma).clamp_(-30, 0).exp_()
