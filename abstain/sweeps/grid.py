"""Expanding sweep files and `key=values` arguments into the points of a grid."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from abstain.config.identity import plain_key
from abstain.config.layers import SHIPPED, find_config, read_yaml, shipped_names
from abstain.config.live import shown_name
from abstain.runs.ranges import Choices, Dimension, Range, Space
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

MAX_TRIALS = 100_000
_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)(?::(\d+(?:\.\d+)?))?")
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_SEARCH_RANGE = re.compile(rf"(log:)?({_NUMBER})\.\.({_NUMBER})")
# These keys and those below them say what is compared, and on which rows. A search leaves them to
# the grid.
_COMPARED = ("seed", "cost", "costs", "config", "data", "pu", "expert", "init_from")
_COMPARED_CLASSES = ("method", "model.backbone")  # whose arguments can be searched
_SEARCHED_IN_DATA = ("data.batch_size", "data.augment")

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Point:
    """One point of a grid.

    Args:
        config: the config file.
        flags: every override of that config, whether swept or fixed.
        swept: the keys of `flags` that the grid varies.
        space: the ranges that a search draws from.
    """

    config: Path
    flags: dict[str, Any]
    swept: tuple[str, ...]
    space: Space = field(default_factory=dict)

    def __str__(self) -> str:
        values = (f"{key}={shown_name(format_value(self.flags[key]))}" for key in self.swept)
        return " ".join([self.config.stem, *values])


def shipped_sweeps() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("sweeps/*.yaml"))


def default_folder(config: str, searching: bool = False) -> Path:
    return Path("runs") / f"{'search' if searching else 'sweep'}-{Path(config).stem}"


def is_searchable(key: str) -> bool:
    """Return whether a search chooses among the values of this key, and does not compare them."""
    key = plain_key(key)
    if key in _SEARCHED_IN_DATA:
        return True
    return key not in _COMPARED_CLASSES and key.partition(".")[0] not in _COMPARED


def parse_values(key: str, text: str, searching: bool = False) -> list[Any]:
    """Split an axis's text at the commas outside brackets, and expand any ranges.

    In a search, a range with no step stays a `Range`, if its key can be searched.

    >>> parse_values("cost", "0.05,0.1..0.3:0.1")
    ['0.05', '0.1', '0.2', '0.3']
    >>> parse_values("hidden", "[64],[64,64]")
    ['[64]', '[64,64]']
    """
    items = [""]
    depth = 0
    for character in text:
        if character in "[{":
            depth += 1
        elif character in "]}":
            depth -= 1
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    if not all(map(str.strip, items)):
        raise InputError(
            f"{key}={text} has an empty value. Write a list with no spaces, as in {key}=a,b."
        )
    return [value for item in items for value in _parse_item(key, item.strip(), searching)]


def _parse_item(key: str, item: str, searching: bool) -> list[Any]:
    is_logarithmic = item.startswith("log:")
    if searching and is_searchable(key):
        if is_logarithmic or _SEARCH_RANGE.fullmatch(item):
            return [_search_range(key, item)]
    elif is_logarithmic and _SEARCH_RANGE.fullmatch(item):
        if is_searchable(key):
            raise InputError(f"{key}={item} is a range to search. Give a budget, as --search 20.")
        raise InputError(
            f"{key} cannot be searched, since a search chooses separately for each of its values. "
            f"List them, as in {key}=a,b."
        )
    return _expand_range(key, item)


def _search_range(key: str, item: str) -> Range:
    match = _SEARCH_RANGE.fullmatch(item)
    if not match or not all(math.isfinite(float(end)) for end in match.groups()[1:]):
        raise InputError(
            f"{key}={item} is not a valid range. Write one as 0..5, or as log:1e-4..1e-1."
        )
    low = float(match[2])
    high = float(match[3])
    if low >= high:
        raise InputError(f"the range {key}={item} is empty. Its start must be below its end.")
    if match[1] and low <= 0:
        raise InputError(
            f"the range {key}={item} is logarithmic, so it must lie above 0. Raise its start, or "
            "leave out `log:`."
        )
    is_whole = low.is_integer() and high.is_integer() and "." not in match[2] + match[3]
    return Range(low, high, log=bool(match[1]), integer=is_whole)


def dimension_of(key: str, values: Sequence[Any]) -> Dimension | None:
    """Return what a search draws a key's values from, or None if they belong to the grid."""
    ranges = [value for value in values if isinstance(value, Range)]
    if ranges and len(values) > 1:
        raise InputError(f"{key} has a range beside other values. Give one range, or a list.")
    if ranges:
        return ranges[0]
    return Choices(list(values)) if len(values) > 1 and is_searchable(key) else None


