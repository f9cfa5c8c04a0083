"""Saving each epoch: its row of metrics.csv, its W&B entry, and then the checkpoint."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from abstain.errors import InputError
from abstain.runs.writer import RunWriter
from abstain.training.mirror import Mirror
from abstain.training.module import Classifier

_KEY = "abstain"


@dataclass
class Tally:
    """How far a run has come, over all its stages and restarts."""

    epochs: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Saved:
    """A stage's checkpoint."""

    tally: Tally
    stage_ended: bool
    callbacks: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            ours = checkpoint[_KEY]
            return cls(Tally(**ours["tally"]), ours["stage_ended"], checkpoint["callbacks"])
        except Exception:  # a damaged archive can raise nearly anything
            raise InputError(
                f"{path} is corrupt. To repeat that stage, delete it and any later checkpoints."
            ) from None


class BesideTarget(TorchCheckpointIO):
    """Lightning's own save goes through $TMPDIR, from where a move need not be atomic."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        RunWriter.save_checkpoint(Path(path), checkpoint)


class Saving(Checkpoint):
    """As a `Checkpoint`, it runs after all other callbacks. Only rank 0 has a `writer`."""

    def __init__(
        self, path: Path, stage: int, tally: Tally, writer: RunWriter | None, mirror: Mirror
    ) -> None:
        self.path, self.stage, self.tally = path, stage, tally
        self.writer, self.mirror = writer, mirror

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.writer:
            self.writer.keep_epochs(self.tally.epochs)
        self._since = time.monotonic()

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            self._rate = float(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Classifier)
        now = time.monotonic()
        self.tally.epochs += 1
        self.tally.seconds += now - self._since
        self._since = now
        if self.writer:
            row = {"epoch": self.tally.epochs, "stage": self.stage, "lr": self._rate}
            self.writer.add_epoch(row | module.figures)
            self.mirror.log_epoch(row, module.figures, module.judged)
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        done = trainer.current_epoch + 1
        stopped_early = trainer.should_stop and done >= (trainer.min_epochs or 0)
        ended = done == trainer.max_epochs or bool(stopped_early)
        checkpoint[_KEY] = {"tally": asdict(self.tally), "stage_ended": ended}
