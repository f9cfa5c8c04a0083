"""Differential evolution, for many small and similar problems at once.

It needs no gradient. So it copes with the ridges of a hinge loss, along which Adam is very slow,
and with constraints, which are just infinite values. It also does not depend on the scale of the
loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_POPULATION = 24
_ELITE = 12  # this many of the best points serve as bases for mutation
_GENERATIONS = 100  # per round
_BOUND = 40.0  # on the absolute value of each unknown


def evolve(
    value_of: Callable[[Tensor], Tensor], shape: tuple[int, int], rounds: int
) -> tuple[Tensor, Tensor]:
    """Minimise P problems of D unknowns, and return the least values [P] and points [P, D].

    `value_of` maps N points for each problem, [P, N, D], to their values, [P, N].
    """
    points = _random_population(shape, 0.1, _BOUND)
    for _ in range(rounds):
        values = value_of(points)
        for _ in range(_GENERATIONS):
            trials = _trial_points(points, values).clamp(-_BOUND, _BOUND)
            trial_values = value_of(trials)
            better = trial_values <= values
            points = trials.where(better[..., None], points)
            values = trial_values.where(better, values)
        least, best_index = values.min(1)
        best = points[torch.arange(len(points)), best_index]
        points = _restart_population(best)
    return least, best


def _trial_points(points: Tensor, values: Tensor) -> Tensor:
    """Return the next generation's trial points, by mutation and crossover.

    A mutant is an elite point plus a multiple of the difference between two random points. 80% of
    the trials are the whole mutant. The others take each coordinate from it with probability ½.
    """
    ranking = values.argsort(dim=1, stable=True)
    per_point = (*values.shape, 1)

    def draw_from_best(count: int) -> Tensor:
        chosen = ranking.gather(1, torch.randint(count, values.shape))
        return points.gather(1, chosen[..., None].expand_as(points))

    base = draw_from_best(_ELITE)
    step_size = 1 - torch.rand(per_point) / 2
    difference = draw_from_best(_POPULATION) - draw_from_best(_POPULATION)
    mutants = base + step_size * difference
    take_coordinate = torch.rand(points.shape) < 0.5
    take_whole = torch.rand(per_point) < 0.8
    return mutants.where(take_coordinate | take_whole, points)


def _restart_population(best: Tensor) -> Tensor:
    """Return a new population: points near each problem's best, and other problems' best points."""
    noise = _random_population((len(best), best.shape[1]), 1e-4, 1)
    points = (best[:, None] + noise).clamp(-_BOUND, _BOUND)
    points[:, _ELITE:] = best[torch.randint(len(best), (len(best), _POPULATION - _ELITE))]
    points[:, 0] = best
    return points


def _random_population(shape: tuple[int, int], min_scale: float, max_scale: float) -> Tensor:
    """Return a random population around 0, with log-uniform scales between the two limits."""
    exponents = torch.rand(shape[0], _POPULATION, 1, dtype=torch.float64)
    scales = min_scale * (max_scale / min_scale) ** exponents
    return scales * (2 * torch.rand(shape[0], _POPULATION, shape[1], dtype=torch.float64) - 1)
