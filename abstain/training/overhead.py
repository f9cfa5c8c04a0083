"""What Lightning does around each step takes longer than the step of a small network."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.profilers import PassThroughProfiler
from torch.optim import Optimizer

from abstain.data.loader import Batch

_NOTHING = nullcontext()
_STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


def without_idle_hooks(callback: Callback) -> Callback:
    """Lightning skips a hook that cannot be called."""
    for hook in _STEP_HOOKS:
        if getattr(type(callback), hook) is getattr(Callback, hook):
            setattr(callback, hook, None)
    return callback


class NoProfiler(PassThroughProfiler):
    """Lightning's own starts a generator for every hook that it calls."""

    def profile(self, action_name: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return _NOTHING


class LeanModule(LightningModule):
    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # set twice a hook, and never a tensor or a module
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        if batch.inputs.device == batch.target.device == batch.row.device == device:
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None