def parse_axes(words: Sequence[str], searching: bool = False) -> Axes:
    """Parse the words `KEY=VALUES` of a command."""
    axes: Axes = {}
    for word in words:
        key, equals, values = word.partition("=")
        if not (key and equals):
            raise InputError(
                f"expected KEY=VALUES, such as seed=0..9 or cost=0.1,0.2, got {word!r}."
            )
        axes.setdefault(key, []).extend(parse_values(key, values, searching))
    return axes


def _expand_range(key: str, item: str) -> list[str]:
    match = _RANGE.fullmatch(item)
    if not match:
        return [item]
    first, last, step = (Decimal(part or 1) for part in match.groups())
    decimals_without_step = not match[3] and "." in match[1] + match[2]
    if last < first or not step or decimals_without_step:
        raise InputError(
            f"{key}={item} is not a valid range. Write one as 0..9, or as 0.1..0.4:0.05."
        )
    count = int((last - first) / step) + 1
    check_trial_count(count)
    return [f"{first + step * number:f}" for number in range(count)]


def read_grid(
    names: Sequence[str], axes: Axes, flags: Mapping[str, Any], searching: bool = False
) -> tuple[list[Point], dict[str, Any]]:
    """Return the points of a grid, and the `slurm` settings of its sweep files.

    Args:
        names: configs or sweep files, by shipped name or by path.
        axes: the values to sweep for each key. They override the files.
        flags: one fixed value for each key. They override the files too.
        searching: whether ranges and lists become each point's `space`, where their keys allow it.
    """
    both = sorted(axes.keys() & flags.keys())
    if both:
        raise InputError(f"{both[0]} is given as {both[0]}=… and as --{both[0]}. Drop one of them.")
    grids: list[Axes] = []
    slurm: dict[str, Any] = {}
    for path in map(_find, names):
        content = read_yaml(path)
        if "grid" not in content:
            grids.append({"config": [path]})
            continue
        others = [key for key in content if key not in ("grid", "slurm")]
        if others:
            raise unknown_name(f"key in the sweep file {path}:", str(others[0]), ["grid", "slurm"])
        parts = content["grid"] if isinstance(content["grid"], list) else [content["grid"]]
        grids += [_file_axes(path, part, searching) for part in parts or [None]]
        slurm |= _mapping(path, "slurm", content.get("slurm") or {})

    commanded = axes | {key: [value] for key, value in flags.items()}
    shared_space = _space_of(axes) if searching else {}
    spaces = [
        _space_of({key: grid[key] for key in grid if key not in commanded}) | shared_space
        if searching
        else {}
        for grid in grids
    ]
    grids = [
        {key: values for key, values in (grid | commanded).items() if plain_key(key) not in space}
        for grid, space in zip(grids, spaces, strict=True)
    ]
    check_trial_count(sum(math.prod(map(len, grid.values())) for grid in grids))
    points = []
    for grid, space in zip(grids, spaces, strict=True):
        swept = tuple(
            key for key in grid if key != "config" and (len(grid[key]) > 1 or key in axes)
        )
        for values in product(*grid.values()):
            point_flags = dict(zip(grid, values, strict=True))
            points.append(Point(point_flags.pop("config"), point_flags, swept, space))
    return points, slurm


def _space_of(axes: Axes) -> Space:
    dimensions = {plain_key(key): dimension_of(key, values) for key, values in axes.items()}
    return {key: dimension for key, dimension in dimensions.items() if dimension}


def _find(name: str) -> Path:
    for sweep in shipped_sweeps():
        if name == sweep or (name == f"configs/sweeps/{sweep}.yaml" and not Path(name).is_file()):
            return SHIPPED / "sweeps" / f"{sweep}.yaml"
    try:
        return find_config(name)
    except InputError:
        known = [*shipped_names(), *shipped_sweeps()]
        raise unknown_name("config", name, known, ", or give the path of a YAML file") from None


def _file_axes(path: Path, grid: Any, searching: bool) -> Axes:
    """Return the axes of one grid in the sweep file at `path`."""
    axes: Axes = {}
    for key, entry in _mapping(path, "grid", grid).items():
        if entry == []:
            raise InputError(f"{key} has no values in {path}.")
        items = entry if isinstance(entry, list) else [entry]
        axes[key] = [
            value
            for item in items
            for value in (parse_values(key, item, searching) if isinstance(item, str) else [item])
        ]
    if "config" not in axes:
        raise InputError(f"each grid in {path} must name its `config`, such as `config: vehicle`.")
    return axes | {"config": [find_config(str(name), path.parent) for name in axes["config"]]}


def _mapping(path: Path, key: str, section: Any) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise InputError(f"`{key}` in {path} must hold keys and values.")
    return {str(name): value for name, value in section.items()}


def check_trial_count(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"the grid has at least {trials:,} trials, and a sweep takes {MAX_TRIALS:,} at most. "
            "Narrow it, or split it over several folders."
        )
