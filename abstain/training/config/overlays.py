"""Choices that change a recipe in several places at once: a flag, or the method."""

from functools import reduce
from pathlib import Path

from abstain.errors import InputError, switched_on, unknown
from abstain.specs.slots import METHOD, OWN_DATA, short_name
from abstain.training.config import Config
from abstain.training.config.classes import named_class
from abstain.training.config.layers import SHIPPED, merge, read_layers


def with_overlays(layers: dict[Path, Config], flags: Config) -> dict[Path, Config]:
    """An overlay lies over the shipped layers, and under the user's own."""
    shipped = {path: layer for path, layer in layers.items() if SHIPPED.resolve() in path.parents}
    data = reduce(merge, shipped.values(), Config()).get("data")
    recipe = data.get("class_path") if isinstance(data, dict) else data
    if switched_on("finetune", flags.get("finetune", False)):
        if recipe != "images":
            raise InputError("--finetune is for --config images.")
        shipped |= read_layers(SHIPPED / "base" / "finetune.yaml")
    if recipe in OWN_DATA and any(layer.get("pu") for layer in (*layers.values(), flags)):
        shipped |= read_layers(SHIPPED / "base" / "pu.yaml")
    return shipped | layers if shipped.keys() - layers.keys() else layers


def merge_for_method(layers: list[Config]) -> Config:
    """Merge the layers, each followed by what its `for_method` holds for the method that wins."""
    name, _ = named_class(
        METHOD, reduce(merge, (each for each in layers if "method" in each))["method"]
    )
    name, merged, arguments = short_name(name), Config(), Config()
    for layer in layers:
        preset = _presets(layer).get(name, {})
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
        if "." not in name and name not in METHOD.builtin:
            raise unknown("method in for_method", name, METHOD.builtin)
    return {short_name(name): preset for name, preset in presets.items()}
