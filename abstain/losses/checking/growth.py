"""The growth curve: the largest excess L0-1-c that a given excess surrogate risk allows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

NEAR = (0.001, 0.02)  # the range of small excess losses ε over which the growth rate is fitted


def steps() -> Tensor:
    """Return the excess losses ε at which the curve is evaluated.

    The curve is exact there, because the check includes posteriors with η* = 1 − c ± ε.
    """
    return torch.from_numpy(np.r_[np.geomspace(*NEAR, 6), 0.035, 0.06, 0.1, 0.15, 0.2, 0.3])


@dataclass(frozen=True)
class Growth:
    """For each ε in `loss`, the least excess surrogate `risk` at an excess L0-1-c of ε or more."""

    loss: np.ndarray
    risk: np.ndarray

    @classmethod
    def of(cls, excess_loss: Tensor, excess_risk: Tensor) -> "Growth":
        """Make the curve from the excesses [N] of any outputs at any posteriors."""
        reaching = excess_loss >= steps()[:, None] - 1e-9
        least = excess_risk.where(reaching, torch.inf).amin(1)
        return cls(steps()[least.isfinite()].numpy(), least[least.isfinite()].numpy())

    def rate(self) -> float | None:
        """Return the slope of ln ε against ln risk over `NEAR`: 1 is linear, ½ a square root."""
        near = (self.loss <= NEAR[1] + 1e-9) & (self.risk > 0)
        if len(set(self.risk[near])) < 2:
            return None
        return float(np.polyfit(np.log(self.risk[near]), np.log(self.loss[near]), 1)[0])
