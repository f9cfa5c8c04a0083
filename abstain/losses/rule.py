"""The basic decision rule on tensors, for use by losses and metrics during training."""

from typing import NamedTuple

import torch
from torch import Tensor


class TensorDecision(NamedTuple):
    """For each sample, the class that the model would answer, and whether it abstains."""

    guess: Tensor
    abstain: Tensor

    @property
    def prediction(self) -> Tensor:
        """The class that is answered, or −1 for an abstention."""
        return torch.where(self.abstain, -1, self.guess)


def best_guess(scores: Tensor) -> Tensor:
    """Return the class with the top score, from scores [..., K]."""
    return scores.argmax(-1)


def abstains(acceptance: Tensor, threshold: float | Tensor = 0.0) -> Tensor:
    """Return where the acceptance is not above the threshold. NaN abstains too."""
    return ~(acceptance > threshold)


def decide(scores: Tensor, acceptance: Tensor, threshold: float | Tensor = 0.0) -> TensorDecision:
    """Answer the top class where the acceptance is above the threshold, and else abstain."""
    return TensorDecision(best_guess(scores), abstains(acceptance, threshold))
