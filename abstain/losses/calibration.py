"""The slope α that makes MCS and ACS decide by Chow's rule (Theorems 4.1 to 4.3).

At r = 0, with the best scores, the predicting term rises in r at a rate that depends on the chance
e of a wrong answer, and the abstaining term falls at α·c·|ψ′(0)|. The model answers where the first
is the smaller, so the loss is calibrated when the two meet at e = c.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

# Maps e to the α·c that puts the decision's threshold at e. Each increases on (0, ½).
Balance = Callable[[float], float]

_PSI_SLOPE = {"hinge": 1.0, "exponential": 1.0, "logistic": 0.5}
_MCS: dict[str, Balance] = {
    "hinge": lambda e: 2 * e,
    "exponential": lambda e: 2 * math.sqrt(e * (1 - e)),
    "logistic": lambda e: -e * math.log(e) - (1 - e) * math.log1p(-e),
}
_ACS: dict[str, Balance] = {**_MCS, "logistic": lambda e: 2 * e * (1 - e)}


def mcs_balance(phi: str, psi: str) -> Balance:
    return _MCS[phi]  # ψ′(0) stands in both terms, and cancels


def acs_balance(phi: str, psi: str) -> Balance:
    return lambda e: _ACS[phi](e) / _PSI_SLOPE[psi]


def implied_cost(balance: Balance, alpha: float, cost: float) -> float:
    """The cost whose optimal rule a loss with this α learns, to 1e-9; ½ means that or more."""
    grid = 10**9
    return bisect_left(range(grid // 2), alpha * cost, lo=1, key=lambda i: balance(i / grid)) / grid
