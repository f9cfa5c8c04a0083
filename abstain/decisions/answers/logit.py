"""Fitting a conditional logit, with priors whose widths are learnt from the data."""

from dataclasses import dataclass

import numpy as np

_MOST_STEPS = 30
_MOST_HALVINGS = 20
_TOLERANCE = 2e-3  # on the largest change of a weight
_PRIOR_WEIGHTS = 2  # a group's first width counts as much as so many well-determined weights


@dataclass(frozen=True)
class Choices:
    """R rows, in each of which at most one of C options is right.

    Args:
        features: [R, C, F]. An option's logit is linear in them, and "none of these" has 0.
        offered: [R, C], a mask of the options that the row has.
        right: [R, C], a mask of the right option.
        weights: [R], how much each row counts.
    """

    features: np.ndarray
    offered: np.ndarray
    right: np.ndarray
    weights: np.ndarray


def log_chances(logits: np.ndarray, offered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-probability of each option, [R, C], and that of none of them, [R]."""
    logits = np.where(offered, logits, -np.inf)
    top = logits.max(1, initial=0)
    log_total = top + np.log(np.exp(-top) + np.exp(logits - top[:, None]).sum(1))
    return logits - log_total[:, None], -log_total


def fit_logit(
    choices: Choices, groups: np.ndarray, widths: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """Return the most probable weights, by Newton's method.

    The weights of a group share a normal prior around `centre`. Its standard deviation starts at
    the group's entry in `widths`, and follows MacKay's evidence update. So a kind of term that the
    labels do not support is shrunk away.
    """
    weights = centre.copy()
    variances = widths**2
    for _ in range(_MOST_STEPS):
        precision = 1 / variances[groups]
        gradient, hessian = _derivatives(choices, weights)
        covariance = np.linalg.inv(hessian + np.diag(precision))
        step = covariance @ (gradient + precision * (weights - centre))
        loss = _loss(choices, weights, centre, precision)
        for _ in range(_MOST_HALVINGS):
            if _loss(choices, weights - step, centre, precision) <= loss:
                break
            step /= 2
        weights = weights - step
        if abs(step).max() < _TOLERANCE:
            break
        determined = np.bincount(groups, 1 - precision * np.diag(covariance), len(widths))
        squares = np.bincount(groups, (weights - centre) ** 2, len(widths))
        variances = (squares + _PRIOR_WEIGHTS * widths**2) / (determined + _PRIOR_WEIGHTS)
    return weights


def _logits(choices: Choices, weights: np.ndarray) -> np.ndarray:
    return (choices.features.reshape(-1, len(weights)) @ weights).reshape(choices.offered.shape)


def _loss(
    choices: Choices, weights: np.ndarray, centre: np.ndarray, precision: np.ndarray
) -> float:
    logits = _logits(choices, weights)
    _, log_none = log_chances(logits, choices.offered)
    log_likelihood = (logits * choices.right).sum(1) + log_none
    return float(precision @ (weights - centre) ** 2 / 2 - choices.weights @ log_likelihood)


def _derivatives(choices: Choices, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Hessian of the negative log-likelihood."""
    chances = np.exp(log_chances(_logits(choices, weights), choices.offered)[0])
    row_weights = choices.weights[:, None]
    flat = choices.features.reshape(-1, len(weights))
    gradient = (row_weights * (chances - choices.right)).ravel() @ flat
    scaled = flat * np.sqrt(row_weights * chances).reshape(-1, 1)
    means = np.einsum("rc,rcf->rf", chances * np.sqrt(row_weights), choices.features)
    return gradient, scaled.T @ scaled - means.T @ means
