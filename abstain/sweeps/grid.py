"""Expanding sweep files and `key=values` arguments into the points of a grid."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from abstain.config.layers import SHIPPED, find_config, read_yaml, shipped_names
from abstain.config.live import shown_name
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

MAX_TRIALS = 100_000
_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)(?::(\d+(?:\.\d+)?))?")

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Point:
    """One point of a grid.

    Args:
        config: the config file.
        flags: every override of that config, whether swept or fixed.
        swept: the keys of `flags` that the grid varies.
    """

    config: Path
    flags: dict[str, Any]
    swept: tuple[str, ...]

    def __str__(self) -> str:
        values = (f"{key}={shown_name(format_value(self.flags[key]))}" for key in self.swept)
        return " ".join([self.config.stem, *values])


def shipped_sweeps() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("sweeps/*.yaml"))


def default_folder(config: str) -> Path:
    return Path("runs") / f"sweep-{Path(config).stem}"


def parse_values(key: str, text: str) -> list[str]:
    """Split an axis's text at the commas outside brackets, and expand any ranges.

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
        raise InputError(f"{key}={text} has an empty value. Write a list as {key}=a,b, unspaced.")
    return [value for item in items for value in _expand_range(key, item.strip())]


def _expand_range(key: str, item: str) -> list[str]:
    match = _RANGE.fullmatch(item)
    if not match:
        return [item]
    first, last, step = (Decimal(part or 1) for part in match.groups())
    decimals_without_step = not match[3] and "." in match[1] + match[2]
    if last < first or not step or decimals_without_step:
        raise InputError(f"{key}={item} is no range. Write one as 0..9, or as 0.1..0.4:0.05.")
    count = int((last - first) / step) + 1
    _check_trial_count(count)
    return [f"{first + step * number:f}" for number in range(count)]


def read_grid(
    names: Sequence[str], axes: Axes, flags: Mapping[str, Any]
) -> tuple[list[Point], dict[str, Any]]:
    """Return the points of a grid, and the `slurm` settings of its sweep files.

    Args:
        names: configs or sweep files, by shipped name or by path.
        axes: the values to sweep for each key. They override the files.
        flags: one fixed value for each key. They override the files too.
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
        grids += [_file_axes(path, part) for part in parts or [None]]
        slurm |= _mapping(path, "slurm", content.get("slurm") or {})

    grids = [grid | axes | {key: [value] for key, value in flags.items()} for grid in grids]
    _check_trial_count(sum(math.prod(map(len, grid.values())) for grid in grids))
    points = []
    for grid in grids:
        swept = tuple(
            key for key in grid if key != "config" and (len(grid[key]) > 1 or key in axes)
        )
        for values in product(*grid.values()):
            point_flags = dict(zip(grid, values, strict=True))
            points.append(Point(point_flags.pop("config"), point_flags, swept))
    return points, slurm


def _find(name: str) -> Path:
    for sweep in shipped_sweeps():
        if name == sweep or (name == f"configs/sweeps/{sweep}.yaml" and not Path(name).is_file()):
            return SHIPPED / "sweeps" / f"{sweep}.yaml"
    try:
        return find_config(name)
    except InputError:
        known = [*shipped_names(), *shipped_sweeps()]
        raise unknown_name("config", name, known, ", or give the path of a YAML file") from None


def _file_axes(path: Path, grid: Any) -> Axes:
    """Return the axes of one grid in the sweep file at `path`."""
    axes: Axes = {}
    for key, entry in _mapping(path, "grid", grid).items():
        if entry == []:
            raise InputError(f"{key} has no values in {path}.")
        items = entry if isinstance(entry, list) else [entry]
        axes[key] = [
            value
            for item in items
            for value in (parse_values(key, item) if isinstance(item, str) else [item])
        ]
    if "config" not in axes:
        raise InputError(f"each grid in {path} must name its `config`, such as `config: vehicle`.")
    return axes | {"config": [find_config(str(name), path.parent) for name in axes["config"]]}


def _mapping(path: Path, key: str, section: Any) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise InputError(f"`{key}` in {path} must hold keys and values.")
    return {str(name): value for name, value in section.items()}


def _check_trial_count(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"the grid has at least {trials:,} trials, and a sweep takes {MAX_TRIALS:,} at most. "
            "Narrow it, or split it over several folders."
        )
