"""Calibrating each class's probability over its whole range."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from abstain.decisions.predictions import log_softmax

_KNOTS = np.array([0.0, -0.7, -1.8, -3.0, -4.5, -6.5, -9.0, -16.0, -64.0], np.float32)  # of ln p
_PIECES = len(_KNOTS) - 1
# The standard deviations of the prior.
_LOG_SLOPE_STD = 2.0  # of the logarithm of all slopes together
_SHARED_CHANGE_STD = 0.25  # of its change from one piece to the next, in all classes alike
_CLASS_CHANGE_STD = 0.15  # of that change in a single class
_BIAS_STD = 1.0
_MAX_LOG_SLOPE = 10
_MAX_VALUES = 2**20  # a larger sample is thinned to this many probabilities


@dataclass(frozen=True)
class Calibration:
    """Maps each class's log-probability through an increasing piecewise linear function.

    One temperature suits most rows, but a high price depends on the difference between 0.1% and 1%.
    So each range of probabilities has its own slope, and a prior keeps neighbouring slopes close.

    Args:
        slopes: [classes, pieces].
        bias: [classes].
        knots: the ends of the pieces, falling from 0.
    """

    slopes: np.ndarray
    bias: np.ndarray
    knots: np.ndarray

    def apply(self, log_probabilities: np.ndarray) -> np.ndarray:
        """Return the calibrated log-probabilities, in float32."""
        pieces = _length_in_pieces(log_probabilities.astype(np.float32), self.knots)
        return log_softmax((pieces * self.slopes).sum(-1) + self.bias)

    @classmethod
    def fit(cls, log_probabilities: np.ndarray, target: np.ndarray) -> Self:
        """Fit slopes and biases to held-out rows. A prior keeps neighbouring slopes close."""
        from scipy.optimize import minimize  # which is slow to import

        step = math.ceil(log_probabilities.size / _MAX_VALUES)
        pieces = _length_in_pieces(log_probabilities[::step].astype(np.float64), _KNOTS)
        classes = log_probabilities.shape[1]
        solution = minimize(
            _loss_and_gradient,
            np.zeros(1 + _PIECES + classes * (_PIECES + 1)),
            args=(pieces, target[::step]),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": 1e-7, "maxiter": 300},
        )
        log_slopes, bias = _unpack(solution.x, classes)
        slopes = np.exp(log_slopes.clip(max=_MAX_LOG_SLOPE))
        return cls(slopes.astype(np.float32), bias.astype(np.float32), _KNOTS)


def _length_in_pieces(log_probabilities: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return [..., pieces]: the part of each log-probability that falls into each piece."""
    upper = knots[:-1]
    lower = knots[1:]
    return np.maximum(np.minimum(log_probabilities[..., None], upper), lower) - upper


def _unpack(parameters: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Turn parameters with a standard normal prior into the log-slopes and the biases."""
    overall, shared, by_class, bias = np.split(parameters, [1, 1 + _PIECES, -classes])
    changes = _SHARED_CHANGE_STD * shared + _CLASS_CHANGE_STD * by_class.reshape(classes, _PIECES)
    return _LOG_SLOPE_STD * overall + changes.cumsum(1), _BIAS_STD * bias


def _loss_and_gradient(
    parameters: np.ndarray, pieces: np.ndarray, target: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the cross-entropy plus the prior's penalty, per row, and its gradient."""
    rows = np.arange(len(target))
    log_slopes, bias = _unpack(parameters, classes=pieces.shape[1])
    slopes = np.exp(log_slopes.clip(max=_MAX_LOG_SLOPE))
    log_probabilities = log_softmax(np.einsum("nkp,kp->nk", pieces, slopes) + bias)
    loss = parameters @ parameters / 2 - log_probabilities[rows, target].sum()

    residuals = np.exp(log_probabilities)
    residuals[rows, target] -= 1
    by_log_slope = np.einsum("nk,nkp->kp", residuals, pieces) * slopes
    by_log_slope[log_slopes > _MAX_LOG_SLOPE] = 0
    by_change = by_log_slope[:, ::-1].cumsum(1)[:, ::-1]  # a change moves all later pieces too
    gradient = np.concatenate(
        [
            [_LOG_SLOPE_STD * by_log_slope.sum()],
            _SHARED_CHANGE_STD * by_change.sum(0),
            _CLASS_CHANGE_STD * by_change.ravel(),
            _BIAS_STD * residuals.sum(0),
        ]
    )
    return float(loss) / len(target), (gradient + parameters) / len(target)
