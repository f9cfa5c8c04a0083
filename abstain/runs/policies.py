"""Turning a `Policy` into the record and arrays that a run stores, and back."""

from collections.abc import Mapping

import numpy as np

from abstain.decisions.calibration import Calibration
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.guard import Guard
from abstain.decisions.policy import Policy
from abstain.runs.records import PolicyRecord
from abstain.tables.schema import Schema

_CALIBRATION = "calibration."
_GUARD = "guard."


def pack_policy(policy: Policy) -> tuple[PolicyRecord, dict[str, np.ndarray]]:
    """Return a policy's record and arrays. A certificate's thresholds are stored apart."""
    costs = policy.costs
    record = PolicyRecord(
        costs={"review": costs.review} if costs.is_plain else costs.to_dict(),
        rule=policy.rule,
        offset=policy.offset,
        calibrated=policy.calibration is not None,
        guarded=policy.guard is not None,
        has_expert=policy.has_expert,
    )
    arrays: dict[str, np.ndarray] = {}
    if policy.calibration is not None:
        arrays |= {_CALIBRATION + name: x for name, x in vars(policy.calibration).items()}
    if policy.guard is not None:
        arrays |= {_GUARD + name: x for name, x in policy.guard.arrays().items()}
    return record, arrays


def unpack_policy(record: PolicyRecord, arrays: Mapping[str, np.ndarray], schema: Schema) -> Policy:
    calibration = guard = None
    if record.calibrated:
        calibration = Calibration(**_under(_CALIBRATION, arrays))
    if record.guarded:
        guard = Guard(by_direction=schema.embeds_images, **_under(_GUARD, arrays))
    prices = Prices(Costs(**record.costs), schema.classes, len(schema.classes))
    return Policy(
        prices, record.rule, record.offset, calibration, guard, has_expert=record.has_expert
    )


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
