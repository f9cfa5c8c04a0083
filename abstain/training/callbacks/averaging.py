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
    """Return the first of so many epochs, from 0, whose weights are averaged."""
    return epochs - max(1, round(share * epochs))


class Averaging(Callback):
    """From the epoch `start` on, validates the mean of the weights that the epochs ended with.

    Batch norm is fitted anew for that mean, on the epoch's last batches. Training goes on from its
    own weights, which return once `Selection` has had its turn. Unlike Lightning's callbacks, it
    leaves the schedule alone and serves a stack.
    """

    def __init__(self, start: int) -> None:
        self.start, self.count, self.mean = start, 0, dict[str, Tensor]()
        self._own, self._inputs = dict[str, Tensor](), deque[Any](maxlen=_NORM_BATCHES)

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
        own = {name: x.to("cpu", copy=True) for name, x in module.network.state_dict().items()}
        self._own = trainer.strategy.broadcast(own)  # rank 0's batch norm counts, as under DDP
        for name, weight in module.network.named_parameters():
            if self.count > 1:
                weight.copy_(self.mean[name].to(weight).lerp(weight, 1 / self.count))
            self.mean[name] = weight.clone()
        self._fit_norms(trainer, module)
        self._inputs.clear()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        if self._own:
            module.network.load_state_dict(self._own)
        self._own = {}

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.count, self.mean = state_dict["count"], state_dict["mean"]

    def _fit_norms(self, trainer: Trainer, module: RunModule) -> None:
        norms = [x for x in module.network.modules() if isinstance(x, _NORMS) and x.training]
        momenta = [each.momentum for each in norms]
        for number, inputs in enumerate(self._inputs if norms else (), start=1):
            for norm in norms:
                norm.momentum = 1 / number  # which gives the plain mean over the batches
            module.run_network(inputs)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            for moment in (x for x in (norm.running_mean, norm.running_var) if x is not None):
                moment.copy_(trainer.strategy.reduce(moment.clone(), reduce_op="mean"))
