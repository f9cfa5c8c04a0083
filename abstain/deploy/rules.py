"""The rule that a command applies: the run's own, one for other costs, or a certificate's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from abstain.decisions import GUARDED
from abstain.decisions.costs import Costs
from abstain.runs.run import Run
from abstain.runtime.errors import InputError

VOIDED = (
    "other costs would void the certificate, which is for the run's own. Leave out --certified, or "
    "train and certify with these costs."
)


@dataclass(frozen=True)
class Rule:
    """`by_class` has a threshold for each answer: `threshold`, unless that class has its own."""

    text: str
    threshold: float
    by_class: Tensor


def rule_of(
    costs: Costs, certificate: dict[str, Any] | None, classes: Sequence[str], guard: bool = False
) -> Rule:
    shared, own = 0.0, dict[str, float]()
    if certificate:
        origin = f"certificate {certificate['number']}, that {certificate['promise']}"
        shared = -math.inf if certificate["threshold"] is None else certificate["threshold"]
        own = certificate.get("thresholds", {})
    elif costs.is_plain:
        origin = f"the model's own, for a cost of {costs.review}"
    else:
        origin = f"the least expected cost ({costs})"
    by_class = torch.tensor([own.get(name, shared) for name in classes], dtype=torch.float64)
    if shared == -math.inf and not own:
        if guard:
            return Rule(f"{origin}: it abstains only on unfamiliar rows.", GUARDED / 2, by_class)
        return Rule(f"{origin}: it never abstains.", shared, by_class)
    text = f"{origin}: it abstains where the score is <= {spelt_thresholds(shared, own)}."
    return Rule(text, shared, by_class)


def spelt_thresholds(shared: float, own: dict[str, float]) -> str:
    apart = (f"{threshold:.6g} for the answer {name!r}, " for name, threshold in own.items())
    return f"{''.join(apart)}{'and else ' * bool(own)}{shared:.6g}"


def latest_certificate(run: Run) -> dict[str, Any]:
    if not (numbers := run.certificate_numbers()):
        raise InputError(
            f"{run.folder} has no certificate. Make one with `abstain certify`, or leave out "
            "--certified."
        )
    return run.certificate(numbers[-1])
