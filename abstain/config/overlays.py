"""Choices that change a recipe in several places at once: a flag, or the method."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from abstain.config import Config
from abstain.config.arguments import named_class
from abstain.config.layers import SHIPPED, is_shipped, merge, read_layers
from abstain.config.slots import METHOD, short_name
from abstain.runtime.errors import InputError, parse_switch, require, unknown_name

_CUSTOM = "custom"  # in `for_method`, any method of a user's own


def with_overlays(layers: dict[Path, Config], flags: Config) -> list[Config]:
    """Return the layers and the flags, with the overlays that the recipe asks for.

    A recipe's `when` maps a key to a shipped file that applies if the key is set. Its `unless` maps
    a key to one that applies unless the user sets that key. Overlays lie over the recipe's layers,
    and under the user's own.
    """
    flags = dict(flags)
    finetune = parse_switch("finetune", flags.pop("finetune", False))
    recipe = {
        path: layer
        for path, layer in layers.items()
        if is_shipped(path) or "when" in layer or "unless" in layer
    }
    when = _take_conditions(recipe.values(), "when")
    unless = _take_conditions(recipe.values(), "unless")
    if finetune and "finetune" not in when:
        raise InputError("--finetune is for --config images and --config text.")

    all_layers = [*layers.values(), flags, {"finetune": finetune}]
    users_layers = [*(layer for path, layer in layers.items() if path not in recipe), flags]
    files = [file for key, file in when.items() if any(layer.get(key) for layer in all_layers)]
    files += [file for key, file in unless.items() if all(key not in x for x in users_layers)]
    for file in files:
        recipe |= read_layers(SHIPPED / str(file))
    return [*(recipe | layers if files else layers).values(), flags]


def _take_conditions(layers: Iterable[Config], name: str) -> dict[str, str]:
    """Remove `when` or `unless` from the layers, and return what they hold under it."""
    conditions: dict[str, str] = {}
    for layer in layers:
        of_layer = layer.pop(name, {})
        require(isinstance(of_layer, dict), name, "keys, each with a shipped file", of_layer)
        conditions = of_layer | conditions
    return conditions


def merge_for_method(layers: list[Config]) -> Config:
    """Merge the layers, each followed by what its `for_method` holds for the method that wins."""
    name, _ = named_class(
        METHOD, reduce(merge, (each for each in layers if "method" in each))["method"]
    )
    name, merged, arguments = short_name(name), Config(), Config()
    custom = "." in name and not name.startswith("abstain.")
    for layer in layers:
        presets = _presets(layer)
        preset = presets.get(name) or (presets.get(_CUSTOM, {}) if custom else {})
        arguments |= preset.get("method", {})
        merged = merge(merge(merged, layer), {k: v for k, v in preset.items() if k != "method"})
    merged.pop("for_method", None)
    if arguments:  # they wait until here, as a layer that names another method would drop them
        merged["method"] = merge({"class_path": name, **arguments}, merged["method"])
    return merged


def _presets(layer: Config) -> dict[str, Config]:
    presets = layer.get("for_method") or {}
    if not isinstance(presets, dict) or not all(
        isinstance(each, dict) and isinstance(each.get("method", {}), dict)
        for each in presets.values()
    ):
        raise InputError(
            "for_method must hold keys and values for each method, as in "
            "`for_method: {mcs: {method: {psi: logistic}}}`."
        )
    for name in presets:
        if "." not in name and name not in (*METHOD.builtin, _CUSTOM):
            raise unknown_name("method in for_method", name, METHOD.builtin)
    return {short_name(name): preset for name, preset in presets.items()}
