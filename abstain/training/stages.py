"""Training a run stage by stage. Each stage is one `Trainer.fit` with its own checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch import Tensor

from abstain.config.live import has_part, reset_callbacks
from abstain.config.trainer import AVERAGING
from abstain.data.loader import derived_seed
from abstain.losses.surrogate import Stage, Surrogate
from abstain.metrics.row_prices import RowPrices
from abstain.networks.network import Network, frozen_weights
from abstain.runs import layout
from abstain.runs.writer import RunWriter
from abstain.runtime.errors import RunError
from abstain.runtime.messages import info
from abstain.tracking.run import WandbRun
from abstain.training.callbacks.averaging import Averaging, first_averaged
from abstain.training.callbacks.checkpoints import (
    AtomicCheckpointIO,
    Checkpointing,
    StageCheckpoint,
    TrainingState,
)
from abstain.training.callbacks.guards import Collapse, Divergence, warn_if_refusing
from abstain.training.callbacks.progress import Progress
from abstain.training.callbacks.selection import Selection, TestCurves
from abstain.training.ensemble_module import EnsembleModule
from abstain.training.long_steps import GroupedData, allows_long_steps, with_long_steps
from abstain.training.rounded_edges import round_edges
from abstain.training.run_module import Recipe, RunModule
from abstain.training.setup import Setup
from abstain.training.stack.data import gather_data
from abstain.training.stack.history import History
from abstain.training.stack.module import StackModule
from abstain.training.stack.sharing import find_leaders
from abstain.training.trainer import make_trainer, misconfigured, synchronise_batch_norm


def train(
    setups: Sequence[Setup],
    folder: Path | None,
    writers: dict[int, RunWriter],
    tracker: WandbRun,
    quicker: str | None = None,
    history: History | None = None,
    names: Sequence[str] = ("",),
) -> tuple[TrainingState, list[list[int]]]:
    """Train all stages, and leave each model with the weights of its selected epoch.

    Several setups train together as a stack, and so do the networks of one ensemble.

    Args:
        folder: where the checkpoints go. With None, no checkpoints are kept.
        writers: the writer of each run's epoch metrics, by the run's position in `setups`. Under
            DDP, only rank 0 has writers.
        quicker: the name of a faster config, to suggest when training on a CPU.
        history: receives the epoch metrics of all runs, for those that have no writer.
        names: the name of each run of a stack, for warnings.

    Returns:
        The final training state, and for each run the epoch selected in each stage.
    """
    first = setups[0]
    if first.is_logistic_regression:
        _round_edges(setups)
        return TrainingState(), [[]]
    progress = Progress(sum(first.lengths()), first.trainer["enable_progress_bar"], quicker)
    training = _Training(setups, folder, writers, tracker, progress, history, names)
    with closing(progress):
        by_stage = zip(*map(Setup.stages, training.members), strict=True)
        kept = [training.stage(number, stages) for number, stages in enumerate(by_stage, start=1)]
    _round_edges(setups)
    # An ensemble reports the latest of its members' selected epochs.
    by_run = torch.stack(kept, dim=1).view(len(setups), -1, len(kept)).amax(1)
    return training.state, by_run.tolist()


def _round_edges(setups: Sequence[Setup]) -> None:
    for setup in setups:
        if setup.rounded_edges:
            round_edges(setup.model, setup.rounded_edges)


class _Training:
    """Runs the stages, and holds the state that they share."""

    def __init__(
        self,
        setups: Sequence[Setup],
        folder: Path | None,
        writers: dict[int, RunWriter],
        tracker: WandbRun,
        progress: Progress,
        history: History | None,
        names: Sequence[str],
    ) -> None:
        self.first = setups[0]
        self.folder = folder
        self.writers = writers
        self.tracker = tracker
        self.progress = progress
        self.state = TrainingState()
        self.members = [member for setup in setups for member in setup.members()]
        self.history = history
        self.names = names
        self.reports = bool(writers or history)  # under DDP, only rank 0 does

    def stage(self, number: int, stages: Sequence[Stage]) -> Tensor:
        """Train or resume a stage, unless it has ended, and return each member's kept epoch."""
        path = self.folder / layout.CHECKPOINT.format(stage=number) if self.folder else None
        settings = self.first.trainer
        earlier_epochs = self.state.epochs
        selection = Selection(has_part(settings, "callbacks"))
        share = settings.get(AVERAGING)
        if share:
            selection.latest_from = first_averaged(share, self.first.lengths()[number - 1])
        saved = StageCheckpoint.read(path) if path and path.is_file() else None
        if saved:
            self.state = saved.state
            selection.load_state_dict(saved.callbacks[selection.state_key])
            if self.history:
                self.history.epochs = saved.history

        trainer = self._trainer(number, selection, path)
        long_steps = self.first.data.small and allows_long_steps(settings, trainer)
        with ExitStack() as frozen:
            for member, stage in zip(self.members, stages, strict=True):
                network = cast(Network, member.model.network)
                method = member.model.surrogate
                if settings.get("sync_batchnorm") and isinstance(trainer.strategy, DDPStrategy):
                    synchronise_batch_norm(network)
                frozen.enter_context(network.training_only(stage.trains))
                # DDP fails on a weight that gets no gradient, as the method's do in a warm-up.
                unused = set(method.parameters()) - set(stage.loss.parameters())
                frozen.enter_context(frozen_weights(unused))
            losses = [stage.loss for stage in stages]
            leaders = saved.leaders if saved else self._leaders(losses)
            module = self._module(number, losses, leaders, long_steps)
            if not (saved and saved.stage_ended):
                if saved and self.reports:
                    info(f"Resuming after epoch {self.state.epochs}.")
                trained = [self.members[n] for n in sorted(set(leaders))] or self.members
                data = gather_data([member.data for member in trained], stacked=bool(module.shape))
                data.train_on(number, stages[0].rows)
                loaded = GroupedData(data) if long_steps else data
                _fit(trainer, module, loaded, path if saved else None)
                self._after_fit(trainer, module, selection, path)

        module.restore(selection.best["weights"])
        self.progress.before += self.first.lengths()[number - 1]
        return cast(Tensor, earlier_epochs + selection.best["epoch"].reshape(-1))

    def _after_fit(
        self, trainer: Trainer, module: RunModule, selection: Selection, path: Path | None
    ) -> None:
        """Handle the effects of the user's callbacks: an early stop, or averaged weights."""
        if trainer.should_stop:
            warn_if_refusing(module, trainer.current_epoch)
        elif any(
            isinstance(callback, StochasticWeightAveraging)
            for callback in cast(Any, trainer).callbacks
        ):
            selection.keep_current(module, trainer.current_epoch)  # it averages only at the end
            if path:
                trainer.save_checkpoint(path, weights_only=False)

    def _trainer(self, number: int, selection: Selection, checkpoint: Path | None) -> Trainer:
        settings = self.first.trainer
        callbacks: list[Callback] = [Divergence(self.state), selection]
        if AVERAGING in settings:
            callbacks.append(Averaging(int(selection.latest_from)))
        if self.first.plan.may_collapse[number - 1]:
            callbacks.append(Collapse(self.names))
        if self.reports:
            callbacks.append(self.progress)
        if "test_curves" in settings:
            callbacks.append(TestCurves(self.first.data))
        callbacks.append(
            Checkpointing(checkpoint, number, self.state, self.writers, self.tracker, self.history)
        )
        fixed = {"max_epochs": self.first.lengths()[number - 1], "default_root_dir": self.folder}
        reset_callbacks(settings)
        return make_trainer(settings, callbacks, [AtomicCheckpointIO()], **fixed)

    def _leaders(self, losses: list[Surrogate]) -> list[int]:
        return find_leaders(self.members, losses) if len(self.names) > 1 else []

    def _module(
        self, number: int, losses: list[Surrogate], leaders: list[int], long_steps: bool
    ) -> RunModule:
        """Build the stage's LightningModule, for one network, an ensemble or a stack."""
        first = self.first
        models = [member.model for member in self.members]
        mend = first.plan.mend if first.plan.may_collapse[number - 1] else None
        compiled = "compile" in first.trainer
        corpus = first.data.corpus
        row_prices = RowPrices(first.prices, corpus.amounts, corpus.expert)
        needs_row_prices = first.prices.costs.needs_probabilities or corpus.expert is not None
        dtype = torch.float64 if first.trainer["precision"] == "64-true" else torch.float32
        recipe = Recipe(
            first.risk,
            first.optimizers,
            mend=mend,
            compiled=compiled,
            per_sample=first.plan.per_sample,
            by_row=row_prices if needs_row_prices else None,
            dtype=dtype,
            costs=first.prices.costs,
            seed=derived_seed(first.seed, "method", number),
        )
        module_class: type[RunModule] = RunModule
        arguments: tuple[Any, ...] = (models[0], losses[0], recipe)
        if first.variants:
            module_class = EnsembleModule
            arguments = (models, losses, recipe, first.variants)
        elif len(models) > 1:
            optimizers = [member.optimizers.optimizer for member in self.members]
            module_class = StackModule
            arguments = (models, losses, recipe, leaders, optimizers)
        if long_steps:
            module_class = with_long_steps(module_class)
        return module_class(*arguments)


def _fit(
    trainer: Trainer, module: RunModule, data: LightningDataModule, checkpoint: Path | None
) -> None:
    # Lightning converts the module only after loading the checkpoint, which would round it.
    if trainer.precision == "64-true":
        module.double()
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise misconfigured(error) from None
    except torch.OutOfMemoryError:
        raise RunError(
            "the GPU ran out of memory. Halve --data.batch_size and double "
            "--trainer.accumulate_grad_batches, or share the batch with --trainer.devices."
        ) from None
