"""Extending a finished run to more epochs, from copies of its checkpoints."""

from pathlib import Path

import torch

from abstain.config import Config
from abstain.config.arguments import takes
from abstain.config.imports import find_class
from abstain.config.slots import LR_SCHEDULER
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.training.callbacks.checkpoints import StageCheckpoint, reopen, save_checkpoint
from abstain.training.run_module import SCHEDULE_AT


def checkpoints_in(folder: Path, run: Run) -> list[Path]:
    """Return the checkpoint of each of the run's stages, or none unless `folder` has them all."""
    stages = range(1, len(run.result()["selected_epochs"]) + 1)
    paths = [folder / layout.CHECKPOINT.format(stage=stage) for stage in stages]
    return paths if all(path.is_file() for path in paths) else []


def require_checkpoints(folder: Path, run: Run) -> None:
    """Raise an error unless `folder` has a checkpoint for each of the run's stages."""
    if not checkpoints_in(folder, run):
        stacked = run.result()["hardware"].get("stack", 1) > 1
        raise InputError(
            f"{run.folder} has no checkpoint of its own to continue from. "
            + ("It trained in a stack, so extend its whole sweep, or " if stacked else "Instead, ")
            + "start from its weights with --init_from."
        )


def copy_checkpoints(config: Config, source: Path, target: Path) -> None:
    """Copy the checkpoints from `source` to `target`, and mark the last stage as unfinished."""
    run = Run(Path(config["extend"]))
    if checkpoints_in(target, run):
        return
    require_checkpoints(source, run)
    *earlier, last = checkpoints_in(source, run)
    for path in earlier:
        write_atomically(target / path.relative_to(source), path.read_bytes())
    StageCheckpoint.read(last)  # raises a clear error if the file is corrupt
    checkpoint = reopen(torch.load(last, map_location="cpu", weights_only=True))
    if _schedule_spans_run(config):
        checkpoint[SCHEDULE_AT] = checkpoint["lr_schedulers"].pop()["last_epoch"]
    save_checkpoint(target / last.relative_to(source), checkpoint)


def describe_extension(config: Config) -> str:
    """Return a note for the user on the extension and its effect on the learning rate."""
    before = config["extended_after"][-1]
    epochs = config["trainer"]["max_epochs"]
    name = config["lr_scheduler"] and config["lr_scheduler"]["class_path"]
    if _schedule_spans_run(config):
        schedule = (
            f"{name} had run its course. It is laid out anew over all {epochs}, so the rate jumps "
            "back up, and this is not the same as a longer run from the start."
        )
    else:
        rate = f"{name} goes on by its own arguments" if name else "The rate stays as it was"
        schedule = f"{rate}, as in a longer run from the start."
    staged = len(Run(Path(config["extend"])).result()["selected_epochs"]) > 1
    only_last = " Only the last stage is lengthened." if staged else ""
    return f"Extended from {before} to {epochs} epochs. {schedule}{only_last}"


def _schedule_spans_run(config: Config) -> bool:
    """Return whether the schedule takes `total_steps`, and so depends on the run's length."""
    spec = config["lr_scheduler"]
    return bool(spec) and takes(find_class(LR_SCHEDULER, spec["class_path"]), "total_steps")
