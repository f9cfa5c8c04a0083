"""Choosing the epoch to keep."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer

from abstain.training.module import Classifier


class Selection(Callback):
    """Remembers the model with the lowest validation L0-1-c, the later one in a tie."""

    def __init__(self) -> None:
        self.best: dict[str, Any] = {"loss": math.inf}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Classifier)
        loss = module.figures["val_abstention_loss"]
        if loss <= self.best["loss"] + 1e-12:  # equal losses from other counts may round apart
            weights = {k: v.to("cpu", copy=True) for k, v in module.model.state_dict().items()}
            self.best = {"loss": loss, "epoch": trainer.current_epoch + 1, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict
