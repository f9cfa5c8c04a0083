"""Long steps: training on many batches in one Lightning step, under manual optimisation.

For a small network, Lightning's overhead for each step takes longer than the step itself.
"""

import math
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import islice
from typing import Any, cast

from lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from abstain.config import Config
from abstain.losses.batch import Batch
from abstain.training.run_module import RunModule

_BATCHES = 128  # per Lightning step; signals and the progress bar are handled between steps
# The trainer settings that allow long steps. Others, such as clipping, callbacks and loggers, need
# Lightning's hooks to run for every batch.
_TRAINER_KEYS = {
    "accelerator",
    "benchmark",
    "deterministic",
    "devices",
    "enable_progress_bar",
    "limit_val_batches",
    "max_epochs",
    "precision",
    "test_curves",
}


def allows_long_steps(settings: Config, trainer: Trainer) -> bool:
    """Return whether this Trainer can train without running Lightning's hooks for every batch."""
    supported = trainer.world_size == 1 and trainer.precision in ("32-true", "64-true")
    return supported and set(settings) <= _TRAINER_KEYS


class GroupedData(LightningDataModule):
    """Wraps a DataModule so that its training loader yields groups of batches."""

    def __init__(self, data: LightningDataModule) -> None:
        super().__init__()
        self.data = data

    def setup(self, stage: str) -> None:
        self.data.trainer = self.trainer
        self.data.prepare_data()
        self.data.setup(stage)

    def train_dataloader(self) -> "BatchGroups":
        return BatchGroups(self.data.train_dataloader())

    def val_dataloader(self) -> Any:
        return self.data.val_dataloader()


class BatchGroups:
    """Yields a loader's batches in groups.

    Each group is an iterator, because Lightning passes an iterator on to the module untouched.
    """

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.loader = loader
        self.batches = len(cast(Sized, loader))

    def __len__(self) -> int:
        return math.ceil(self.batches / _BATCHES)

    def __iter__(self) -> Iterator[Iterator[Batch]]:
        batches = iter(self.loader)
        for _ in range(len(self)):
            yield iter(list(islice(batches, _BATCHES)))


class _LongSteps(RunModule):
    """Runs the base class's training step, and an optimizer step, for each batch of a group."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.automatic_optimization = False

    @property
    def batches_per_epoch(self) -> int:
        return cast(BatchGroups, self.trainer.train_dataloader).batches

    def total_steps(self) -> int:
        groups = super().total_steps()  # which makes Lightning fetch the loader
        return groups // int(self.trainer.num_training_batches) * self.batches_per_epoch

    def configure_optimizers(self) -> Any:
        optimization = super().configure_optimizers()
        self._schedule_per_batch = optimization.get("lr_scheduler", {}).get("interval") == "step"
        return optimization

    def prepare_batch(self, batch: Batch, batch_idx: int | None = None) -> Batch:
        # `training_step` prepares the training batches, as only it knows each one's step number.
        return super().prepare_batch(batch) if batch_idx is None else batch

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        optimizer = cast(Optimizer, self.optimizers(use_pl_optimizer=False))
        scheduler = self.lr_schedulers()
        device = self.device
        dtype = self.dtype
        epoch = self.current_epoch
        batches = self.batches_per_epoch
        first_step = epoch * batches + batch_idx * _BATCHES
        for step, (inputs, target, index, size, *_, extras) in enumerate(batch, first_step):
            inputs = inputs.to(device, dtype if inputs.is_floating_point() else None)
            progress = step / self._steps
            ready = Batch(inputs, target, index, size, self.recipe.risk, progress, epoch, extras)
            optimizer.step(partial(self._backward, optimizer, ready, step))  # type: ignore[arg-type]
            if scheduler and (self._schedule_per_batch or (step + 1) % batches == 0):
                self.lr_scheduler_step(scheduler, None)

    def _backward(self, optimizer: Optimizer, batch: Batch, step: int) -> Tensor:
        loss = super().training_step(batch, step)
        optimizer.zero_grad()
        loss.backward()
        return loss


def with_long_steps(module: type[RunModule]) -> type[RunModule]:
    """Return a subclass that trains on `GroupedData`."""
    if module is RunModule:
        return _LongSteps
    return type(module.__name__, (_LongSteps, module), {})
