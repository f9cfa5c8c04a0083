"""Saving epochs: their W&B entries, their rows of metrics.csv, and then the checkpoint."""

import time
from dataclasses import asdict, dataclass, field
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
from abstain.training.samples import Figures

_KEY = "abstain"


@dataclass
class Tally:
    """How far training has come, over all its stages and restarts."""

    epochs: int = 0
    seconds: float = 0.0
    diverged: dict[int, int] = field(default_factory=dict)  # member → epoch of its stage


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
    """As a `Checkpoint`, it runs after all other callbacks.

    Epochs that are quick beside a save are saved several at a time, so that saving takes at most
    a twentieth of the time. A kill then loses a moment's work, which resuming repeats exactly.
    """

    TRAINING_PER_SAVING = 20.0

    def __init__(
        self, path: Path, stage: int, tally: Tally, writers: dict[int, RunWriter], mirror: Mirror
    ) -> None:
        self.path, self.stage, self.tally = path, stage, tally
        self.writers, self.mirror = writers, mirror
        self._rows: dict[int, list[Figures]] = {member: [] for member in writers}
        self._due = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for writer in self.writers.values():
            writer.keep_epochs(self.tally.epochs)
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
        position: Figures = {"epoch": self.tally.epochs, "stage": self.stage, "lr": self._rate}
        for member, rows in self._rows.items():
            if member not in self.tally.diverged:
                rows.append(position | module.figures[member])
        self.mirror.add_epoch(position | module.figures[0], module.judged)
        # The ranks of DDP must save together, and their clocks differ.
        if now >= self._due or _ends_stage(trainer) or trainer.world_size > 1:
            self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_KEY] = {"tally": asdict(self.tally), "stage_ended": _ends_stage(trainer)}

    def _save(self, trainer: Trainer) -> None:
        self.mirror.flush()
        started = time.monotonic()
        for member, rows in self._rows.items():
            self.writers[member].add_epochs(rows)
            rows.clear()
        trainer.save_checkpoint(self.path, weights_only=False)
        now = time.monotonic()
        self._due = now + self.TRAINING_PER_SAVING * (now - started)


def _ends_stage(trainer: Trainer) -> bool:
    done = trainer.current_epoch + 1
    stopped_early = trainer.should_stop and done >= (trainer.min_epochs or 0)
    return done == trainer.max_epochs or bool(stopped_early)
