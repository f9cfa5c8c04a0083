"""Fitting a guard. It is as strict as it can be while it rarely flags normal rows.

At its strictest, a guard flags a row in these cases:

- A number lies more than a quarter of its range outside what training saw. In a column that was
  never negative, a number below a quarter of the least is flagged too. Dates have no range.
- The share of a text's n-grams that are unknown lies as far above what training saw.
- Over half of the row's columns are empty, or hold categories that training never saw.
- The squared distance to the nearest k-means centre is over 1.5 times the 99th percentile of such
  distances. Embeddings are compared by direction, from that percentile on.

Each limit is then relaxed until the guard adds few reviews and little cost on the validation rows.
The distance may use only half of that allowance. `harmless.py` frees the numbers on which no
decision depends. A flagged row gets a score below every threshold, so that test figures,
certificates and ONNX files all include the guard.

The stored limits come from rounded extremes, since an exact one could be computed back from them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from abstain.decisions.costs import Prices
from abstain.decisions.guard import Guard, nearest_centre
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.tables.checksums import fingerprints, is_repeat
from abstain.tables.columns import Column, Roles, roles_of, spans
from abstain.tables.extremes import Rounding
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.schema import Schema

# The most that the guard may add on the validation rows.
_MAX_EXTRA_REVIEWS = 0.01  # as a share of all rows
_MAX_EXTRA_COST = 0.015  # as a share of the cost without it
# The settings to try, from the strictest.
_MARGINS = (0.25, 0.3, 0.5, 1, 2, 5, 20, 100, 1e4, np.inf)  # beyond a range, as shares of it
_RADII = (1.5, 2, 3, 5, 10, 100, np.inf)  # times the 99th percentile of the squared distances
_DIRECTION_RADII = (1.0, 1.03, 1.06, 1.1, 1.2, *_RADII)  # rows of unit length are never that far
_MAX_CENTRES = 64
_ROWS_PER_CENTRE = 20
_MAX_CLUSTERED_ROWS = 10_000


def fit_guard(
    schema: Schema,
    known: np.ndarray,
    val: LabelledSample,
    prices: Prices,
    harmless: Mapping[int, float] | None = None,
    rounding: Rounding | None = None,
) -> tuple[Guard, np.ndarray]:
    """Fit a guard to the `known` rows of features, and flag the validation rows.

    The validation rows are among the known ones. Each is judged as if it were not: by the other
    rows' extremes, and by centres that were placed without it.

    Args:
        val: final predictions, with their features.
        harmless: the features that the decisions do not depend on. Each may leave its range by so
            many times its width, and does not count in distances.
        rounding: rounds the extremes of the known rows. By default, each row is one person's.
    """
    assert val.predictions.features is not None
    roles = roles_of(schema.columns) if schema.columns else _plain_roles(schema, known.shape[1])
    size = len(roles.gap)
    harmless = harmless or {}
    roles.compared[list(harmless)] = False
    known = known[:, :size].astype(np.float32, copy=False)
    features = val.predictions.features[:, :size].astype(np.float32, copy=False)
    rounding = rounding or Rounding(np.arange(len(known)), MIN_ROWS)
    extremes = _rounded_extremes(known, roles, rounding)
    guard = _permissive_guard(schema, roles, extremes)
    allowance = _Allowance(val, prices)

    columns = schema.columns or []
    categories = sum(column["kind"] == "category" for column in columns)
    gap_limits = np.unique(np.linspace(len(columns) // 2, len(columns), 9).round()) - categories
    gaps = guard.count_gaps(features)
    most_gaps = allowance.strictest(gap_limits, lambda limit: gaps > limit)

    offset = roles.offset.astype(np.float32)
    tolerated = _tolerated_range(columns, extremes, harmless)
    margin_below, margin_above = _choose_margins(known, features, offset, tolerated, allowance)
    low, _ = _bounds(extremes.least_estimate, extremes.most_estimate, offset, margin_below)
    _, high = _bounds(extremes.least_estimate, extremes.most_estimate, offset, margin_above)
    low = np.min([low, tolerated[0], extremes.least], axis=0)
    high = np.max([high, tolerated[1], extremes.most], axis=0)

    centres, distances = _fit_centres(guard, known, features)
    usual_distance = np.sort(distances)[max(1, round(0.99 * len(distances))) - 1]
    factors = _DIRECTION_RADII if guard.by_direction else _RADII
    radii = [factor * max(float(usual_distance), 1e-6) for factor in factors]
    radius = allowance.strictest(radii, lambda radius: distances > radius, share=0.5)

    guard = replace(
        guard,
        most_gaps=np.array(most_gaps, np.float32),
        low=low,
        high=high,
        centres=centres,
        radius=np.array(radius, np.float32),
    )
    return guard, allowance.flagged


class _Extremes(NamedTuple):
    """For each feature, the `limit` and the `estimate` of its least and its greatest value."""

    least: np.ndarray
    least_estimate: np.ndarray
    most: np.ndarray
    most_estimate: np.ndarray


def _rounded_extremes(known: np.ndarray, roles: Roles, rounding: Rounding) -> _Extremes:
    by_feature = []
    for column, offset in zip(known.T, np.nan_to_num(roles.offset), strict=True):
        values = np.ascontiguousarray(column)
        by_feature.append([*rounding.least(values, offset), *rounding.greatest(values, offset)])
    return _Extremes(*np.array(by_feature, np.float32).T.copy())


class _Allowance:
    """Tracks the validation rows that the guard's checks have `flagged`, and what they cost."""

    def __init__(self, val: LabelledSample, prices: Prices) -> None:
        self._unguarded = Outcomes.of(val, prices)
        self.flagged = np.zeros(len(val), bool)

    def strictest(
        self, settings: Iterable[float], flags: Callable[[float], np.ndarray], share: float = 1.0
    ) -> float:
        """Adopt the first setting that keeps to this share of the allowance, or adds nothing."""
        so_far = self._outcomes(self.flagged)
        unguarded = self._unguarded
        max_cost = max(so_far.mean_cost(), unguarded.mean_cost() * (1 + share * _MAX_EXTRA_COST))
        max_reviews = max(
            so_far.tally.rejection_ratio,
            unguarded.tally.rejection_ratio + share * _MAX_EXTRA_REVIEWS,
        )
        for setting in settings:
            flagged = self.flagged | flags(setting)
            outcomes = self._outcomes(flagged)
            if outcomes.mean_cost() <= max_cost and outcomes.tally.rejection_ratio <= max_reviews:
                break
        self.flagged = flagged
        return float(setting)

    def _outcomes(self, flagged: np.ndarray) -> Outcomes:
        return self._unguarded.reviewing(self._unguarded.decisions.abstain | flagged)


