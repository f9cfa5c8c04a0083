"""Stochastic weight averaging over a stage's last epochs (Izmailov et al. 2018)."""

from collections import deque
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from abstain.training.run_module import RunModule

_NORM_BATCHES = 32
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def first_averaged(share: float, epochs: int) -> int:
    """Return the first epoch, counted from 0, in the last `share` of `epochs`."""
    return epochs - max(1, round(share * epochs))


class Averaging(Callback):
    """From the epoch `start` on, validates the running mean of the end-of-epoch weights.

    The batch norm statistics are recomputed for the mean weights, on the epoch's last batches. The
    unaveraged weights are put back after `Selection` has run, and training continues from them.
    Unlike Lightning's callbacks, this one leaves the schedule alone and works for a stack.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.count = 0
        self.mean: dict[str, Tensor] = {}
        self._unaveraged: dict[str, Tensor] = {}
        self._inputs: deque[Any] = deque(maxlen=_NORM_BATCHES)

    @torch.no_grad()
    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(module, RunModule)
        if trainer.current_epoch < self.start:
            self.count = 0  # an extended run may have averaged before
            return
        self._inputs.append(batch.inputs)
        if batch_idx + 1 < trainer.num_training_batches:
            return
        self.count += 1
        state = {name: x.to("cpu", copy=True) for name, x in module.network.state_dict().items()}
        # All ranks take the batch norm statistics of rank 0, as DDP does.
        self._unaveraged = trainer.strategy.broadcast(state)
        for name, weight in module.network.named_parameters():
            if self.count > 1:
                weight.copy_(self.mean[name].to(weight).lerp(weight, 1 / self.count))
            self.mean[name] = weight.clone()
        self._fit_norms(trainer, module)
        self._inputs.clear()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        if self._unaveraged:
            module.network.load_state_dict(self._unaveraged)
        self._unaveraged = {}

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.count = state_dict["count"]
        self.mean = state_dict["mean"]

    def _fit_norms(self, trainer: Trainer, module: RunModule) -> None:
        """Recompute the batch norm statistics on the stored batches, and average over ranks."""
        norms = [x for x in module.network.modules() if isinstance(x, _NORMS) and x.training]
        momenta = [norm.momentum for norm in norms]
        for number, inputs in enumerate(self._inputs if norms else (), start=1):
            for norm in norms:
                norm.momentum = 1 / number  # which gives the plain mean over the batches
            module.run_network(inputs)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            for moment in (x for x in (norm.running_mean, norm.running_var) if x is not None):
                moment.copy_(trainer.strategy.reduce(moment.clone(), reduce_op="mean"))
