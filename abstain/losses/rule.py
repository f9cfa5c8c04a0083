"""The decision rule. All that decides calls these."""

from typing import NamedTuple

import torch
from torch import Tensor

from abstain.decisions import GUARDED


class Decision(NamedTuple):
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
    """Return where the acceptance is not above the threshold. NaN and a guarded row abstain too."""
    return ~(acceptance > threshold) | is_guarded(acceptance)


def is_guarded(acceptance: Tensor) -> Tensor:
    return acceptance == GUARDED


def still_guarded(acceptance: Tensor, before: Tensor) -> Tensor:
    """Return a new acceptance, but for the rows that were guarded `before`."""
    return acceptance.masked_fill(is_guarded(before), GUARDED)


def decide(scores: Tensor, acceptance: Tensor, threshold: float | Tensor = 0.0) -> Decision:
    """Answer the top class where the acceptance is above the threshold, and else abstain."""
    return Decision(best_guess(scores), abstains(acceptance, threshold))
