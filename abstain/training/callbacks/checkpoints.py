"""Saving each epoch: its W&B entry, its row of metrics.csv, and then the checkpoint."""

import io
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from abstain.metrics.samples import Metrics
from abstain.runs.writer import RunWriter
from abstain.runtime.errors import DivergedError, InputError
from abstain.runtime.files import write_atomically
from abstain.tracking.run import WandbRun
from abstain.training.run_module import LEADERS, RunModule
from abstain.training.stack.history import History

_KEY = "abstain"
_HISTORY = "abstain_history"


@dataclass
class TrainingState:
    """The progress of training, summed over all stages and restarts."""

    epochs: int = 0
    steps: int = 0
    seconds: float = 0.0
    diverged: dict[int, int] = field(default_factory=dict)  # member → epoch of its stage
    findings: dict[int, str] = field(default_factory=dict)  # member → what diverged, and when

    def error_of(self, member: int) -> DivergedError:
        return DivergedError(self.diverged[member], self.findings.get(member))


@dataclass(frozen=True)
class StageCheckpoint:
    """The parts of a stage's checkpoint that are needed before Lightning loads it."""

    state: TrainingState
    stage_ended: bool
    callbacks: dict[str, Any]
    leaders: list[int]
    history: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> "StageCheckpoint":
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            saved = checkpoint[_KEY]
            state = TrainingState(**saved["tally"])
            leaders = checkpoint.get(LEADERS, [])
            history = checkpoint.get(_HISTORY, [])
            return cls(state, saved["stage_ended"], checkpoint["callbacks"], leaders, history)
        except Exception:  # a damaged archive can raise nearly anything
            raise InputError(
                f"{path} is corrupt. To repeat that stage, delete it and any later checkpoints."
            ) from None


def save_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing to a file, torch would report a full disk as its own bug
    torch.save(checkpoint, buffer)
    write_atomically(path, buffer.getvalue())


def reopen(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the checkpoint with its stage marked as unfinished, so that training resumes it."""
    return checkpoint | {_KEY: checkpoint[_KEY] | {"stage_ended": False}}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint to a temporary file beside the target, and then renames it.

    Lightning moves the file from $TMPDIR instead, which need not be atomic.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        save_checkpoint(Path(path), checkpoint)


class Checkpointing(Checkpoint):
    """Saves each epoch's metrics and checkpoint. As a `Checkpoint`, it runs after other callbacks.

    Short epochs are saved several at a time, so that saving takes at most a fiftieth of the time.
    A killed run then loses only the epochs since the last save, and repeats them exactly on resume.
    A run that fails or is stopped still writes the metrics of all the epochs that it completed.

    Args:
        history: where to keep the epochs of a search's candidates, which have no writer.
    """

    TRAINING_PER_SAVING = 50.0

    def __init__(
        self,
        path: Path | None,
        stage: int,
        state: TrainingState,
        writers: dict[int, RunWriter],
        tracker: WandbRun,
        history: History | None = None,
    ) -> None:
        self.path = path
        self.stage = stage
        self.state = state
        self.writers = writers
        self.tracker = tracker
        self.history = history
        self._rows: dict[int, list[Metrics]] = {member: [] for member in writers}
        self._next_save_time = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for member, writer in self.writers.items():
            writer.keep_epochs(self.state.epochs, expect_all=member not in self.state.diverged)
        self._epoch_start_time = time.monotonic()

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            assert isinstance(module, RunModule)
            self._rates = module.rates()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        now = time.monotonic()
        self.state.epochs += 1
        self.state.seconds += now - self._epoch_start_time
        self._epoch_start_time = now
        position: Metrics = {"epoch": self.state.epochs, "stage": self.stage, "lr": self._rates[0]}
        for member, rows in self._rows.items():
            if member not in self.state.diverged:
                rows.append(position | {"lr": self._rates[member]} | module.metrics[member])
        if self.history:
            self.history.add(position, self._rates, module.metrics)
        first_step = max(self.state.steps, self.state.epochs - 1)  # release 0.1.0 counted epochs
        self.state.steps = first_step + len(module.steps)
        self.tracker.add_steps(first_step, module.steps)
        self.tracker.add_epoch(position | module.metrics[0], module.samples, self.state.steps)
        # The ranks of DDP must save together, and their clocks differ.
        if now >= self._next_save_time or _ends_stage(trainer) or trainer.world_size > 1:
            self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_KEY] = {"tally": asdict(self.state), "stage_ended": _ends_stage(trainer)}
        if self.history:
            checkpoint[_HISTORY] = self.history.epochs

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        # A resumed run cuts metrics.csv back to its checkpoint, but W&B cannot take an epoch back.
        if isinstance(exception, DivergedError):
            self.tracker.flush()
        with suppress(OSError):  # which must not hide the cause of the failure
            self._write_rows()

    def _write_rows(self) -> None:
        for member, rows in self._rows.items():
            self._rows[member] = []
            self.writers[member].add_epochs(rows)

    def _save(self, trainer: Trainer) -> None:
        self.tracker.flush()
        started = time.monotonic()
        self._write_rows()
        if self.path:
            trainer.save_checkpoint(self.path, weights_only=False)
        if self.history:
            self.history.note_progress()
        now = time.monotonic()
        self._next_save_time = now + self.TRAINING_PER_SAVING * (now - started)


def _ends_stage(trainer: Trainer) -> bool:
    done = trainer.current_epoch + 1
    stopped_early = trainer.should_stop and done >= (trainer.min_epochs or 0)
    return done >= (trainer.max_epochs or 0) or bool(stopped_early)
