"""The Crammer–Singer surrogates for abstention of Zhang, Bao and Honda."""

import math
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from abstain.errors import InputError, require, unknown, warn
from abstain.losses.calibration import Balance, acs_balance, implied_cost, mcs_balance
from abstain.losses.margins import SHAPES, margin, widen
from abstain.losses.surrogate import Surrogate, require_low_cost


class _CalibratedCS(Surrogate):
    """Chooses φ and ψ by name, and derives α from the cost unless it is given."""

    alpha: Tensor
    _name: ClassVar[str]
    _balance: ClassVar[Callable[[str, str], Balance]]

    def __init__(
        self, cost: float, phi: str = "hinge", psi: str = "hinge", alpha: float | None = None
    ) -> None:
        require_low_cost(cost, self._name)
        super().__init__(cost)
        self._check_shapes(phi, psi)
        self.phi, self.psi = SHAPES[phi], SHAPES[psi]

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
                raise unknown(kind, name, SHAPES)

    def departures(self) -> list[str]:
        return list(self._departures)


class MultiplicativeCS(_CalibratedCS):
    """MCS, φ(m)·ψ(−r) + c·ψ(αr): calibrated for every φ and ψ, but not always jointly convex.

    >>> loss = MultiplicativeCS(cost=0.25)
    >>> loss(torch.tensor([[0.5, 0.0]]), torch.tensor([0.0]), torch.tensor([0]))
    tensor([0.7500])
    """

    _name, _balance = "MCS", mcs_balance

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        rejector = widen(rejector)
        predicting = self.phi(margin(scores, target)) * self.psi(-rejector)
        abstaining = self.cost * self.psi(self.alpha * rejector)
        return predicting + abstaining


class AdditiveCS(_CalibratedCS):
    """ACS, φ(m − r) + c·ψ(αr): jointly convex, with a linear excess-risk bound for the hinge.

    >>> AdditiveCS(cost=0.1, phi="logistic", psi="logistic").alpha
    tensor(3.6000)
    """

    _name, _balance = "ACS", acs_balance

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
