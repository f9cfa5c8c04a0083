"""MCS under the paper's protocol, as a Lightning user would write it without abstain.

It does less than abstain, to its own advantage: it writes no log, checkpoint or output.
"""

import time
from copy import deepcopy
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn


class PlainMCS(LightningModule):
    """Keeps its best weights in memory, and the `seconds` from its first step to its last."""

    def __init__(
        self,
        backbone: nn.Module,
        features: int,
        classes: int,
        cost: float,
        rate: float = 0.01,
        decay: float = 1e-4,
    ) -> None:
        super().__init__()
        self.network, self.cost = nn.Sequential(backbone, nn.Linear(features, classes + 1)), cost
        self.rate, self.decay = rate, decay
        self.lowest, self.best = float("inf"), deepcopy(self.state_dict())

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(inputs)
        return outputs[:, :-1], outputs[:, -1]

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        (scores, rejector), target = self(batch[0]), batch[1][:, None]
        margin = scores.gather(1, target)[:, 0] - scores.scatter(1, target, -torch.inf).amax(1)
        answering = (1 - margin).relu() * (1 + rejector).relu()
        return (answering + self.cost * (1 - 2 * rejector).relu()).mean()

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        scores, rejector = self(batch[0])
        wrong = (scores.argmax(1) != batch[1]).float()
        self.log("loss", torch.where(rejector > 0, wrong, self.cost).mean())

    def on_train_start(self) -> None:
        self.started = time.monotonic()

    def on_train_epoch_end(self) -> None:
        if (loss := float(self.trainer.callback_metrics["loss"])) <= self.lowest:
            self.lowest, self.best = loss, deepcopy(self.state_dict())
        self.seconds = time.monotonic() - self.started

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=self.rate, weight_decay=self.decay)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.9)]


def quiet_trainer(epochs: int, logger: Any = False) -> Trainer:
    return Trainer(
        max_epochs=epochs,
        devices=1,
        logger=logger,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
