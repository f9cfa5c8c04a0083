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
_STEPS, _MOST_ROWS, _BIAS = 30, 100_000, 1.0


class Linear(Member):
    """The mean of the folds' weights. Each standardised input is scaled by its `gain`."""

    name = "linear"
    gain: Tensor
    weights: Tensor  # [inputs + 1 + n-grams, K], with the bias in the middle

    def __init__(self, classes: int, standardise: nn.Module, gain: list[float]) -> None:
        super().__init__(classes, "weights")
        self.standardise = standardise
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, inputs: Tensor) -> Tensor:
        width = len(self.gain)
        scores = self._dense(inputs[:, :width]) @ self.weights[: width + 1]
        if len(self.weights) == width + 1:
            return scores
        return scores + weighted_sum(self.weights[width + 1 :], inputs[:, width:])

    def fit(self, rows: FoldRows) -> list[Tensor]:
        """Weaken the penalty for as long as that lowers the validation loss."""

        def design(chosen: Tensor) -> _Design:
            sparse = None if rows.ngrams is None else rows.ngrams[chosen.numpy()]
            return _Design(self._dense(rows.inputs(chosen)), sparse)

        def fitted(train: Tensor, variance: float, start: Tensor | None = None) -> Tensor:
            some = train[:_MOST_ROWS]
            return _regress(design(some), rows.labels[some], self.classes, variance, start)

        first = list(rows.first_folds())
        best: list[Any] = [None] * len(first)
        lowest, chosen = torch.inf, _VARIANCES[0]
        for variance in _VARIANCES:
            tried = [fitted(x, variance, start) for (x, _), start in zip(first, best, strict=True)]
            loss = rows.misfit([design(x).times(w) for (_, x), w in zip(first, tried, strict=True)])
            if loss > 0.995 * lowest:
                break
            best, lowest, chosen = tried, loss, variance
        scores, self.weights = [], torch.zeros_like(best[0])
        for train, val in rows.folds:
            own = best.pop(0) if best else fitted(train, chosen)
            scores.append(design(val).times(own))
            self.weights += own / len(rows.folds)
        return scores

    def _dense(self, inputs: Tensor) -> Tensor:
        return F.pad(soft_clip(self.standardise(inputs)) * self.gain, (0, 1), value=_BIAS)


class _Design:
    """A matrix whose first columns are dense, and whose others, if any, are sparse."""

    def __init__(self, dense: Tensor, sparse: Any) -> None:
        self.dense, self.sparse = dense, sparse

    def times(self, weights: Tensor) -> Tensor:
        scores = self.dense @ weights[: self.dense.shape[1]]
        if self.sparse is None:
            return scores
        return scores + _product(self.sparse)(weights[self.dense.shape[1] :])

    def transposed(self, power: int = 1) -> Callable[[Tensor], Tensor]:
        """Return the product with its transpose, each entry of which is raised to this power."""
        dense = self.dense.T**power
        if self.sparse is None:
            return dense.matmul
        sparse = _product(self.sparse.power(power).T.tocsr())
        return lambda values: torch.cat([dense @ values, sparse(values)])


def _product(matrix: Any) -> Callable[[Tensor], Tensor]:
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
    return lambda other: F.embedding_bag(
        columns, other, starts[:-1], mode="sum", per_sample_weights=values
    )


def _regress(
    design: _Design, target: Tensor, classes: int, variance: float, start: Tensor | None
) -> Tensor:
    """Take a few steps of L-BFGS, with each weight in a unit that evens out the curvature."""
    curvature = design.transposed(2)(torch.ones(len(target), 1)) * 0.1 / classes + 1 / variance
    unit, transposed = curvature.rsqrt(), design.transposed()
    point = torch.zeros(len(unit), classes) if start is None else start / unit

    def evaluate() -> Tensor:
        log_p = design.times(weights := point * unit).log_softmax(1)
        errors = log_p.exp()
        errors[torch.arange(len(target)), target] -= 1
        point.grad = transposed(errors).add_(weights, alpha=1 / variance).mul_(unit)
        return F.nll_loss(log_p, target, reduction="sum") + weights.square().sum() / (2 * variance)

    search = {"history_size": 5, "line_search_fn": "strong_wolfe"}
    torch.optim.LBFGS([point], max_iter=_STEPS, **search).step(evaluate)  # type: ignore[arg-type]
    return point * unit
