"""Replacing the outer bin edges of a trained model, which are its columns' exact extremes."""

from dataclasses import replace
from typing import Any

from abstain.config.arguments import takes
from abstain.config.imports import find_class
from abstain.config.slots import BACKBONE
from abstain.networks.tables import TableNet
from abstain.scoring.module import ScoringModule


def round_edges(model: ScoringModule, rounded: list[list[float]]) -> None:
    """Give the model the `rounded` edges, without changing its outputs in the training range.

    A model keeps its exact edges if a backbone that reads them cannot make up for the change.
    """
    record = model.network_record
    specs = filter(None, (record.backbone, record.rejector_backbone))
    backbones: list[Any] = [find_class(BACKBONE, spec["class_path"]) for spec in specs]
    if any(takes(backbone, "edges") and backbone is not TableNet for backbone in backbones):
        return
    networks = [module for module in model.modules() if isinstance(module, TableNet)]
    if not all(len(network.layers) for network in networks):
        return
    for network in networks:
        network.widen_outer_bins(rounded)
    model.record = model.record.replace(data=replace(model.schema, edges=rounded))
