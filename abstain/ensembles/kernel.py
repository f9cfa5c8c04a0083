"""Kernel ridge regression on the classes, which is strong where rows are few."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip

MOST_ROWS = 6000
_SHARPNESS, _RIDGES = (0.25, 0.7, 2.0, 6.0), (0.01, 0.1, 1.0)
_TRIED_ROWS, _GAIN, _AT_ONCE = 1500, 7.0, 512


class KernelRidge(Member):
    """A Gaussian bump on each training row, of the folds' mean height. It keeps those rows."""

    name = "kernel"
    centres: Tensor
    heights: Tensor
    sharpness: Tensor
    bias: Tensor

    def __init__(self, classes: int, standardise: nn.Module) -> None:
        super().__init__(classes, "centres", "heights", "sharpness", "bias")
        self.standardise = standardise

    def forward(self, inputs: Tensor) -> Tensor:
        points = soft_clip(self.standardise(inputs[:, : self.centres.shape[1]]))
        blocks = [points] if torch.compiler.is_exporting() else points.split(_AT_ONCE)
        bumps = (_bumps(_distances(each, self.centres), self.sharpness) for each in blocks)
        return torch.cat([each @ self.heights for each in bumps]) + self.bias

    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        known = torch.cat([x for fold in rows.folds for x in fold]).unique()
        if len(known) > MOST_ROWS:
            return None
        centres = soft_clip(self.standardise(rows.inputs(known)))
        distances = _distances(centres.double(), centres.double())
        usual = float(distances[:: len(known) // 100 + 1].median()) or 1.0
        wanted = _GAIN * F.one_hot(rows.labels[known], self.classes).double()

        def solve(train: Tensor, val: Tensor, sharpness: float, ridge: float) -> tuple[Tensor, ...]:
            own, held = (torch.searchsorted(known, each) for each in (train, val))
            gram, bias = (
                _bumps(distances[own[:, None], own], sharpness / usual),
                wanted[own].mean(0),
            )
            gram.diagonal().add_(ridge)
            heights = torch.cholesky_solve(wanted[own] - bias, torch.linalg.cholesky(gram))
            scores = _bumps(distances[held[:, None], own], sharpness / usual) @ heights + bias
            return scores.float(), torch.zeros_like(wanted).index_add_(0, own, heights), bias

        def misfit(setting: tuple[float, float]) -> float:
            folds = rows.first_folds()
            return rows.misfit([solve(x[:_TRIED_ROWS], val, *setting)[0] for x, val in folds])

        best = min(product(_SHARPNESS, _RIDGES), key=misfit)
        scores, *parts = zip(*(solve(*fold, *best) for fold in rows.folds), strict=True)
        self.heights, self.bias = (torch.stack(each).mean(0).float() for each in parts)
        self.centres, self.sharpness = centres, torch.tensor(best[0] / usual)
        return list(scores)


def _distances(points: Tensor, centres: Tensor) -> Tensor:
    cross = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    return cross + points.square().sum(1, keepdim=True)


def _bumps(distances: Tensor, sharpness: Tensor | float) -> Tensor:
    return (distances * -sharpness).clamp_(-30, 0).exp_()  # any smaller would be slow to multiply
