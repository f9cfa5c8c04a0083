"""The worker process, which trains one job. The process that starts it holds the trials' locks.

On Slurm it is started as `python -m abstain.sweeps.worker SWEEP TRIAL...`.
"""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from functools import partial
from pathlib import Path
from shutil import rmtree

import torch

from abstain.config.imports import import_named, search_in
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runs.writer import dump_config
from abstain.runtime.errors import AbstainWarning, DivergedError, InputError, RunError, StoppedError
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info
from abstain.runtime.process import exit_status, prepare_process
from abstain.sweeps.jobs import Job
from abstain.sweeps.search.losers import Sieve
from abstain.training.fit import Contest, fit, fit_stack
from abstain.training.origin import checksums_of
from abstain.training.trainer import make_trainer


def work_locally(job: Job, environment: dict[str, str]) -> None:
    """Run a job in a new process group, which is killed if the sweep's process ends."""
    if sys.platform != "win32":
        os.setsid()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    # Lightning sets this variable. With no GPU driver, it makes torch look for one at every step.
    if job.trials[0].stack:
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    with job.folder.log(job.trials[0]).open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    sys.exit(exit_status(partial(_work, job)))


def kill_group(leader: int) -> None:
    """Kill a process and all that it started: DDP ranks, loader workers and W&B's service."""
    if sys.platform == "win32":
        os.kill(leader, signal.SIGTERM)
    else:
        os.killpg(leader, signal.SIGKILL)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    kill_group(os.getpid())


def _work(job: Job) -> None:
    prepare_process()
    first = (job.pending() or job.trials)[0]
    search_in(first.config["import_path"])
    import_named(first.config)
    if checksums_of(first.config) != first.code:
        raise InputError("your source files have changed since the sweep began. Run it again.")
    train_job(job)


def train_job(job: Job) -> None:
    """Train a job: a stack, a trial on several devices, or a trial on one device."""
    folder = job.folder
    first = job.trials[0]
    sieve = Sieve(folder, job.trials)
    with warnings.catch_warnings():
        _ignore_collapse(list(filter(sieve.is_candidate, job.trials)), alone=not first.stack)
        if first.stack:
            _fit_stack(job, folder.stack(first.stack), sieve)
        elif job.devices > 1:
            _fit_by_command(folder, first)
        else:
            _fit_alone(first, sieve)
    sieve.discard_beaten()
    if first.stack and sieve.in_search:  # a search cannot be extended
        rmtree(folder.stack(first.stack), ignore_errors=True)


def _ignore_collapse(candidates: list[Trial], alone: bool) -> None:
    """Drop the warning that a candidate refuses everything. A search is meant to try poor ones."""
    if candidates:
        names = "|".join(re.escape(trial.name) for trial in candidates)
        subject = "the model" if alone else f"the model of ({names})"
        warnings.filterwarnings("ignore", f"{subject} refuses everything", AbstainWarning)


def _fit_alone(trial: Trial, sieve: Sieve) -> None:
    try:
        fit(trial.config, sieve.folder.run(trial))
    except DivergedError as error:
        if not sieve.is_candidate(trial):
            raise
        sieve.diverged(trial, error)


def _fit_stack(job: Job, checkpoints: Path, sieve: Sieve) -> None:
    folder = job.folder
    trials = job.trials
    configs = [trial.config for trial in trials]
    runs = [folder.run(trial) for trial in trials]
    # In float16, an overflow in one member would skip the optimizer step of all members. The check
    # is made here because the precision `auto` depends on the machine.
    if make_trainer(configs[0]["trainer"]).precision == "16-mixed":
        _fit_one_by_one(job, checkpoints, sieve, "A stack cannot train in float16")
        return
    candidates = {number for number, trial in enumerate(trials) if sieve.is_candidate(trial)}
    contest = Contest(candidates, sieve.metric, sieve.sift) if candidates else None
    try:
        for member, error in fit_stack(configs, runs, checkpoints, contest):
            sieve.diverged(trials[member], error)
    except DivergedError as error:  # of all members
        if not sieve.in_search:
            raise
        for trial in job.pending():
            sieve.diverged(trial, error)
    except (StoppedError, OSError):
        raise
    except Exception:  # the error may come from just one member
        traceback.print_exc()
        _fit_one_by_one(job, checkpoints, sieve, "The stack has failed")


def _fit_one_by_one(job: Job, checkpoints: Path, sieve: Sieve, reason: str) -> None:
    info(f"{reason}, so its trials now train one by one.")
    rmtree(checkpoints, ignore_errors=True)
    for trial in job.pending():
        _fit_or_fail(trial, sieve)


def _fit_or_fail(trial: Trial, sieve: Sieve) -> None:
    folder = sieve.folder
    try:
        _fit_alone(trial, sieve)
    except (InputError, RunError) as error:
        folder.fail(trial, str(error))
    except StoppedError:
        raise
    except Exception as error:
        traceback.print_exc()
        folder.fail(trial, f"{type(error).__name__}: {error}")


def _fit_by_command(folder: SweepFolder, trial: Trial) -> None:
    """Run a trial through `abstain fit`, because Lightning starts DDP ranks by rerunning it."""
    config = folder.note(trial, "yaml")
    write_atomically(config, dump_config(trial.config))
    flags = [f"--config={config}", f"--run_dir={folder.run(trial)}"]
    with subprocess.Popen([sys.executable, "-m", "abstain", "fit", *flags]) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    sys.exit(process.returncode % 256)


if __name__ == "__main__":
    sweep = SweepFolder(Path(sys.argv[1]))
    all_trials = sweep.read().trials
    sys.exit(exit_status(partial(_work, Job(sweep, [all_trials[name] for name in sys.argv[2:]]))))
