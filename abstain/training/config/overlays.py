"""Flags that change a shipped recipe in several places at once."""

from functools import reduce
from pathlib import Path

from abstain.errors import InputError, switched_on
from abstain.specs.slots import OWN_DATA
from abstain.training.config import Config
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
