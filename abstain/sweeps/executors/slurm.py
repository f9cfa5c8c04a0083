"""The executor for Slurm. It submits job arrays, which keep running after the command ends."""

import getpass
import io
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from abstain.config.arguments import Signature
from abstain.config.layers import flag_layer
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import InputError, RunError, require
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info, pluralize
from abstain.sweeps.jobs import Job
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.slurm_task import Task

_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize allows no more
_MAX_TIMEOUTS = 20  # how many times a job may reach its time limit and be requeued
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# sbatch's environment variables override a job's own options. These ones are passed on, unless the
# user has set the corresponding Slurm setting.
_SBATCH_VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_CLUSTERS": "clusters",
    "SBATCH_WCKEY": "wckey",
    "SBATCH_MEM_PER_NODE": "memory_gb",
}
_POLL_SECONDS = 2  # between checks of the sweep folder
_QUEUE_SECONDS = 10  # between calls of squeue
_LATE_SECONDS = 90  # NFS may hide a new file for a minute


@dataclass(frozen=True)
class Settings:
    """The `slurm` settings of a sweep."""

    partition: str | None = None
    account: str | None = None
    gpus: int = 0
    cpus: int = 4
    memory_gb: int | None = None
    minutes: int = 240
    parallel: int = 256
    options: dict[str, Any] = field(default_factory=dict)
    wait: bool = True

    def __post_init__(self) -> None:
        minimums = {"gpus": 0, "cpus": 1, "memory_gb": 1, "minutes": 5, "parallel": 1}
        for key, bound in minimums.items():
            value = getattr(self, key)
            require(value is None or value >= bound, f"slurm.{key}", f"at least {bound}", value)
        for text in map(str, (self.partition, self.account, *self.options.values())):
            require(text.isprintable(), "a Slurm setting", "one line of text", repr(text))
        for key in self.options:
            is_option_name = key.replace("-", "_").isidentifier()
            require(
                is_option_name, "a key of slurm.options", "an sbatch option with no --", repr(key)
            )

    def sbatch_options(self) -> dict[str, Any]:
        """Return the extra sbatch options. A true one becomes a switch; a false one is dropped."""
        options = {"requeue": True, **self.options}
        return {
            key: str(value).lower() == "true" or value
            for key, value in options.items()
            if str(value).lower() != "false"
        }


class Cluster:
    """Submits jobs to Slurm through submitit.

    It first checks that Slurm is available, because submitit would otherwise run the jobs locally.
    """

    def __init__(
        self, folder: SweepFolder, given: Mapping[str, Any], grid: Sequence[Trial]
    ) -> None:
        self.folder = folder
        self._missing_since: dict[str, float] = {}  # when each job id was first not in the queue
        self.settings = Settings(**Signature(Settings, "slurm").check(flag_layer(given)))
        if not find_spec("submitit"):
            raise InputError("--executor slurm needs submitit. Install it: pip install submitit")
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise InputError(
                "there is no Slurm here: sbatch, srun or squeue is not on the PATH. "
                "Run this on a login node, or leave out --executor slurm."
            )
        if "%" in str(folder.path.resolve()):
            raise InputError("Slurm reads a % in a path as a pattern. Give another --sweep_dir.")
        devices = max(trial.config["trainer"]["devices"] for trial in grid)
        gpus = self.settings.gpus
        require(not 0 < gpus < devices, "slurm.gpus", f"trainer.devices, {devices}, or more", gpus)

    def run(self, jobs: Sequence[Job], progress: SweepProgress) -> None:
        """Submit the jobs that are not queued yet, and wait for all of them if `wait` is set."""
        if not jobs:
            return
        with self.folder.locked("slurm"):
            queued = _queue()
            if queued is None:
                raise RunError("Slurm does not answer `squeue`. Try again once it does.")
            new = [job for job in jobs if self._id(job) not in queued]
            for start in range(0, len(new), _ARRAY_SIZE):
                self._submit(new[start : start + _ARRAY_SIZE])
        arrays = sorted({self._id(job).partition("_")[0] for job in jobs})
        info(
            f"Sent {pluralize(len(new), 'job')} to Slurm, each with "
            f"{pluralize(self.settings.gpus, 'GPU')}; already in its queue: "
            f"{len(jobs) - len(new)}. They keep running if this command ends. To cancel them: "
            f"scancel {shlex.join(arrays)}"
        )
        if self.settings.wait:
            self._watch(list(jobs), progress)

    def _submit(self, jobs: Sequence[Job]) -> None:
        import submitit
        from submitit.core.utils import FailedJobError

        settings = self.settings
        executor = submitit.SlurmExecutor(self.folder.path / "slurm", max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(
            job_name="abstain",
            partition=settings.partition,
            account=settings.account,
            gpus_per_node=settings.gpus or None,
            cpus_per_task=settings.cpus,
            ntasks_per_node=1,
            mem=settings.memory_gb and f"{settings.memory_gb}G",
            time=settings.minutes,
            array_parallelism=settings.parallel,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters=settings.sbatch_options(),
        )
        path = self.folder.path.resolve()
        tasks = [Task(path, [trial.name for trial in job.trials], settings.cpus) for job in jobs]
        user_settings = vars(settings) | settings.options
        unset = (
            variable for variable, key in _SBATCH_VARIABLES.items() if not user_settings.get(key)
        )
        kept = {key: os.environ[key] for key in (*_CLUSTER_VARIABLES, *unset) if key in os.environ}
        try:
            # This command may itself be in a job, whose settings must not reach the new ones.
            with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
                os.environ.update(kept)
                submitted = executor.submit_array(tasks)
        except FailedJobError as error:
            cause = " ".join(str(error).replace("sbatch: error:", "").split()).rstrip(".")
            raise InputError(f"Slurm refused the jobs: {cause}. Check the --slurm flags.") from None
        for job, slurm_job in zip(jobs, submitted, strict=True):
            write_atomically(self.folder.note(job.trials[0], "job"), slurm_job.job_id)

    def _watch(self, jobs: list[Job], progress: SweepProgress) -> None:
        last_query = time.monotonic()
        while jobs:
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - last_query > _QUEUE_SECONDS:
                last_query = time.monotonic()
                self._fail_vanished(jobs, _queue())
            for job in [job for job in jobs if not job.pending()]:
                jobs.remove(job)
                progress.ended(job, job.warnings())
            progress.show(jobs)

    def _fail_vanished(self, jobs: list[Job], queued: set[str] | None) -> None:
        """Fail the pending trials of jobs that left the queue at least `_LATE_SECONDS` ago."""
        if queued is None:
            return
        for job in jobs:
            job_id = self._id(job)
            if job_id in queued:
                self._missing_since.pop(job_id, None)  # so that it gets the full wait when it ends
                continue
            now = time.monotonic()
            missing_since = self._missing_since.setdefault(job_id, now)
            if now - missing_since >= _LATE_SECONDS:
                logs = self.folder.path / "slurm"
                for trial in job.pending():
                    self.folder.fail(trial, f"Slurm job {job_id} ended with no result. See {logs}.")

    def _id(self, job: Job) -> str:
        """Return the Slurm id under which a job was last submitted, or "" if it never was."""
        path = self.folder.note(job.trials[0], "job")
        return path.read_text() if path.is_file() else ""


def _queue() -> set[str] | None:
    """Return the ids of the user's waiting and running jobs, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "-u", getpass.getuser()]
    try:
        completed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    except subprocess.SubprocessError:
        return None
    return set(completed.stdout.split())
