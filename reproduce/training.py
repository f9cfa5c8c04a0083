"""Running the experiments' sweeps, each in a process of its own."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from abstain.runtime.errors import InputError, RunError, StoppedError
from abstain.runtime.messages import format_duration, info, pluralize
from reproduce.experiments import Experiment


def train_available(experiments: Sequence[Experiment]) -> tuple[list[Experiment], list[str]]:
    """Those whose data can be had, and a line on each other one. Trials may have failed."""
    _announce(experiments)
    made, missing = [], []
    for experiment in experiments:
        try:
            experiment.fetch()
        except InputError as error:
            missing.append(f"Missing are {experiment.makes}: {error}")
            continue
        made.append(experiment)
        run_sweep(experiment.arguments())
    return made, missing


def run_sweep(arguments: Sequence[str]) -> bool:
    """Whether all its trials have finished."""
    command = [sys.executable, "-m", "abstain", "sweep", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sweep:
        try:
            status = sweep.wait()
        except KeyboardInterrupt:  # the sweep has had it too, and says how to resume
            status = sweep.wait()
    if status < 0:
        raise StoppedError(-status)
    if status > 1:
        sys.exit(status)
    return not status


def finish_sweep(name: str, folder: Path, *more: str) -> None:
    if not run_sweep([f"--config={name}", f"--sweep_dir={folder}", *more]):
        raise _failure([folder])


def require_finished(experiments: Sequence[Experiment]) -> None:
    if failed := [each.folder for each in experiments if each.unfinished()]:
        raise _failure(failed)


def _failure(folders: Sequence[Path]) -> RunError:
    results = " and ".join(str(folder / "results.csv") for folder in folders)
    return RunError(f"some trials failed; see {results}. Run this again to retry.")


def _announce(experiments: Sequence[Experiment]) -> None:
    seconds = [each.seconds_left() for each in experiments]
    info(
        f"This will take about {format_duration(sum(seconds))}. If you stop it, it resumes where "
        "it was."
    )
    for experiment, needs in zip(experiments, seconds, strict=True):
        left = pluralize(len(experiment.unfinished()), "trial")
        info(f"  {experiment.makes}, {experiment.budget}: {left} to run, {format_duration(needs)}")
