"""Post-hoc confidence scores on plain tensors, in the module `abstain.confidence`.

Each function returns one score for each of the N samples. A higher score means a surer answer.
"""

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
