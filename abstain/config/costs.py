"""Reading and validating the user's costs: the price of a review and of each kind of mistake."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from abstain.config import Config
from abstain.config.yaml_text import parse_yaml, require_within
from abstain.runtime.errors import InputError, unknown_name

_KEYS = ("review", "mistake", "mistakes", "unit", "reviewer_error", "file")
UNSET = (None, "", "null", "~")


def read_costs(path: Path) -> Config:
    """Read a costs file. Every value is read as text, so that Yes, No and 01 stay as written."""
    try:
        require_within(str(path), letters=path.stat().st_size)
        content = parse_yaml(path.read_bytes(), str(path), yaml.BaseLoader)
    except OSError as error:
        looks_like_number = re.fullmatch(r"[\d.]+", str(path))
        hint = " For a number, use --cost." if looks_like_number else ""
        raise InputError(f"cannot read the costs {path}: {error.strerror}.{hint}") from None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} must hold keys and values, such as `review: 3` and `mistake: 10`."
        )
    return content | {"file": str(path)}


def cost_keys(layers: Sequence[Config], merged: Config) -> Config:
    """Remove `cost` and `costs` from `merged`, and return the one that the latest layer sets.

    The result always has the key `cost`. If `costs` is set last, `cost` is None and `costs` holds
    the validated prices.
    """
    values = {key: merged.pop(key, None) for key in ("cost", "costs")}
    last_set: list[str] = []
    for layer in layers:
        set_in_layer = [key for key in values if layer.get(key) is not None]
        if len(set_in_layer) > 1:
            raise InputError("--costs takes the place of --cost. Give only one of them.")
        last_set = set_in_layer or last_set
    if last_set != ["costs"]:
        return {"cost": values["cost"]}
    costs = values["costs"]
    if isinstance(costs, str):
        costs = {"class_path": costs}  # merging layers also keeps a file's path under this key
    if not isinstance(costs, dict):
        raise InputError(f"costs must be a file's path, got {costs!r}. For a number, use --cost.")
    costs = dict(costs)
    path = costs.pop("class_path", None)
    if path:
        costs = read_costs(Path(path).expanduser()) | costs
    return {"cost": None, "costs": checked_costs(costs)}


def checked_costs(given: Mapping[str, Any]) -> Config:
    """Validate costs, and return prices as numbers and classes as text. Unset keys are omitted."""
    origin = given.get("file") or "the costs"
    require_known_keys(given, _KEYS, origin)
    costs: Config = {"review": parse_price(given.get("review"), f"in {origin}, review")}
    if "mistake" in given and given["mistake"] is not None:
        costs["mistake"] = parse_price(given["mistake"], f"in {origin}, mistake")
    mistakes = () if given.get("mistakes") in UNSET else given["mistakes"]
    if not isinstance(mistakes, list | tuple):
        raise InputError(f"in {origin}, mistakes must be a list of {{truth, answer, cost}}.")
    if mistakes:
        places = (f"mistake {number} of {origin}" for number in range(1, len(mistakes) + 1))
        costs["mistakes"] = list(map(_mistake, mistakes, places))
    if given.get("unit") not in UNSET:
        costs["unit"] = parse_name(given["unit"], f"in {origin}, unit")
    if not (mistakes or "mistake" in costs) and (costs["review"] >= 1 or "unit" in costs):
        raise InputError(f"{origin} must say what a mistake costs. Add `mistake`, or `mistakes`.")
    reviewer_error = parse_price(given.get("reviewer_error", 0), f"in {origin}, reviewer_error")
    if reviewer_error >= 1:
        raise InputError(
            f"in {origin}, reviewer_error must be a share below 1, got {reviewer_error:g}."
        )
    if reviewer_error:
        costs["reviewer_error"] = reviewer_error
    if given.get("file"):
        costs["file"] = given["file"]
    return costs


def _mistake(entry: Any, place: str) -> Config:
    """Validate one entry of `mistakes`. `place` says where it is, for error messages."""
    if not isinstance(entry, Mapping):
        raise InputError(f"{place} must look like {{truth: A, answer: B, cost: 5}}, got {entry!r}.")
    require_known_keys(entry, ("truth", "answer", "cost"), place)
    classes = {key: parse_name(entry.get(key), f"in {place}, {key}") for key in ("truth", "answer")}
    cost = entry.get("cost")
    if not isinstance(cost, Mapping):
        return classes | {"cost": parse_price(cost, f"in {place}, cost")}
    require_known_keys(cost, ("column", "times", "plus"), f"the cost of {place}")
    defaults = {"times": 1, "plus": 0}
    factors = {
        key: parse_price(cost.get(key, defaults[key]), f"in {place}, {key}") for key in defaults
    }
    column = parse_name(cost.get("column"), f"in {place}, column")
    return classes | {"cost": {"column": column, **factors}}


def require_known_keys(mapping: Mapping[str, Any], known: Sequence[str], place: str) -> None:
    for key in mapping:
        if key not in known:
            if str(key).isdecimal():  # YAML reads {cost: 1,5} as two keys
                raise InputError(f"{place} has a number with a comma. Write it as 1500 or 1.5.")
            raise unknown_name(f"key in {place}:", str(key), set(known) - {"file"})


def parse_name(value: Any, place: str) -> str:
    if value is None or isinstance(value, Mapping | list) or not str(value).strip():
        raise InputError(f"{place} is missing. Give it a name.")
    return str(value).strip()


def parse_price(value: Any, place: str) -> float:
    """Parse a non-negative number, which may be written as a percentage."""
    if value is None or value == "":
        raise InputError(f"{place} is missing. Give it a number, 0 or more.")
    text = str(value).strip()
    number = math.inf  # text that is not a number is refused below
    if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?", text):
        divisor = 100 if text.endswith("%") else 1
        number = float(text.rstrip("%")) / divisor
    if number > 1e30:
        raise InputError(f"{place} must be a plain number, 0 or more, such as 2.5, got {text!r}.")
    return number
