"""Confidence scores: how sure a model is of its top class. Higher is surer."""

import torch
from torch import Tensor

from abstain.runtime.numerics import widen


def top_gap(scores: Tensor) -> Tensor:
    """Return the best score less the second best."""
    best, second = widen(scores).topk(2).values.unbind(-1)
    return best - second


def log_odds(scores: Tensor) -> Tensor:
    """Return ln(p / (1 − p)) for the top softmax probability p, which itself saturates."""
    scores = widen(scores) if scores.is_mps else scores.double()  # Apple's GPUs have no float64
    best, column = scores.max(-1, keepdim=True)
    return -(scores - best).scatter(-1, column, -torch.inf).logsumexp(-1)
