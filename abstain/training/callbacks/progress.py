"""Telling the user, on stderr, how far the run is and how long it will take."""

import time
from statistics import fmean
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from abstain.decisions.costs import LOSS
from abstain.runtime.messages import format_duration, info, shows_bars
from abstain.training.run_module import RunModule

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
_LOG_SECONDS = 10


class Progress(Callback):
    """Shows one progress bar over the epochs of all stages. In a log, it prints occasional lines.

    Args:
        total: the number of epochs in all stages.
        shown: whether to show progress.
        quicker: the name of a faster config. On a CPU, it is suggested with a time estimate.
    """

    def __init__(self, total: int, shown: bool, quicker: str | None) -> None:
        self.total = total
        self.shown = shown
        self.quicker = quicker
        self.before = 0  # the epochs of the earlier stages
        self._bar: tqdm[Any] | None = None
        self._step_ends: list[float] = []
        self._first_epoch = 0.0
        self._start_time = 0.0
        self._last_log_time = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._bar is None:
            self._first_epoch = self.before + trainer.current_epoch
            self._start_time = time.monotonic()
            self._bar = tqdm(
                total=self.total,
                initial=self._first_epoch,
                bar_format=_FORMAT,
                smoothing=0,
                leave=False,
                dynamic_ncols=True,
                disable=not (self.shown and shows_bars()),
            )

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert self._bar is not None
        epochs = self.before + trainer.current_epoch
        done = epochs + (batch_idx + 1) / trainer.num_training_batches
        if not self._bar.disable:
            self._bar.set_description_str(f"epoch {epochs + 1}/{self.total}", refresh=False)
            self._bar.update(min(done, self.total - 1e-6) - self._bar.n)
        if self.quicker and module.device.type == "cpu":
            self._estimate((self.total - done) * trainer.num_training_batches)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert self._bar is not None
        assert isinstance(module, RunModule)
        loss = fmean(member["val_abstention_loss"] or 0 for member in module.metrics)
        refused = fmean(member["val_rejection_ratio"] or 0 for member in module.metrics)
        costs = module.recipe.costs
        name = LOSS if costs.is_plain else "cost"
        metrics = f"val {name} {costs.with_unit(loss)}, refused {refused:.1%}"
        self._bar.set_postfix_str(metrics, refresh=False)
        done = self.before + trainer.current_epoch + 1
        now = time.monotonic()
        due = now - self._last_log_time > _LOG_SECONDS or done == self.total
        if self.shown and self._bar.disable and due:
            self._last_log_time = now
            left = (now - self._start_time) / (done - self._first_epoch) * (self.total - done)
            info(f"epoch {done}/{self.total}: {metrics}, {tqdm.format_interval(left)} left")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _estimate(self, steps_left: float) -> None:
        """Print a time estimate based on the third step, as the first two include warm-up."""
        self._step_ends.append(time.monotonic())
        if len(self._step_ends) == 3:
            seconds = (self._step_ends[2] - self._step_ends[1]) * steps_left
            info(
                f"On this CPU, training will take about {format_duration(seconds)}. For a smaller "
                f"network and budget, use --config {self.quicker}."
            )
            self.quicker = None