def _plain_roles(schema: Schema, size: int) -> Roles:
    """Treat every feature as a number, except that the features of an embedding get no bounds."""
    offset = np.full(size, np.nan if schema.embeds_images else 0.0)
    return Roles(offset, np.full(size, np.nan), np.zeros(size, bool), np.ones(size, bool))


def _permissive_guard(schema: Schema, roles: Roles, extremes: _Extremes) -> Guard:
    """Return a guard that knows the features, but has no limits yet."""
    size = len(extremes.least)
    std = np.array(schema.std or [1.0] * size, np.float32)[:size]
    unlimited = np.full(size, np.inf, np.float32)
    return Guard(
        least=extremes.least,
        most=extremes.most,
        low=-unlimited,
        high=unlimited,
        gap=roles.gap.astype(np.float32),
        known=roles.known.astype(np.float32),
        mean=np.array(schema.mean or [0.0] * size, np.float32)[:size],
        scale=roles.compared.astype(np.float32) / std,
        most_gaps=np.array(np.inf, np.float32),
        centres=np.zeros((1, size), np.float32),
        radius=np.array(np.inf, np.float32),
        by_direction=schema.embeds_images,
    )


def _tolerated_range(
    columns: Sequence[Column], extremes: _Extremes, harmless: Mapping[int, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a range for each feature that the bounds must include. For most, it is empty."""
    low = np.full(len(extremes.least), np.inf, np.float32)
    high = -low
    for feature, margin in harmless.items():
        room = margin * (extremes.most_estimate[feature] - extremes.least_estimate[feature])
        low[feature] = extremes.least[feature] - room
        high[feature] = extremes.most[feature] + room
    for column, span in spans(columns):
        if column["kind"] == "text":  # no text has too few unknown words
            low[span.start] = -np.inf
    return low, high


def _choose_margins(
    known: np.ndarray,
    features: np.ndarray,
    offset: np.ndarray,
    tolerated: tuple[np.ndarray, np.ndarray],
    allowance: _Allowance,
) -> tuple[float, float]:
    """Choose a margin below and one above the known range."""
    two_lowest: np.ndarray = torch.from_numpy(known).topk(2, 0, largest=False).values.numpy()
    two_highest: np.ndarray = torch.from_numpy(known).topk(2, 0).values.numpy()
    lowest, second_lowest = two_lowest[0], two_lowest[1]
    highest, second_highest = two_highest[0], two_highest[1]
    # Only a row that alone holds some extreme can lie outside the range of the other rows.
    alone_lowest = (features == lowest) & (lowest < second_lowest)
    alone_highest = (features == highest) & (highest > second_highest)
    is_extreme = (alone_lowest | alone_highest).any(1)
    extreme = features[is_extreme]
    others_lowest = np.where(extreme == lowest, second_lowest, lowest)
    others_highest = np.where(extreme == highest, second_highest, highest)

    def outside(margin: float, above: bool) -> np.ndarray:
        low, high = _bounds(others_lowest, others_highest, offset, margin)
        flags = np.zeros(len(features), bool)
        too_low = extreme < np.minimum(low, tolerated[0])
        too_high = extreme > np.maximum(high, tolerated[1])
        flags[is_extreme] = (too_high if above else too_low).any(1)
        return flags

    margin_below = allowance.strictest(_MARGINS, lambda margin: outside(margin, above=False))
    margin_above = allowance.strictest(_MARGINS, lambda margin: outside(margin, above=True))
    return margin_below, margin_above


@np.errstate(over="ignore")
def _bounds(
    least: np.ndarray, most: np.ndarray, offset: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """Widen each number's range. A number that was never negative may not come much nearer to 0."""
    span = np.where(most > least, most - least, abs(most + offset).clip(min=1))
    low = least - margin * span
    if margin < 1:
        least_value = least + offset
        rounding = 1e-6 * (abs(offset) + most - least)
        nearest_to_zero = least_value / (16 * margin) - offset - rounding
        low = np.where(least_value > -rounding, np.maximum(low, nearest_to_zero), low)
    is_number = ~np.isnan(offset)
    return np.where(is_number, low, -np.inf), np.where(is_number, most + margin * span, np.inf)


def _fit_centres(
    guard: Guard, known: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return centres for the known rows, and each validation row's distance to other centres.

    Those other centres come from the half of the known rows that the row is not in.
    """
    random = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(known), generator=random)[:_MAX_CLUSTERED_ROWS].numpy()
    projection = torch.randn(known.shape[1], generator=random, dtype=torch.float64).numpy()
    points = guard.standardise(known[chosen])
    val_points = guard.standardise(features)
    count = min(_MAX_CENTRES, max(1, len(points) // _ROWS_PER_CENTRE))

    def in_second_half(rows: np.ndarray) -> np.ndarray:
        """Assign halves by content, so that the copies of a row share its half."""
        return np.floor(rows @ projection * 1e3) % 2 == 1

    def distances_to(half: np.ndarray) -> np.ndarray:
        centres = _k_means(points[half] if half.any() else points, count)
        return nearest_centre(val_points, centres)[0]

    second_half = in_second_half(points)
    distances = np.where(
        in_second_half(val_points), distances_to(~second_half), distances_to(second_half)
    )
    return _k_means(points, count), distances


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Run ten rounds of k-means from the first points. Unlike scikit-learn's, it is repeatable.

    The centre of a cluster with few different rows would give them away. So it moves to the mean of
    the nearest different rows, of which there are enough.
    """
    centres = points[:count].copy()
    for _ in range(10):
        _, nearest = nearest_centre(points, centres)
        for number in np.unique(nearest):
            centres[number] = points[nearest == number].mean(0)
    is_first = ~is_repeat(fingerprints(points))
    distinct = points[is_first]
    for number in np.flatnonzero(np.bincount(nearest[is_first], minlength=len(centres)) < MIN_ROWS):
        distances = np.square(distinct - centres[number]).sum(1)
        centres[number] = distinct[distances.argsort(kind="stable")[:MIN_ROWS]].mean(0)
    return centres
