"""The Crammer–Singer surrogates for abstention of Zhang, Bao and Honda, and their slope α.

Each loss is the sum of a predicting term and an abstaining term. Take the best scores and r = 0. As
r grows, the predicting term rises at a rate that depends on the probability e of a wrong answer,
and the abstaining term falls at the rate α·c·|ψ′(0)|. The model answers where the first rate is the
smaller. So the loss is calibrated when the two rates are equal at e = c (Theorems 4.1 to 4.3).
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from abstain.losses.margins import SHAPES, margin
from abstain.losses.numerics import widen
from abstain.losses.soft_margin import MarginLoss
from abstain.losses.surrogate import require_low_cost
from abstain.runtime.errors import InputError, require, unknown_name, warn

# A balance function maps an error probability e to the α·c at which the model starts to abstain
# at e. Every balance function increases on (0, ½).
Balance = Callable[[float], float]

_HIGHEST_FLOOR = 1000  # far above it, the rejector's term is lost in float32 rounding
_PSI_SLOPE = {"hinge": 1.0, "exponential": 1.0, "logistic": 0.5}
_MCS: dict[str, Balance] = {
    "hinge": lambda e: 2 * e,
    "exponential": lambda e: 2 * math.sqrt(e * (1 - e)),
    "logistic": lambda e: -e * math.log(e) - (1 - e) * math.log1p(-e),
}
_ACS: dict[str, Balance] = {**_MCS, "logistic": lambda e: 2 * e * (1 - e)}


def mcs_balance(phi: str, psi: str) -> Balance:
    return _MCS[phi]  # ψ′(0) appears in both terms, so it cancels


def acs_balance(phi: str, psi: str) -> Balance:
    return lambda e: _ACS[phi](e) / _PSI_SLOPE[psi]


def implied_cost(balance: Balance, alpha: float, cost: float) -> float:
    """Return the cost for which this α is calibrated, to within 1e-9. ½ means ½ or more."""
    grid = 10**9
    return bisect_left(range(grid // 2), alpha * cost, lo=1, key=lambda i: balance(i / grid)) / grid


class _CalibratedCS(MarginLoss):
    """The base class of MCS and ACS. It looks up φ and ψ, and derives a default α from the cost."""

    alpha: Tensor
    _name: ClassVar[str]
    _balance: ClassVar[Callable[[str, str], Balance]]

    def __init__(
        self,
        cost: float,
        phi: str = "hinge",
        psi: str = "hinge",
        alpha: float | None = None,
        soft_margin: float = 0.0,
    ) -> None:
        require_low_cost(cost, self._name)
        super().__init__(cost, soft_margin)
        self._check_shapes(phi, psi)
        self.phi = SHAPES[phi]
        self.psi = SHAPES[psi]

        balance = type(self)._balance(phi, psi)
        calibrated = balance(cost) / cost
        alpha = calibrated if alpha is None else alpha
        require(0 < alpha < math.inf, "alpha", "above 0 and finite", alpha)
        self.register_buffer("alpha", torch.tensor(float(alpha)))

        self._departures = []
        if (phi, psi) != ("hinge", "hinge"):
            self._departures.append(
                f"{self._name} has {phi} for phi and {psi} for psi, not the hinges of the paper's "
                "experiments. Its calibration theorems cover that."
            )
        if not math.isclose(alpha, calibrated, rel_tol=1e-4):
            implied = implied_cost(balance, alpha, cost)
            real = "0.5 or more" if implied >= 0.5 else f"{implied:.4g}"
            message = f"With alpha={alpha:g}, {self._name} optimises a cost of {real}, not {cost}."
            self._departures.append(message)
            warn(f"{message} Leave alpha out to get the calibrated {calibrated:.4g}.")

    def _check_shapes(self, phi: str, psi: str) -> None:
        for kind, name in (("phi", phi), ("psi", psi)):
            if name not in SHAPES:
                raise unknown_name(kind, name, SHAPES)

    def departures(self) -> list[str]:
        return [*self._departures, *super().departures()]


class MultiplicativeCS(_CalibratedCS):
    """The multiplicative Crammer–Singer loss (MCS), which trains a predictor and a rejector.

    With the margin m and the rejector's output r, it is φ(m)·(ψ(−r) + floor) + c·ψ(αr). It is
    calibrated for every φ and ψ, but not always convex.

    Args:
        cost: the price of an abstention, above 0 and below 0.5.
        phi: the function that turns the margin into a loss: "hinge", "exponential" or "logistic".
        psi: the function that turns the rejector's output into a loss, with the same choices.
        alpha: the slope α. By default it is computed from the cost, so that the loss is calibrated.
            Any other value gives a warning that names the cost which the loss then optimises.
        soft_margin: the share of the training steps, at the start, that use a smoothed margin.
            That helps a deep network to start learning.
        floor: a constant that is added to ψ(−r), so that the predictor keeps a gradient where the
            rejector refuses. The loss stays calibrated, with the same α.

    Example:
        >>> scores, rejector = torch.tensor([[0.5, 0.0]]), torch.zeros(1)
        >>> MultiplicativeCS(cost=0.25)(scores, rejector, torch.tensor([0]))
        tensor([0.7500])
    """

    _name = "MCS"
    _balance = mcs_balance

    def __init__(
        self,
        cost: float,
        phi: str = "hinge",
        psi: str = "hinge",
        alpha: float | None = None,
        soft_margin: float = 0.0,
        floor: float = 0.0,
    ) -> None:
        super().__init__(cost, phi, psi, alpha, soft_margin)
        require(0 <= floor <= _HIGHEST_FLOOR, "floor", f"from 0 to {_HIGHEST_FLOOR:,}", floor)
        self.floor = float(floor)
        if floor:
            self._departures.append(
                f"MCS has a floor of {floor:g} added to psi(-r), which the paper's experiments "
                "lack. Its calibration theorem covers that. For the paper's exact objective, give "
                "--method.floor 0 --method.soft_margin 0 --mend.enabled false."
            )

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        rejector = widen(rejector)
        predicting = self.phi(margin(scores, target)) * (self.psi(-rejector) + self.floor)
        abstaining = self.cost * self.psi(self.alpha * rejector)
        return predicting + abstaining


class AdditiveCS(_CalibratedCS):
    """The additive Crammer–Singer loss (ACS), which trains a predictor and a rejector.

    With the margin m and the rejector's output r, it is φ(m − r) + c·ψ(αr). It is jointly convex.
    With hinges, its excess risk bounds the excess L0-1-c linearly.

    Args:
        cost: the price of an abstention, above 0 and below 0.5.
        phi: the function that turns the margin into a loss: "hinge", "exponential" or "logistic".
        psi: the function that turns the rejector's output into a loss, with the same choices.
            With a logistic phi, it cannot be "hinge".
        alpha: the slope α. By default it is computed from the cost, so that the loss is calibrated.
            Any other value gives a warning that names the cost which the loss then optimises.
        soft_margin: the share of the training steps, at the start, that use a smoothed margin.
            That helps a deep network to start learning.

    Example:
        >>> AdditiveCS(cost=0.1, phi="logistic", psi="logistic").alpha
        tensor(3.6000)
    """

    _name = "ACS"
    _balance = acs_balance

    def _check_shapes(self, phi: str, psi: str) -> None:
        super()._check_shapes(phi, psi)
        if (phi, psi) == ("logistic", "hinge"):
            raise InputError(
                "ACS with a logistic phi is known to be calibrated only for a smooth psi. "
                "Add --method.psi logistic or --method.psi exponential."
            )

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        rejector = widen(rejector)
        predicting = self.phi(margin(scores, target) - rejector)
        abstaining = self.cost * self.psi(self.alpha * rejector)
        return predicting + abstaining
