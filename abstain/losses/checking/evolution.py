"""Differential evolution, for many small and similar problems at once.

It needs no gradient, so it minds neither a hinge's ridges, along which Adam only creeps, nor a
constraint, which is just an infinite value. Nor does it depend on the scale of the loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_POPULATION, _ELITE, _GENERATIONS, _BOUND = 24, 12, 100, 40.0


def evolve(
    value_of: Callable[[Tensor], Tensor], shape: tuple[int, int], rounds: int
) -> tuple[Tensor, Tensor]:
    """Minimise P problems of D unknowns, and return the least values [P] and points [P, D].

    `value_of` maps N points for each problem, [P, N, D], to their values, [P, N].
    """
    points = _scattered(shape, 0.1, _BOUND)
    for _ in range(rounds):
        values = value_of(points)
        for _ in range(_GENERATIONS):
            trials = _bred(points, values).clamp(-_BOUND, _BOUND)
            tried = value_of(trials)
            better = tried <= values
            points, values = trials.where(better[..., None], points), tried.where(better, values)
        least, place = values.min(1)
        best = points[torch.arange(len(points)), place]
        points = _restarted(best)
    return least, best


def _bred(points: Tensor, values: Tensor) -> Tensor:
    """Return trial points: one of the elite, moved by the gap between two others, or half so."""

    def drawn(among: int) -> Tensor:
        chosen = ranking.gather(1, torch.randint(among, values.shape))
        return points.gather(1, chosen[..., None].expand_as(points))

    ranking, single = values.argsort(dim=1, stable=True), (*values.shape, 1)
    moved = drawn(_ELITE) + (1 - torch.rand(single) / 2) * (drawn(_POPULATION) - drawn(_POPULATION))
    return moved.where((torch.rand(points.shape) < 0.5) | (torch.rand(single) < 0.8), points)


def _restarted(best: Tensor) -> Tensor:
    """Return a new population around each best point, and on other problems' best points."""
    points = (best[:, None] + _scattered((len(best), best.shape[1]), 1e-4, 1)).clamp(
        -_BOUND, _BOUND
    )
    points[:, _ELITE:] = best[torch.randint(len(best), (len(best), _POPULATION - _ELITE))]
    points[:, 0] = best
    return points


def _scattered(shape: tuple[int, int], least: float, most: float) -> Tensor:
    """Return a population around 0, at scales from `least` to `most`."""
    scales = least * (most / least) ** torch.rand(shape[0], _POPULATION, 1, dtype=torch.float64)
    return scales * (2 * torch.rand(shape[0], _POPULATION, shape[1], dtype=torch.float64) - 1)
