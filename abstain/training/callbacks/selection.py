"""Choosing the epoch to keep."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from abstain.training.module import Classifier


class Selection(Callback):
    """Remembers each member at its best epoch, the later one in a tie."""

    def __init__(self) -> None:
        self.best: dict[str, Any] = {}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Classifier)
        loss = module.criterion.clone()
        # Equal losses from other counts may round apart.
        better = loss <= self.best.get("loss", loss) + 1e-12
        if not better.any():
            return
        state = module.model.state_dict()
        weights = {name: each.to("cpu", copy=True) for name, each in state.items()}
        epoch = torch.full_like(loss, trainer.current_epoch + 1, dtype=torch.int64)
        if not better.all():
            loss[~better], epoch[~better] = self.best["loss"][~better], self.best["epoch"][~better]
            for name, each in weights.items():
                each[~better] = self.best["weights"][name][~better]
        self.best = {"loss": loss, "epoch": epoch, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict
