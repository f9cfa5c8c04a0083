"""One `Trainer.fit` a stage, each resumed from its own checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import cast

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch import Tensor
from torch._dynamo.exc import ShortenTraceback

from abstain.data.stacked import gather_data
from abstain.errors import RunError
from abstain.losses.surrogate import Stage
from abstain.messages import say
from abstain.models.network import Network
from abstain.runs import layout
from abstain.runs.writer import RunWriter
from abstain.training.callbacks.curves import Curves
from abstain.training.callbacks.guards import Collapse, Divergence
from abstain.training.callbacks.progress import Progress
from abstain.training.callbacks.saving import BesideTarget, Saved, Saving, Tally
from abstain.training.callbacks.selection import Selection
from abstain.training.members import Members, gather_members
from abstain.training.mirror import Mirror
from abstain.training.module import Classifier
from abstain.training.optimisers import make_optimiser
from abstain.training.risks import make_risk
from abstain.training.setup import Setup
from abstain.training.trainers import make_trainer, misconfigured


def train(
    setups: Sequence[Setup], folder: Path, writers: dict[int, RunWriter], mirror: Mirror
) -> tuple[Tally, list[list[int]]]:
    """Leave the selected weights in the models, and give the epochs that each run kept.

    Several setups train as a stack, and so does one ensemble. The checkpoints go to `folder`, and
    the epochs of a run to its writer, if it has one. DDP ranks other than 0 have none.
    """
    training = _Training(setups, folder, writers, mirror)
    with closing(training.progress):
        stages = zip(*map(Setup.stages, training.members), strict=True)
        kept = [training.stage(number, each) for number, each in enumerate(stages, start=1)]
    # Of an ensemble's epochs, the latest stands for all.
    by_run = torch.stack(kept, dim=1).view(len(setups), -1, len(kept)).amax(1)
    return training.tally, by_run.tolist()


class _Training:
    def __init__(
        self, setups: Sequence[Setup], folder: Path, writers: dict[int, RunWriter], mirror: Mirror
    ) -> None:
        self.first, self.folder, self.writers, self.mirror = setups[0], folder, writers, mirror
        self.members = [member for setup in setups for member in setup.members()]
        self.data = gather_data([each.data for each in self.members])
        self.names = [f"cost {each.config['cost']}, seed {each.config['seed']}" for each in setups]
        self.config, self.tally = self.first.config, Tally()
        shown = self.config["trainer"]["enable_progress_bar"]
        self.progress = Progress(sum(self.first.lengths()), shown, self.config["quicker"])

    def stage(self, number: int, stages: Sequence[Stage]) -> Tensor:
        """Train or resume it, unless it has ended, and give the epoch that each member kept."""
        selection, earlier, path = Selection(), self.tally.epochs, self._checkpoint(number)
        if saved := Saved.read(path) if path.is_file() else None:
            self.tally = saved.tally
            selection.load_state_dict(saved.callbacks[selection.state_key])

        models = [each.model for each in self.members]
        with ExitStack() as frozen:
            for model in models:
                frozen.enter_context(cast(Network, model.network).training_only(stages[0].trains))
            members = gather_members(models, [each.loss for each in stages], self.first.variants)
            if not (saved and saved.stage_ended):
                if saved and self.writers:
                    say(f"Resuming after epoch {self.tally.epochs}.")
                trainer = self._trainer(number, selection)
                self.data.train_on(number, stages[0].rows)
                _fit(trainer, self._module(number, members), self.data, path if saved else None)

        members.restore(selection.best["weights"])
        self.progress.before += self.first.lengths()[number - 1]
        return cast(Tensor, earlier + selection.best["epoch"].reshape(-1))

    def _checkpoint(self, number: int) -> Path:
        return self.folder / layout.CHECKPOINT.format(stage=number)

    def _trainer(self, number: int, selection: Selection) -> Trainer:
        callbacks: list[Callback] = [Divergence(self.tally), selection]
        callbacks += [Collapse(self.names)] if self.first.plan.may_collapse[number - 1] else []
        callbacks += [self.progress] if self.writers else []
        callbacks += [Curves(self.first.data)] if "test_curves" in self.config["trainer"] else []
        path = self._checkpoint(number)
        callbacks += [Saving(path, number, self.tally, self.writers, self.mirror)]
        fixed = {"max_epochs": self.first.lengths()[number - 1], "default_root_dir": self.folder}
        return make_trainer(self.config["trainer"], callbacks, [BesideTarget()], **fixed)

    def _module(self, number: int, members: Members) -> Classifier:
        mend = self.first.plan.mend if self.first.plan.may_collapse[number - 1] else None
        optimiser, risk = partial(make_optimiser, self.config), make_risk(self.config)
        return Classifier(members, optimiser, mend, risk, "compile" in self.config["trainer"])


def _fit(
    trainer: Trainer, module: Classifier, data: LightningDataModule, checkpoint: Path | None
) -> None:
    if trainer.precision == "64-true":  # Lightning would load the checkpoint first, and round it
        module.double()
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise misconfigured(error) from None
    except ShortenTraceback as error:
        raise RunError(
            f"torch.compile failed: {str(error).splitlines()[0].rstrip('.')}. It needs a C++ "
            "compiler, and Triton for a GPU. Install those, or leave out --trainer.compile."
        ) from None
    except torch.OutOfMemoryError:
        raise RunError(
            "the GPU ran out of memory. Halve --data.batch_size and double "
            "--trainer.accumulate_grad_batches, or share the batch with --trainer.devices."
        ) from None
