"""Building the optimizer and the learning-rate schedule from their config specs."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from abstain.config import Spec
from abstain.config.arguments import build, takes
from abstain.config.imports import find_class
from abstain.config.layers import BACKBONE_LR
from abstain.config.slots import LR_SCHEDULER, OPTIMIZER
from abstain.runtime.errors import InputError, require


@dataclass(frozen=True)
class Optimizers:
    """Builds the result of `configure_optimizers`.

    Args:
        clipped: whether gradients get clipped.
        backbone: the weights that learn at the optimizer's `backbone_lr`, if it has one.
    """

    optimizer: Spec
    lr_scheduler: Spec | None
    clipped: bool
    backbone: frozenset[nn.Parameter] = field(default=frozenset(), repr=False)

    def __call__(self, groups: list[Any], steps: int) -> dict[str, Any]:
        """Build the optimizer and its schedule.

        A schedule that takes `total_steps` steps after each batch, and any other after each epoch.
        """
        weights = groups[0]["params"] if isinstance(groups[0], dict) else groups
        fused = {"fused": True} if self._can_fuse(weights) else {}
        has_two_rates = not self.backbone.isdisjoint(weights)
        if has_two_rates:
            groups = self._heads_and_backbone(weights)
        optimizer = build(OPTIMIZER, self.optimizer, params=groups, **fused)
        if not self.lr_scheduler:
            return {"optimizer": optimizer}
        schedule = self._with_two_peaks(self.lr_scheduler) if has_two_rates else self.lr_scheduler
        scheduler = build(LR_SCHEDULER, schedule, optimizer=optimizer, total_steps=steps)
        timing = {
            "interval": "step" if takes(type(scheduler), "total_steps") else "epoch",
            "monitor": "val_abstention_loss",
        }
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **timing}}

    def check(self) -> None:
        """Build both on dummy weights, so that a bad setting is refused before a run starts."""
        weights = [nn.Parameter(torch.zeros(2, 2)) for _ in range(2)]
        backbone = frozenset(weights[1:] if BACKBONE_LR in self.optimizer else ())
        if backbone and self.optimizer["class_path"] == "MuonAdamW":
            raise InputError(
                "MuonAdamW takes no optimizer.backbone_lr. Set the rate of its convolutions with "
                "--optimizer.filter_lr, and give --optimizer.backbone_lr null."
            )
        try:
            optimization = replace(self, backbone=backbone)(weights, steps=100)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"optimizer or lr_scheduler: {error}.") from None
        period = getattr(optimization.get("lr_scheduler", {}).get("scheduler"), "step_size", 1)
        require(period > 0, "lr_scheduler.step_size", "at least 1", period)  # torch divides by it

    def _heads_and_backbone(self, weights: list[nn.Parameter]) -> list[dict[str, Any]]:
        """Return two parameter groups. The heads come first, since a run logs the first rate."""
        heads = [weight for weight in weights if weight not in self.backbone]
        backbone = [weight for weight in weights if weight in self.backbone]
        return [{"params": heads}, {"params": backbone, "lr": self.optimizer[BACKBONE_LR]}]

    def _with_two_peaks(self, schedule: Spec) -> Spec:
        """Make `backbone_lr` the backbone's peak, under a schedule that sets the rates itself."""
        if not sets_rates(schedule["class_path"]):
            return schedule
        arguments = dict(schedule["init_args"])
        peak = arguments.get("max_lr")
        is_rate = isinstance(peak, int | float) and peak > 0
        require(is_rate, "lr_scheduler.max_lr", "one rate above 0, beside a backbone_lr", peak)
        backbone_peak = self.optimizer[BACKBONE_LR]
        arguments["max_lr"] = [peak, backbone_peak]
        lowest = arguments.get("base_lr")
        if isinstance(lowest, int | float):
            arguments["base_lr"] = [lowest, lowest * backbone_peak / peak]
        return schedule | {"init_args": arguments}

    def _can_fuse(self, weights: list[nn.Parameter]) -> bool:
        """Return whether to use fused Adam.

        It is not used if the user has chosen an implementation, or clips gradients. Lightning
        cannot clip for a fused optimizer in half precision.
        """
        return (
            self.optimizer["class_path"] in ("Adam", "AdamW")
            and not {"fused", "foreach", "differentiable"} & set(self.optimizer["init_args"])
            and not self.clipped
            and all(w.is_floating_point() and w.device.type in ("cpu", "cuda") for w in weights)
        )


def sets_rates(schedule: str) -> bool:
    """Return whether the schedule of this name replaces the optimizer's rates with its own."""
    target = find_class(LR_SCHEDULER, schedule)
    return inspect.isclass(target) and issubclass(target, OneCycleLR | CyclicLR)
