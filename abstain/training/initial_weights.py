"""Keeping apart the runs that differ only in the weights of the caller's live objects.

A config does not describe those weights, so a run records their checksum beside it.
"""

from pathlib import Path

from abstain.config import Config
from abstain.config.identity import differences
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank
from abstain.training.trainer import make_trainer


def folder_for_weights(config: Config, folder: Path, weights: str, is_named: bool) -> Path:
    """Return the folder of the run that starts from `weights`.

    That is a folder beside `folder`, if `folder` holds a run from other weights. A caller who names
    the folder asks for its run, and gets that with a warning, since a script without a seed has no
    other way to resume. On several devices an unnamed folder is refused instead: each process may
    have drawn its own weights, so they could not agree on a new folder.

    Args:
        weights: the checksum of the live objects' weights.
        is_named: whether the caller has named `folder`.
    """
    is_distributed = make_trainer(config["trainer"]).world_size > 1
    if is_distributed and not is_main_rank():  # only rank 0's weights are trained
        return folder
    beside = Path(f"{folder}-w{weights}")
    if not (is_named or is_distributed) and Run(beside).started:
        return beside
    run = Run(folder)
    if not run.started or differences(run.config(), config):
        return folder
    recorded = run.record().initial_weights
    if recorded == weights:
        return folder
    if is_named or recorded is None:
        _warn_of_unused_weights(folder, is_known=recorded is not None)
        return folder
    if is_distributed:
        raise InputError(
            f"{folder} has the same settings but other initial weights. To train from the weights "
            "that you passed, give a new run_dir. To resume or open that run instead, pass "
            f"run_dir={str(folder)!r}."
        )
    latest = _latest_attempt(folder)
    info(
        f"{latest} has the same settings but other initial weights, so this run gets a new folder. "
        f"To resume or open that run instead, pass run_dir={str(latest)!r}. A script finds its own "
        "run if it calls torch.manual_seed before it builds the network."
    )
    return beside


def _warn_of_unused_weights(folder: Path, is_known: bool) -> None:
    origin = "started from other" if is_known else "did not record its"
    warn(
        f"the run in {folder} {origin} initial weights. It is resumed or opened as it is, and the "
        "weights that you passed are not used. To train from those, give a new run_dir."
    )


def _latest_attempt(folder: Path) -> Path:
    """Return the run that started last, among `folder` and those beside it with other weights."""
    beside = (path for path in folder.parent.iterdir() if path.name.startswith(f"{folder.name}-w"))
    started = [path for path in (folder, *beside) if Run(path).started]
    return max(started, key=lambda path: (path / layout.RUN).stat().st_mtime)
