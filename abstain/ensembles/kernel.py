"""Kernel ridge regression on one-hot labels, which does well on small tables."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip
from abstain.tables.privacy import MIN_ROWS

MOST_ROWS = 6000
_MOST_CENTRES = 256
_SHARPNESS = (0.25, 0.7, 2.0, 6.0)  # values to try for γ × the median squared distance
_RIDGES = (0.003, 0.01, 0.1, 1.0)
_JITTER = 1e-5  # keeps the coefficients small enough for float32
_TARGET_SCALE = 7.0
_BATCH_SIZE = 512


class KernelRidge(Member):
    """RBF kernel ridge regression in Nyström's approximation, averaged over the folds.

    Its basis functions lie on the means of small clusters, so it stores no training row.
    """

    name = "kernel"
    centres: Tensor  # standardised
    heights: Tensor  # the coefficient of each centre, for each class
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
        points = soft_clip(self.standardise(rows.inputs(all_rows))).double()
        distinct = points.unique(dim=0)
        if len(distinct) < MIN_ROWS:
            return None
        cluster_size = max(MIN_ROWS, math.ceil(len(distinct) / _MOST_CENTRES))
        centres = torch.stack([cluster.mean(0) for cluster in _clusters(distinct, cluster_size)])
        distances = _squared_distances(points, centres)
        between_centres = _squared_distances(centres, centres)
        some_points = points[:: len(points) // 100 + 1]
        median_distance = float(_squared_distances(some_points, points).median()) or 1.0
        targets = _TARGET_SCALE * F.one_hot(rows.labels[all_rows], self.classes).double()

        def solve(train: Tensor, val: Tensor, gamma: float) -> tuple[Tensor, Tensor, Tensor]:
            """Fit one fold. Return each ridge's validation logits and heights, and the bias."""
            train_index = torch.searchsorted(all_rows, train)
            basis = _rbf_kernel(distances[train_index], gamma)
            penalty = _rbf_kernel(between_centres, gamma) + _JITTER * torch.eye(len(centres))
            systems = basis.T @ basis + torch.tensor(_RIDGES)[:, None, None] * penalty
            bias = targets[train_index].mean(0)
            moments = (basis.T @ (targets[train_index] - bias)).expand(len(_RIDGES), -1, -1)
            heights = torch.cholesky_solve(moments, torch.linalg.cholesky(systems))
            val_basis = _rbf_kernel(distances[torch.searchsorted(all_rows, val)], gamma)
            return (val_basis @ heights + bias).float(), heights, bias

        losses = {}
        for gamma in (sharpness / median_distance for sharpness in _SHARPNESS):
            by_fold = [solve(train, val, gamma)[0] for train, val in rows.first_folds()]
            for ridge in range(len(_RIDGES)):
                losses[gamma, ridge] = rows.validation_loss([logits[ridge] for logits in by_fold])
        gamma, ridge = min(losses, key=losses.__getitem__)
        solutions = [solve(train, val, gamma) for train, val in rows.folds]
        val_logits, heights, biases = zip(*solutions, strict=True)
        self.heights = torch.stack(heights).mean(0)[ridge].float()
        self.bias = torch.stack(biases).mean(0).float()
        self.centres = centres.float()
        self.sharpness = torch.tensor(gamma)
        return [logits[ridge] for logits in val_logits]


def _clusters(points: Tensor, size: int) -> list[Tensor]:
    """Halve the points along their main direction again and again, down to at least `size`."""
    count = len(points) // size
    if count < 2:
        return [points]
    centred = points - points.mean(0)
    direction = centred[centred.square().sum(1).argmax()]
    for _ in range(4):  # power iteration
        direction = F.normalize(centred.T @ (centred @ direction), dim=0)
    in_order = points[(centred @ direction).argsort(stable=True)]
    middle = count // 2 * len(points) // count
    return _clusters(in_order[:middle], size) + _clusters(in_order[middle:], size)


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    cross = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return cross + points.square().sum(1, keepdim=True)


def _rbf_kernel(squared_distances: Tensor, gamma: Tensor | float) -> Tensor:
    # The exponent is clamped, because smaller kernel values would be slow to multiply.
    return (squared_distances * -gamma).clamp_(-30, 0).exp_()
