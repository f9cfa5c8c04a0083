"""A method's search space: the user's ranges that apply to it, and the built-in ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import deciding_keys
from abstain.config.layers import read_yaml
from abstain.config.live import shown_name
from abstain.runs.ranges import Choices, Dimension, Range, Space
from abstain.runtime.errors import InputError
from abstain.sweeps.grid import dimension_of, parse_values
from abstain.sweeps.search.variants import Variants, values_in

_BUILTIN = Path(__file__).with_name("spaces.yaml")
_USUAL_RATE = 1e-3  # of torch's optimizers, for a config that sets none
_RATE_FACTORS = (0.01, 10)


def applies(key: str, config: Config) -> bool:
    """Return whether a range is for this config. One for `method.NAME` needs that argument."""
    section, *rest = key.split(".")
    return section != "method" or rest[0] in config["method"]["init_args"]


def builtin_space(config: Config, taken: Collection[str]) -> Space:
    """Return the ranges that we ship for a config, but for the keys that the user has `taken`.

    Every method gets the same range of learning rates, around that of the config.
    """
    values = values_in(config)
    rate_key = "lr_scheduler.max_lr" if "lr_scheduler.max_lr" in values else "optimizer.lr"
    rate = values.get(rate_key, _USUAL_RATE)
    space: Space = {}
    if isinstance(rate, float) and rate > 0:
        low, high = (float(f"{rate * factor:.6g}") for factor in _RATE_FACTORS)
        space[rate_key] = Range(low, high, log=True)
    for key, text in read_yaml(_BUILTIN).get(values["method"], {}).items():
        dimension = dimension_of(key, parse_values(key, text, searching=True))
        assert dimension
        if isinstance(dimension, Range):
            dimension = replace(dimension, integer=False)
        space[key] = dimension
    return {key: dimension for key, dimension in space.items() if key not in taken}


def checked_space(ranges: Space, variants: Variants) -> Space:
    """Try the ends of each range and every value of each list, and return them with their types.

    A range is of whole numbers only if it is written so, and its key takes them as such.
    """
    defaults = values_in(variants.default.config)
    space: Space = {}
    for key, dimension in ranges.items():
        if not deciding_keys([key]):
            raise InputError(f"{key} does not affect results, so it cannot be searched.")
        try:
            typed = [_typed(key, value, ranges, variants) for value in _extremes(dimension)]
        except InputError as error:
            method = shown_name(defaults["method"])
            raise InputError(f"in {key}={dimension}, for {method}: {error}") from None
        if isinstance(dimension, Choices):
            space[key] = Choices(list({repr(value): value for value in typed}.values()))
        else:
            whole = all(isinstance(value, int) for value in typed)
            is_fractional = isinstance(defaults.get(key), float)
            space[key] = replace(dimension, integer=whole and not is_fractional)
    return space


def _extremes(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Choices):
        return dimension.values
    ends = [dimension.low, dimension.high]
    return list(map(int, ends)) if dimension.integer else ends


def _typed(key: str, value: Any, ranges: Space, variants: Variants) -> Any:
    """Return a value as a config holds it, or raise if no config can.

    A value that does not suit the defaults may still suit other values of the other ranges.
    """
    try:
        trial = variants.checked({key: value})
    except InputError as error:
        for end in (0, -1):
            others: Mapping[str, Any] = {name: _extremes(x)[end] for name, x in ranges.items()}
            try:
                trial = variants.checked({**others, key: value})
                break
            except InputError:
                continue
        else:
            raise error
    is_group = isinstance(value, dict) or str(value).startswith("{")
    return value if is_group else values_in(trial.config).get(key, value)
