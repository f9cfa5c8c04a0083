"""The LightningModule: one network, one loss. It knows no stages and no folders."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from abstain.data.loader import Batch
from abstain.losses.margins import cross_entropy, margin
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Surrogate
from abstain.metrics.summary import rule_figures
from abstain.runs.model import Model
from abstain.training.config.sections import Mend


class Heard(NamedTuple):
    """What the network said: scores [N, K], and rejector, target and row [N]."""

    scores: Tensor
    rejector: Tensor
    target: Tensor
    row: Tensor

    @classmethod
    def join(cls, batches: list["Heard"]) -> "Heard":
        return cls(*map(torch.cat, zip(*batches, strict=True)))


class Judged(NamedTuple):
    """What an epoch's figures need of each sample, each [N]. `risk` is that of its batch."""

    risk: Tensor
    wrong: Tensor
    acceptance: Tensor
    margin: Tensor
    rejector: Tensor

    def figures(self, cost: float) -> dict[str, float | None]:
        return {
            "surrogate_loss": float(self.risk.mean()),
            **rule_figures(self.wrong, self.acceptance, cost),
            "error_without_abstention": int(self.wrong.sum()) / len(self.wrong),
        }


class Classifier(LightningModule):
    """Under DDP every rank sees the outputs of the whole batch, so all compute the same figures.

    After each epoch, `judged` holds its samples under "train" and "val", and `figures` their sums.
    """

    def __init__(
        self,
        model: Model,
        loss: Surrogate,
        make_optimiser: Callable[[list[nn.Parameter], int], Any] | None = None,
        mend: Mend | None = None,
        risk: Risk = mean_risk,
    ) -> None:
        super().__init__()
        self.model, self.loss, self.risk = model, loss, risk
        self.make_optimiser, self.mend = make_optimiser, mend
        self.judged: dict[str, Judged] = {}
        self.figures: dict[str, float | None] = {}
        self._trained: list[Judged] = []
        self._validated: list[Heard] = []

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        heard = self._hear(batch)
        with self._full_precision():
            risk = self._risk(heard)
            self._trained.append(self._judge(heard, risk))
            if self.mend:
                left = 1 - self.global_step / self._steps if self.mend.fade else 1
                learning = self.risk(partial(cross_entropy, heard.scores), heard.target)
                return risk + self.mend.cross_entropy * left * learning
            return risk

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._validated.append(self.predict_step(batch, batch_idx))

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Heard:
        with self._full_precision():  # so that the epoch is chosen on the figures that get reported
            return self._hear(batch)

    def on_validation_epoch_end(self) -> None:
        heard = Heard.join(self._validated)
        self.loss.tune(heard.scores, heard.rejector, heard.target, self.risk)
        self.judged = {
            "train": Judged(*map(torch.cat, zip(*self._trained, strict=True))),
            "val": self._judge(heard, self._risk(heard)),
        }
        self._trained, self._validated = [], []
        self.figures = {
            f"{split}_{name}": value
            for split, judged in self.judged.items()
            for name, value in judged.figures(self.model.description.cost).items()
        }
        self.log_dict({k: torch.nan if v is None else v for k, v in self.figures.items()})
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(cast(float, self.figures["val_abstention_loss"]))

    def configure_optimizers(self) -> Any:
        assert self.make_optimiser, "this Classifier was made only to predict"
        self._steps = int(self.trainer.estimated_stepping_batches)
        return self.make_optimiser([p for p in self.parameters() if p.requires_grad], self._steps)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning would step a plateau schedule after the checkpoint, and a resumed run would
        # miss that step. So that one is stepped above.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def _hear(self, batch: Batch) -> Heard:
        scores, rejector = self.model.network(batch.inputs)
        if self.trainer.world_size == 1:
            return Heard(scores, rejector, batch.target, batch.row)
        outputs = self._gather(torch.column_stack([scores, rejector]), batch.size)
        labels = self._gather(torch.column_stack([batch.target, batch.row]), batch.size)
        return Heard(outputs[:, :-1], outputs[:, -1], *labels.unbind(1))

    def _gather(self, share: Tensor, size: int) -> Tensor:
        shares = cast(Tensor, self.all_gather(share, sync_grads=share.requires_grad))
        return shares.flatten(0, 1)[:size]

    def _risk(self, heard: Heard) -> Tensor:
        return self.risk(partial(self.loss, heard.scores, heard.rejector), heard.target)

    @torch.no_grad()
    def _judge(self, heard: Heard, risk: Tensor) -> Judged:
        scores, rejector, target = heard.scores.detach(), heard.rejector.detach(), heard.target
        return Judged(
            risk.detach().expand(len(target)),
            scores.argmax(1) != target,
            self.loss.acceptance(scores, rejector),
            margin(scores, target),
            rejector,
        )

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)
