"""Setting a model's guard: as strict as it can be while it costs next to nothing on clean rows."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from abstain.decisions.costs import Prices
from abstain.metrics.summary import Outputs, rule_metrics
from abstain.networks.guard import Guard, nearest
from abstain.tables.columns import Roles, roles_of
from abstain.tables.schema import Schema

# The most that it may add on validation rows: to the reviews, and to the cost as a share of itself.
_MOST_REVIEWS, _MOST_COST = 0.01, 0.015
_MARGINS = (0.25, 0.3, 0.5, 1, 2, 5, 20, 100, 1e4, torch.inf)  # beyond a range, as shares of it
_RADII = (1.5, 2, 3, 5, 10, 100, torch.inf)  # times the 99th percentile of the squared distances
_DIRECTION_RADII = (1.0, 1.03, 1.06, 1.1, 1.2, *_RADII)  # at unit length, nothing is that far
_CENTRES, _ROWS_A_CENTRE, _MOST_ROWS = 64, 20, 10_000


@torch.no_grad()
def fit_guard(
    schema: Schema, known: Tensor, inputs: Tensor, val: Outputs, prices: Prices
) -> tuple[Guard, Outputs]:
    """Return the guard for the `known` inputs, and `val` under it. `inputs`, val's, are among them.

    So each validation row is judged as if it were not: by the others' extremes, and by centres
    that were placed without it.
    """
    guard, size = Guard(direction=schema.embeds_images), known.shape[1]
    roles = roles_of(schema.columns) if schema.columns else _plain_roles(size, guard.direction)
    known, inputs = known[:, : (size := len(roles.gap))], inputs[:, :size]  # without any text
    offset, gap, is_known, compared = (torch.tensor(each).float() for each in roles)
    guard.gap, guard.known = gap, is_known
    guard.mean = torch.tensor(schema.mean or [0.0] * size)[:size]
    guard.scale = compared / torch.tensor(schema.std or [1.0] * size)[:size]
    budget = _Budget(val, prices)

    columns = schema.columns or []
    categories, gaps = sum(each["kind"] == "category" for each in columns), guard.gaps(inputs)
    counts = np.unique(np.linspace(len(columns) // 2, len(columns), 9).round()) - categories
    guard.most_gaps = torch.tensor(budget.strictest(counts.tolist(), lambda most: gaps > most))

    lowest, highest = known.topk(2, 0, largest=False).values, known.topk(2, 0).values
    guard.least, guard.most = lowest[0].clone(), highest[0].clone()
    extreme = ((inputs == lowest[0]) & (lowest[0] < lowest[1])) | (
        (inputs == highest[0]) & (highest[0] > highest[1])
    )
    rows = extreme.any(1).nonzero()[:, 0]
    own = inputs[rows]
    others = (torch.where(own == ends[0], ends[1], ends[0]) for ends in (lowest, highest))
    least, most = others

    def outside(side: int, margin: float) -> Tensor:
        bound = _bounds(least, most, offset, margin)[side]
        beyond = (own > bound if side else own < bound).any(1)
        return torch.zeros(len(inputs), dtype=torch.bool).index_put_((rows,), beyond)

    below = budget.strictest(_MARGINS, lambda margin: outside(0, margin))
    above = budget.strictest(_MARGINS, lambda margin: outside(1, margin))
    guard.low = _bounds(guard.least, guard.most, offset, below)[0]
    guard.high = _bounds(guard.least, guard.most, offset, above)[1]

    guard.centres, distances = _placed_centres(guard, known, inputs)
    usual = max(float(distances.kthvalue(max(1, round(0.99 * len(distances)))).values), 1e-6)
    radii = (each * usual for each in (_DIRECTION_RADII if guard.direction else _RADII))
    guard.radius = torch.tensor(budget.strictest(radii, lambda r: distances > r, share=0.5))
    return guard, val.guarding(budget.marked)


class _Budget:
    """Keeps count of the validation rows that the guard's checks have `marked` so far."""

    def __init__(self, val: Outputs, prices: Prices) -> None:
        self.val, self.prices, self.before = val, prices, rule_metrics(val, prices)
        self.marked = torch.zeros(len(val.target), dtype=torch.bool)

    def strictest(
        self, settings: Iterable[float], marks: Callable[[float], Tensor], share: float = 1.0
    ) -> float:
        """Take the first setting that keeps within this share of the budget, or adds nothing."""
        now = rule_metrics(self.val.guarding(self.marked), self.prices)
        cost = max(
            now["abstention_loss"], self.before["abstention_loss"] * (1 + share * _MOST_COST)
        )
        reviews = max(
            now["rejection_ratio"], self.before["rejection_ratio"] + share * _MOST_REVIEWS
        )
        for setting in settings:
            after = rule_metrics(
                self.val.guarding(marked := self.marked | marks(setting)), self.prices
            )
            if after["abstention_loss"] <= cost and after["rejection_ratio"] <= reviews:
                break
        self.marked = marked
        return float(setting)


def _plain_roles(size: int, direction: bool) -> Roles:
    offset = np.full(size, np.nan if direction else 0.0)
    return Roles(offset, np.full(size, np.nan), np.zeros(size, bool), np.ones(size, bool))


def _bounds(least: Tensor, most: Tensor, offset: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Widen each number's range. One that was never negative may not come much nearer to 0."""
    reach = margin * (most - least).where(most > least, (most + offset).abs().clamp(min=1))
    low, value = least - reach, least + offset
    if margin < 1:
        rounding = 1e-6 * (offset.abs() + most - least)
        nearest_to_zero = value / (16 * margin) - offset - rounding
        low = low.maximum(nearest_to_zero).where(value > -rounding, low)
    return low.where(~offset.isnan(), -torch.inf), (most + reach).where(~offset.isnan(), torch.inf)


def _placed_centres(guard: Guard, known: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return centres for the known rows, and each input's distance to centres made without it."""
    random = torch.Generator().manual_seed(0)
    points = guard.placed(known[torch.randperm(len(known), generator=random)[:_MOST_ROWS]])
    count = min(_CENTRES, max(1, len(points) // _ROWS_A_CENTRE))
    projection = torch.randn(known.shape[1], generator=random, dtype=torch.float64)

    def half_of(rows: Tensor) -> Tensor:  # by content, so that a row's copies share its half
        return ((rows.double() @ projection * 1e3).floor() % 2).bool()

    placed, in_second = guard.placed(inputs), half_of(points)
    halves = (points[chosen] if chosen.any() else points for chosen in (in_second, ~in_second))
    to_second, to_first = (nearest(placed, _k_means(half, count))[0] for half in halves)
    return _k_means(points, count), torch.where(half_of(placed), to_first, to_second)


def _k_means(points: Tensor, count: int) -> Tensor:
    """Ten of Lloyd's steps from the first points. Unlike scikit-learn's, they repeat exactly."""
    centres = points[:count].clone()
    for _ in range(10):
        which = nearest(points, centres)[1]
        sizes = which.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, which, points)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres
