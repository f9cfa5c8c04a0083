"""From a config's `optimizer` and `lr_scheduler` to what Lightning steps."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from abstain.errors import InputError, require
from abstain.specs.arguments import build, takes
from abstain.specs.slots import LR_SCHEDULER, OPTIMIZER
from abstain.training.config import Config


def make_optimiser(config: Config, weights: Iterable[nn.Parameter], steps: int) -> dict[str, Any]:
    """A schedule that takes `total_steps` moves after every batch; any other, after every epoch."""
    weights = list(weights)
    fused = {"fused": True} if _can_fuse(config, weights) else {}
    optimiser = build(OPTIMIZER, config["optimizer"], params=weights, **fused)
    if not config["lr_scheduler"]:
        return {"optimizer": optimiser}
    scheduler = build(LR_SCHEDULER, config["lr_scheduler"], optimizer=optimiser, total_steps=steps)
    timing = {
        "interval": "step" if takes(type(scheduler), "total_steps") else "epoch",
        "monitor": "val_abstention_loss",
    }
    return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, **timing}}


def _can_fuse(config: Config, weights: list[nn.Parameter]) -> bool:
    """Unless the user has chosen. In mixed precision, Lightning cannot clip a fused step."""
    spec = config["optimizer"]
    return (
        spec["class_path"] in ("Adam", "AdamW")
        and not {"fused", "foreach", "differentiable"} & set(spec["init_args"])
        and not config["trainer"].get("gradient_clip_val")
        and all(
            each.is_floating_point() and each.device.type in ("cpu", "cuda") for each in weights
        )
    )


def check_optimiser(config: Config) -> None:
    """Meet torch's own checks, such as that of a negative rate, before a run starts."""
    try:
        made = make_optimiser(config, [nn.Parameter(torch.zeros(2, 2))], steps=100)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"optimizer or lr_scheduler: {error}.") from None
    period = getattr(made.get("lr_scheduler", {}).get("scheduler"), "step_size", 1)
    require(period > 0, "lr_scheduler.step_size", "at least 1", period)  # torch would divide by it
