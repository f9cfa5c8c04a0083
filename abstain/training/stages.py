"""One `Trainer.fit` a stage, each resumed from its own checkpoint."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from abstain.data.module import DataModule
from abstain.errors import RunError
from abstain.runs import layout
from abstain.runs.model import Model
from abstain.runs.writer import RunWriter
from abstain.training.callbacks.guards import Collapse, Divergence
from abstain.training.callbacks.progress import Progress, say
from abstain.training.callbacks.saving import BesideTarget, Saved, Saving, Tally
from abstain.training.callbacks.selection import Selection
from abstain.training.config import Config
from abstain.training.mirror import Mirror
from abstain.training.module import Classifier
from abstain.training.optimisers import make_optimiser
from abstain.training.plan import Plan, is_joint
from abstain.training.trainers import make_trainer, misconfigured


def train(
    model: Model,
    data: DataModule,
    plan: Plan,
    config: Config,
    folder: Path,
    writer: RunWriter | None,
    mirror: Mirror,
) -> dict[str, Any]:
    """Leave the selected weights in `model`, and say what it took. Only rank 0 has a writer."""
    stages, settings = plan.stages(model.surrogate), config["trainer"]
    lengths = [max(1, round(stage.epochs * settings["max_epochs"])) for stage in stages]
    progress = Progress(sum(lengths), settings["enable_progress_bar"], config["quicker"])
    tally, selected = Tally(), []

    with closing(progress):
        for number, (stage, epochs) in enumerate(zip(stages, lengths, strict=True), start=1):
            path = folder / layout.CHECKPOINT.format(stage=number)
            selection, earlier = Selection(), tally.epochs
            if saved := Saved.read(path) if path.is_file() else None:
                tally = saved.tally
                selection.load_state_dict(saved.callbacks[selection.state_key])

            if not (saved and saved.stage_ended):
                if saved and writer:
                    say(f"Resuming after epoch {tally.epochs}.")
                joint = is_joint(stage.trains)
                callbacks: list[Callback] = [Divergence(), selection]
                callbacks += [Collapse()] if joint else []
                callbacks += [progress] if writer else []
                callbacks += [Saving(path, number, tally, writer, mirror)]
                trainer = make_trainer(
                    settings,
                    callbacks,
                    [BesideTarget()],
                    max_epochs=epochs,
                    default_root_dir=folder,
                )
                mend = plan.mend if joint else None
                module = Classifier(model, stage.loss, partial(make_optimiser, config), mend)
                data.train_on(number, stage.rows)
                with model.network.training_only(stage.trains):
                    _fit(trainer, module, data, path if saved else None)

            model.load_state_dict(selection.best["weights"])
            selected.append(earlier + selection.best["epoch"])
            progress.before += epochs

    return {"epochs": tally.epochs, "selected_epochs": selected, "seconds": round(tally.seconds, 2)}


def _fit(trainer: Trainer, module: Classifier, data: DataModule, checkpoint: Path | None) -> None:
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise misconfigured(error) from None
    except torch.OutOfMemoryError:
        raise RunError(
            "the GPU ran out of memory. Halve --data.batch_size and double "
            "--trainer.accumulate_grad_batches, or share the batch with --trainer.devices."
        ) from None
