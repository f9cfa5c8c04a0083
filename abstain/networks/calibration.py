"""Calibrating probabilities over their whole range, for each class."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.losses.numerics import with_gradients

_KNOTS = (0.0, -0.7, -1.8, -3.0, -4.5, -6.5, -9.0, -16.0, -64.0)  # of ln p
# The standard deviations of the prior: for ln slope as a whole, for its change from one piece to
# the next in all classes and in a single one, and for a class's bias.
_WHOLE, _SHARED, _OWN, _BIAS = 2.0, 0.25, 0.15, 1.0
_MOST_SCORES = 2**20


class Calibration(nn.Module):
    """Maps each class's ln p by a rising broken line of its own, and normalises again.

    A temperature suits the bulk of the rows, but a high price hangs on the difference between 0.1%
    and 1%. So each range of p has a slope, which a prior holds near its neighbours'.
    """

    slopes: Tensor
    bias: Tensor
    knots: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.ones(classes, len(_KNOTS) - 1))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("knots", torch.tensor(_KNOTS))

    def forward(self, log_probabilities: Tensor) -> Tensor:
        pieces = self._pieces(log_probabilities.to(self.bias.dtype))
        return ((pieces * self.slopes).sum(-1) + self.bias).log_softmax(-1)

    @with_gradients()
    def fit(self, log_probabilities: Tensor, target: Tensor) -> None:
        """Find the likeliest lines for these held-out rows, under the prior."""
        from scipy.optimize import minimize  # torch's optimizers take seconds to import

        step, (classes, count) = -(-log_probabilities.numel() // _MOST_SCORES), self.slopes.shape
        pieces, target = self._pieces(log_probabilities[::step].double()), target[::step].clone()

        def unpacked(point: Tensor) -> tuple[Tensor, Tensor]:
            whole, shared, own, bias = point.split([1, count, classes * count, classes])
            changes = _SHARED * shared + _OWN * own.view(classes, count)
            return (_WHOLE * whole + changes.cumsum(1)).clamp(max=10).exp(), _BIAS * bias

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.tensor(values, requires_grad=True)
            slopes, bias = unpacked(point)
            misfit = F.cross_entropy((pieces * slopes).sum(-1) + bias, target, reduction="sum")
            value = (misfit + point.square().sum() / 2) / len(target)
            return value.item(), torch.autograd.grad(value, point)[0].numpy()

        start, limits = np.zeros(1 + count + classes * (count + 1)), {"gtol": 1e-7, "maxiter": 300}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
        self.slopes, self.bias = (each.float() for each in unpacked(torch.tensor(found.x)))

    def _pieces(self, values: Tensor) -> Tensor:
        upper, lower = self.knots[:-1].to(values.dtype), self.knots[1:].to(values.dtype)
        return torch.maximum(torch.minimum(values.unsqueeze(-1), upper), lower) - upper
