"""One `Trainer.fit` a stage, each resumed from its own checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch._dynamo.exc import ShortenTraceback

from abstain.data.stacked import gather_data
from abstain.errors import RunError
from abstain.messages import say
from abstain.runs import layout
from abstain.runs.writer import RunWriter
from abstain.training.callbacks.guards import Collapse, Divergence
from abstain.training.callbacks.progress import Progress
from abstain.training.callbacks.saving import BesideTarget, Saved, Saving, Tally
from abstain.training.callbacks.selection import Selection
from abstain.training.members import gather_members
from abstain.training.mirror import Mirror
from abstain.training.module import Classifier
from abstain.training.optimisers import make_optimiser
from abstain.training.plan import is_joint
from abstain.training.setup import Setup
from abstain.training.trainers import make_trainer, misconfigured


def train(
    setups: Sequence[Setup], folder: Path, writers: dict[int, RunWriter], mirror: Mirror
) -> tuple[Tally, list[list[int]]]:
    """Leave the selected weights in the models, and give the epochs that each member kept.

    Several setups train as a stack. The checkpoints go to `folder`, and the epochs of a member to
    its writer, if it has one. DDP ranks other than 0 have none.
    """
    first = setups[0]
    config, lengths, settings = first.config, first.lengths(), first.config["trainer"]
    models, data = [each.model for each in setups], gather_data([each.data for each in setups])
    progress = Progress(sum(lengths), settings["enable_progress_bar"], config["quicker"])
    names = [f"cost {each.config['cost']}, seed {each.config['seed']}" for each in setups]
    tally, selected = Tally(), []

    with closing(progress):
        for number, stages in enumerate(zip(*map(Setup.stages, setups), strict=True), start=1):
            stage, epochs = stages[0], lengths[number - 1]
            path = folder / layout.CHECKPOINT.format(stage=number)
            selection, earlier = Selection(), tally.epochs
            if saved := Saved.read(path) if path.is_file() else None:
                tally = saved.tally
                selection.load_state_dict(saved.callbacks[selection.state_key])

            with ExitStack() as frozen:
                for model in models:
                    frozen.enter_context(model.network.training_only(stage.trains))
                members = gather_members(models, [each.loss for each in stages])
                if not (saved and saved.stage_ended):
                    if saved and writers:
                        say(f"Resuming after epoch {tally.epochs}.")
                    joint = is_joint(stage.trains)
                    callbacks: list[Callback] = [Divergence(tally), selection]
                    callbacks += [Collapse(names)] if joint else []
                    callbacks += [progress] if writers else []
                    callbacks += [Saving(path, number, tally, writers, mirror)]
                    fixed = {"max_epochs": epochs, "default_root_dir": folder}
                    trainer = make_trainer(settings, callbacks, [BesideTarget()], **fixed)
                    mend = first.plan.mend if joint else None
                    optimiser, compiled = partial(make_optimiser, config), "compile" in settings
                    module = Classifier(members, optimiser, mend, compiled=compiled)
                    data.train_on(number, stage.rows)
                    _fit(trainer, module, data, path if saved else None)

            members.restore(selection.best["weights"])
            selected.append(earlier + selection.best["epoch"].reshape(-1))
            progress.before += epochs

    return tally, torch.stack(selected, dim=1).tolist()


def _fit(
    trainer: Trainer, module: Classifier, data: LightningDataModule, checkpoint: Path | None
) -> None:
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
