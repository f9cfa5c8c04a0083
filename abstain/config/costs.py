"""The user's prices: reading their file, and checking them."""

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
_NOTHING = (None, "", "null", "~")


def read_costs(path: Path) -> Config:
    """Read a costs file with every value as text, so that Yes, No and 01 stay as they are."""
    try:
        require_within(str(path), letters=path.stat().st_size)
        content = parse_yaml(path.read_bytes(), str(path), yaml.BaseLoader)
    except OSError as error:
        hint = " For a number, use --cost." * bool(re.fullmatch(r"[\d.]+", str(path)))
        raise InputError(f"cannot read the costs {path}: {error.strerror}.{hint}") from None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} must hold keys and values, such as `review: 3` and `mistake: 10`."
        )
    return content | {"file": str(path)}


def cost_keys(layers: Sequence[Config], merged: Config) -> Config:
    """Take `cost` and `costs` out of a merged config, and return whichever was set last."""
    given = {key: merged.pop(key, None) for key in ("cost", "costs")}
    last: list[str] = []
    for layer in layers:
        if len(own := [key for key in given if layer.get(key) is not None]) > 1:
            raise InputError("--costs takes the place of --cost. Give only one of them.")
        last = own or last
    if last != ["costs"]:
        return {"cost": given["cost"]}
    costs = {"class_path": given["costs"]} if isinstance(given["costs"], str) else given["costs"]
    if not isinstance(costs, dict):
        raise InputError(f"costs must be a file's path, got {costs!r}. For a number, use --cost.")
    if path := (costs := dict(costs)).pop("class_path", None):
        costs = read_costs(Path(path).expanduser()) | costs
    return {"cost": None, "costs": checked_costs(costs)}


def checked_costs(given: Mapping[str, Any]) -> Config:
    """Return the prices as numbers and the classes as text. What is not set is left out."""
    origin = given.get("file") or "the costs"
    _require_keys(given, _KEYS, origin)
    costs: Config = {"review": _price(given.get("review"), f"in {origin}, review")}
    if "mistake" in given and given["mistake"] is not None:
        costs["mistake"] = _price(given["mistake"], f"in {origin}, mistake")
    listed = () if given.get("mistakes") in _NOTHING else given["mistakes"]
    if not isinstance(listed, list | tuple):
        raise InputError(f"in {origin}, mistakes must be a list of {{truth, answer, cost}}.")
    if listed:
        places = (f"mistake {number} of {origin}" for number in range(1, len(listed) + 1))
        costs["mistakes"] = list(map(_mistake, listed, places))
    if given.get("unit") not in _NOTHING:
        costs["unit"] = _text(given["unit"], f"in {origin}, unit")
    if not (listed or "mistake" in costs) and (costs["review"] >= 1 or "unit" in costs):
        raise InputError(f"{origin} must say what a mistake costs. Add `mistake`, or `mistakes`.")
    if rate := _price(given.get("reviewer_error", 0), f"in {origin}, reviewer_error"):
        if rate >= 1:
            raise InputError(f"in {origin}, reviewer_error must be a share below 1, got {rate:g}.")
        costs["reviewer_error"] = rate
    return costs | ({"file": given["file"]} if given.get("file") else {})


def _mistake(given: Any, place: str) -> Config:
    if not isinstance(given, Mapping):
        raise InputError(f"{place} must be as {{truth: A, answer: B, cost: 5}}, got {given!r}.")
    _require_keys(given, ("truth", "answer", "cost"), place)
    classes = {key: _text(given.get(key), f"in {place}, {key}") for key in ("truth", "answer")}
    if not isinstance(cost := given.get("cost"), Mapping):
        return classes | {"cost": _price(cost, f"in {place}, cost")}
    _require_keys(cost, ("column", "times", "plus"), f"the cost of {place}")
    usual = {"times": 1, "plus": 0}
    factors = {key: _price(cost.get(key, usual[key]), f"in {place}, {key}") for key in usual}
    return classes | {
        "cost": {"column": _text(cost.get("column"), f"in {place}, column"), **factors}
    }


def _require_keys(given: Mapping[str, Any], known: Sequence[str], place: str) -> None:
    for key in given:
        if key not in known:
            if str(key).isdecimal():  # {cost: 1,5} is two keys
                raise InputError(f"{place} has a number with a comma. Write it as 1500 or 1.5.")
            raise unknown_name(f"key in {place}:", str(key), set(known) - {"file"})


def _text(value: Any, place: str) -> str:
    if value is None or isinstance(value, Mapping | list) or not str(value).strip():
        raise InputError(f"{place} is missing. Give it a name.")
    return str(value).strip()


def _price(value: Any, place: str) -> float:
    if value is None or value == "":
        raise InputError(f"{place} is missing. Give it a number, 0 or more.")
    text = str(value).strip()
    sound = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?", text)
    number = float(text.rstrip("%")) / (100 if text.endswith("%") else 1) if sound else math.inf
    if number > 1e30:
        raise InputError(f"{place} must be a plain number, 0 or more, such as 2.5, got {text!r}.")
    return number
