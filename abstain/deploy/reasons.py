"""Why the guard has sent a row to review, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, gaps_in, spans

FAR = "it is far from all that the model has trained on"
_TIMES = 3  # from which a multiple says more than the value


def reasons_for(
    features: np.ndarray, columns: Sequence[Column], limits: Mapping[str, Any]
) -> list[str]:
    """Give a reason for each of these guarded rows of a table. `limits` are the guard's."""
    least, most, low, high = (np.array(limits[k]) for k in ("least", "most", "low", "high"))
    features = features[:, : len(least)]
    beyond = np.maximum(low - features, features - high) / np.maximum(most - least, 1e-30)
    owners = {own.start: column for column, own in spans(columns)}
    allowed = limits["most_gaps"] + sum(each["kind"] == "category" for each in columns)
    gaps, reasons = gaps_in(features, columns).sum(1), []
    for row, worst in enumerate(beyond.argmax(1)):
        if gaps[row] > allowed:
            reasons.append(f"{gaps[row]} of {len(columns)} inputs are empty or unseen")
        elif beyond[row, worst] > 0 and owners[worst]["kind"] == "text":
            reasons.append(
                f"{features[row, worst]:.0%} of the wording of {owners[worst]['name']} is new"
            )
        elif beyond[row, worst] > 0:
            column = owners[worst]
            values = features[row, worst], least[worst], most[worst]
            reasons.append(_outside(column["name"], *(_value(x, column) for x in values)))
        else:
            reasons.append(FAR)
    return reasons


def _value(feature: float, column: Column) -> float:
    """Undo the offset. What is left of it by rounding alone is 0."""
    value = float(feature) + (offset := float(column["parts"][0]["offset"]))
    return value if abs(value) > 2e-7 * abs(offset) else 0.0


def _outside(name: str, value: float, least: float, most: float) -> str:
    if most > 0 and value >= _TIMES * most:
        return f"{name} is {value / most:,.0f} times the largest seen"
    side, end = ("above the largest", most) if value > most else ("below the least", least)
    return f"{name} is {value:.5g}, {side} seen, {end:.5g}"
