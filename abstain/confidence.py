"""Post-hoc confidence scores on plain tensors. Each returns [N], and higher is surer."""

from abstain.losses.confidence import (
    doctor,
    energy,
    entropy,
    knn,
    mahalanobis,
    max_logit,
    pnorm,
    sirc,
    softmax,
)
from abstain.losses.confidence import top_gap as margin

__all__ = [
    "doctor",
    "energy",
    "entropy",
    "knn",
    "mahalanobis",
    "margin",
    "max_logit",
    "pnorm",
    "sirc",
    "softmax",
]
