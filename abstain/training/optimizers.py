"""Building the optimizer and the learning-rate schedule from their config specs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from abstain.config import Spec
from abstain.config.arguments import build, takes
from abstain.config.slots import LR_SCHEDULER, OPTIMIZER
from abstain.runtime.errors import InputError, require


@dataclass(frozen=True)
class Optimizers:
    """Builds the result of `configure_optimizers`. `clipped` says if gradients get clipped."""

    optimizer: Spec
    lr_scheduler: Spec | None
    clipped: bool

    def __call__(self, groups: list[Any], steps: int) -> dict[str, Any]:
        """Build the optimizer and its schedule.

        A schedule that takes `total_steps` steps after each batch, and any other after each epoch.
        """
        weights = groups[0]["params"] if isinstance(groups[0], dict) else groups
        fused = {"fused": True} if self._can_fuse(weights) else {}
        optimizer = build(OPTIMIZER, self.optimizer, params=groups, **fused)
        if not self.lr_scheduler:
            return {"optimizer": optimizer}
        scheduler = build(LR_SCHEDULER, self.lr_scheduler, optimizer=optimizer, total_steps=steps)
        timing = {
            "interval": "step" if takes(type(scheduler), "total_steps") else "epoch",
            "monitor": "val_abstention_loss",
        }
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **timing}}

    def check(self) -> None:
        """Build both on a dummy weight, so that a bad setting is refused before a run starts."""
        try:
            optimization = self([nn.Parameter(torch.zeros(2, 2))], steps=100)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"optimizer or lr_scheduler: {error}.") from None
        period = getattr(optimization.get("lr_scheduler", {}).get("scheduler"), "step_size", 1)
        require(period > 0, "lr_scheduler.step_size", "at least 1", period)  # torch divides by it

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
