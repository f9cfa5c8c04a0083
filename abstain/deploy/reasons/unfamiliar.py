"""Plain-language reasons for why a row is unfamiliar."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abstain.tables.columns import Column, gaps_in, spans

FAR = "it is far from all that the model has trained on"
UNSCORED = "the other model has given no usable score or answer"
_MIN_MULTIPLE = 3  # from this multiple of the largest value seen, report the multiple instead


def reasons_for(
    features: np.ndarray, columns: Sequence[Column], limits: Mapping[str, Any]
) -> list[str]:
    """Return one reason for each of these table rows, which the guard has flagged.

    `limits` holds the guard's limits.
    """
    least, most, low, high = (np.array(limits[k]) for k in ("least", "most", "low", "high"))
    features = features[:, : len(least)]
    excess = np.maximum(low - features, features - high) / np.maximum(most - least, 1e-30)
    column_at = {span.start: column for column, span in spans(columns)}
    max_gaps = limits["most_gaps"] + sum(column["kind"] == "category" for column in columns)
    gaps = gaps_in(features, columns).sum(1)
    reasons = []
    for row, worst in enumerate(excess.argmax(1)):
        if gaps[row] > max_gaps:
            reasons.append(f"{gaps[row]} of {len(columns)} inputs are empty or unseen")
        elif excess[row, worst] > 0 and column_at[worst]["kind"] == "text":
            reasons.append(
                f"{features[row, worst]:.0%} of the wording of {column_at[worst]['name']} is new"
            )
        elif excess[row, worst] > 0:
            column = column_at[worst]
            values = features[row, worst], least[worst], most[worst]
            reasons.append(
                _out_of_range_reason(column["name"], *(_original_value(x, column) for x in values))
            )
        else:
            reasons.append(FAR)
    return reasons


def _original_value(feature: float, column: Column) -> float:
    """Convert a feature back to the column's value by adding the column's offset.

    A result that differs from 0 only by rounding error is returned as 0.
    """
    offset = float(column["parts"][0]["offset"])
    value = float(feature) + offset
    return value if abs(value) > 2e-7 * abs(offset) else 0.0


def _out_of_range_reason(name: str, value: float, least: float, most: float) -> str:
    if most > 0 and value >= _MIN_MULTIPLE * most:
        return f"{name} is {value / most:,.0f} times the largest seen"
    side, end = ("above the largest", most) if value > most else ("below the least", least)
    return f"{name} is {value:.5g}, {side} seen, {end:.5g}"
