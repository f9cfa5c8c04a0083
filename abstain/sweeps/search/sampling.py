"""Asking Optuna for settings.

No state is kept between rounds. What a round asks for follows from the space and the scores of the
earlier rounds, so a search that is repeated asks for the same.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from abstain.runs.ranges import Choices, Dimension, Space

_FIRST_ROUND = 10  # TPE's settings before it has anything to learn from, with the defaults
_LATER_ROUNDS = 5
_DIGITS = 3

Values = dict[str, Any]
History = Sequence[tuple[Values, float]]  # settings and their scores, of which lower is better


def rounds_of(sampler: str, budget: int) -> list[range]:
    """Return the positions of the settings that each round asks for.

    Only TPE looks at scores, so the other samplers need only one round.
    """
    if sampler != "tpe":
        return [range(budget)]
    starts = [0, *range(_FIRST_ROUND, budget, _LATER_ROUNDS)]
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], budget], strict=True)]


def size_of(space: Space) -> float:
    """Return the number of settings in a space, which may be infinite."""
    sizes = []
    for dimension in space.values():
        if isinstance(dimension, Choices):
            sizes.append(float(len(dimension.values)))
        else:
            sizes.append(dimension.high - dimension.low + 1 if dimension.integer else math.inf)
    return math.prod(sizes)


def proposals(sampler: str, space: Space, history: History) -> Iterator[Values]:
    """Yield settings without end. They may repeat. TPE is quasi-random until it has a history."""
    distributions = {key: _distribution(dimension) for key, dimension in space.items()}
    learns = sampler == "tpe" and bool(history)
    study = _study(_sampler(sampler, history))
    if learns:
        for values, score in history:
            parameters = {key: _parameter(space[key], values[key]) for key in space}
            finished = optuna.trial.create_trial(
                params=parameters, distributions=distributions, value=score
            )
            study.add_trial(finished)
    else:  # the quasi-random sampler draws its first trial at random, and learns the space from it
        study.tell(study.ask(distributions), 0.0)
    while True:
        trial = study.ask(distributions)
        yield {key: _value(space[key], trial.params[key]) for key in space}


def _sampler(name: str, history: History) -> optuna.samplers.BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if name == "random":
            return optuna.samplers.RandomSampler(seed=0)
        if name == "tpe" and history:
            # With the constant liar, the settings of one round keep away from each other.
            return optuna.samplers.TPESampler(
                seed=len(history), n_startup_trials=1, constant_liar=True
            )
        return optuna.samplers.QMCSampler(scramble=True, seed=0)


def _study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """Make a study in memory, without the line that Optuna logs about it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):  # by position, as a value may be a list
        return CategoricalDistribution(range(len(dimension.values)))
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _parameter(dimension: Dimension, value: Any) -> Any:
    return dimension.values.index(value) if isinstance(dimension, Choices) else value


def _value(dimension: Dimension, parameter: Any) -> Any:
    """Turn Optuna's parameter into a config's value. A float is rounded, to be fit for a table."""
    if isinstance(dimension, Choices):
        return dimension.values[parameter]
    if dimension.integer:
        return int(parameter)
    width = dimension.high - dimension.low
    scale = min(width, parameter) if dimension.log else width
    rounded = round(float(parameter), _DIGITS - 1 - math.floor(math.log10(scale)))
    return min(max(rounded, dimension.low), dimension.high)
