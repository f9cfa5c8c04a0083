"""Logistic regression on a table's features and the sparse n-grams of its text."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.numerics import soft_clip
from abstain.networks.text import weighted_sum

_VARIANCES = (2.0, 10.0, 50.0, 250.0, 1250.0)  # of the weights' prior
_STEPS = 30
_MOST_ROWS = 100_000
_BIAS = 1.0  # the constant input that the bias weights multiply


class Linear(Member):
    """Logistic regression, with weights averaged over the folds.

    Each standardised input is multiplied by its `gain`.
    """

    name = "linear"
    gain: Tensor
    weights: Tensor  # [inputs + 1 + n-grams, K], with the bias in the middle

    def __init__(self, classes: int, standardise: nn.Module, gain: list[float]) -> None:
        super().__init__(classes, "weights")
        self.standardise = standardise
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, inputs: Tensor) -> Tensor:
        width = len(self.gain)
        logits = self._dense(inputs[:, :width]) @ self.weights[: width + 1]
        if len(self.weights) == width + 1:
            return logits
        return logits + weighted_sum(self.weights[width + 1 :], inputs[:, width:])

    def fit(self, rows: FoldRows) -> list[Tensor]:
        """Fit each fold. The L2 penalty is weakened for as long as the validation loss falls."""

        def design(row_numbers: Tensor) -> Design:
            sparse = None if rows.ngrams is None else rows.ngrams[row_numbers.numpy()]
            return Design(self._dense(rows.inputs(row_numbers)), sparse)

        def fit_fold(train: Tensor, variance: float, start: Tensor | None = None) -> Tensor:
            subset = train[:_MOST_ROWS]
            return fit_logistic(design(subset), rows.labels[subset], self.classes, variance, start)

        tuning_folds = list(rows.first_folds())
        best_weights: list[Any] = [None] * len(tuning_folds)
        best_loss = torch.inf
        best_variance = _VARIANCES[0]
        for variance in _VARIANCES:
            candidates = [
                fit_fold(train, variance, start)
                for (train, _), start in zip(tuning_folds, best_weights, strict=True)
            ]
            logits = [
                design(val).times(weights)
                for (_, val), weights in zip(tuning_folds, candidates, strict=True)
            ]
            loss = rows.validation_loss(logits)
            if loss > 0.995 * best_loss:
                break
            best_weights = candidates
            best_loss = loss
            best_variance = variance

        val_logits = []
        self.weights = torch.zeros_like(best_weights[0])
        for train, val in rows.folds:
            # The tuning folds come first, and have been fitted already.
            weights = best_weights.pop(0) if best_weights else fit_fold(train, best_variance)
            val_logits.append(design(val).times(weights))
            self.weights += weights / len(rows.folds)
        return val_logits

    def _dense(self, inputs: Tensor) -> Tensor:
        return F.pad(soft_clip(self.standardise(inputs)) * self.gain, (0, 1), value=_BIAS)


class Design:
    """A design matrix: dense columns, optionally followed by sparse columns."""

    def __init__(self, dense: Tensor, sparse: Any) -> None:
        self.dense = dense
        self.sparse = sparse

    def times(self, weights: Tensor) -> Tensor:
        logits = self.dense @ weights[: self.dense.shape[1]]
        if self.sparse is None:
            return logits
        return logits + _sparse_matmul(self.sparse)(weights[self.dense.shape[1] :])

    def transposed(self, power: int = 1) -> Callable[[Tensor], Tensor]:
        """Return a function that multiplies by the transpose, with entries raised to `power`."""
        dense = self.dense.T**power
        if self.sparse is None:
            return dense.matmul
        sparse = _sparse_matmul(self.sparse.power(power).T.tocsr())
        return lambda values: torch.cat([dense @ values, sparse(values)])


def _sparse_matmul(matrix: Any) -> Callable[[Tensor], Tensor]:
    """Return a function that computes `matrix @ other`, for a SciPy CSR matrix."""
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
    return lambda other: F.embedding_bag(
        columns, other, starts[:-1], mode="sum", per_sample_weights=values
    )


def fit_logistic(
    design: Design,
    target: Tensor,
    classes: int,
    variance: float,
    start: Tensor | None,
    steps: int = _STEPS,
) -> Tensor:
    """Fit logistic regression with a few steps of L-BFGS, and return the weights.

    As a diagonal preconditioner, each weight is optimised in units of 1 / √curvature.
    """
    curvature = design.transposed(2)(torch.ones(len(target), 1)) * 0.1 / classes + 1 / variance
    unit = curvature.rsqrt()
    transposed = design.transposed()
    point = torch.zeros(len(unit), classes) if start is None else start / unit

    def evaluate() -> Tensor:
        weights = point * unit
        log_p = design.times(weights).log_softmax(1)
        errors = log_p.exp()
        errors[torch.arange(len(target)), target] -= 1
        point.grad = transposed(errors).add_(weights, alpha=1 / variance).mul_(unit)
        return F.nll_loss(log_p, target, reduction="sum") + weights.square().sum() / (2 * variance)

    search = {"history_size": 5, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([point], max_iter=steps, **search).step(evaluate)  # type: ignore[arg-type]
    return point * unit
