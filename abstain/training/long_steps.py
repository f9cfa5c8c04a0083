"""Many batches in one Lightning step, under manual optimisation.

What Lightning does around a step takes longer than the step of a small network.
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

_BATCHES = 128  # in a step, after which a signal is heard and progress shown
# Other settings need Lightning around each batch, or see each: clipping, callbacks, loggers.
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
    plain = trainer.world_size == 1 and trainer.precision in ("32-true", "64-true")
    return plain and set(settings) <= _TRAINER_KEYS


class GroupedData(LightningDataModule):
    """The same data, with its training batches in groups."""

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
    """A loader's batches in groups. Each is an iterator, which Lightning hands on untouched."""

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.loader, self.batches = loader, len(cast(Sized, loader))

    def __len__(self) -> int:
        return math.ceil(self.batches / _BATCHES)

    def __iter__(self) -> Iterator[Iterator[Batch]]:
        batches = iter(self.loader)
        for _ in range(len(self)):
            yield iter(list(islice(batches, _BATCHES)))


class _LongSteps(RunModule):
    """Takes the base class's training step for each batch of a group."""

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
        made = super().configure_optimizers()
        self._each_batch = made.get("lr_scheduler", {}).get("interval") == "step"
        return made

    def prepare_batch(self, batch: Batch, batch_idx: int | None = None) -> Batch:
        # For training, `training_step` has done that, as only it knows the step's number.
        return super().prepare_batch(batch) if batch_idx is None else batch

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        optimizer = cast(Optimizer, self.optimizers(use_pl_optimizer=False))
        scheduler, device, dtype = self.lr_schedulers(), self.device, self.dtype
        epoch, batches = self.current_epoch, self.batches_per_epoch
        first = epoch * batches + batch_idx * _BATCHES
        for step, (inputs, target, index, size, *_, extras) in enumerate(batch, first):
            inputs = inputs.to(device, dtype if inputs.is_floating_point() else None)
            when = step / self._steps, epoch
            ready = Batch(inputs, target, index, size, self.recipe.risk, *when, extras)
            optimizer.step(partial(self._backward, optimizer, ready, step))  # type: ignore[arg-type]
            if scheduler and (self._each_batch or (step + 1) % batches == 0):
                self.lr_scheduler_step(scheduler, None)

    def _backward(self, optimizer: Optimizer, batch: Batch, step: int) -> Tensor:
        loss = super().training_step(batch, step)
        optimizer.zero_grad()
        loss.backward()
        return loss


def with_long_steps(module: type[RunModule]) -> type[RunModule]:
    """Return a subclass that trains on `GroupedData`."""
    return _LongSteps if module is RunModule else type(module.__name__, (_LongSteps, module), {})
