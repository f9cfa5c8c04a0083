"""What runs inside a Slurm job."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.runs.sweep_folder import SweepFolder
from abstain.sweeps.jobs import Job


@dataclass(frozen=True)
class Task:
    """Runs one job in a worker subprocess, and holds its trials' locks meanwhile.

    Slurm's signals are left to submitit, whose handlers requeue the task.

    Args:
        sweep: the sweep folder.
        names: the names of the job's trials.
        cpus: the number of CPUs that the job has.
    """

    sweep: Path
    names: list[str]
    cpus: int

    def __call__(self) -> None:
        folder = SweepFolder(self.sweep)
        all_trials = folder.read().trials
        job = Job(folder, [all_trials[name] for name in self.names])
        with folder.hold(job.trials, blocking=True):
            # If a later command has stacked the trials differently, that command runs them.
            if job.pending() and job.is_whole(all_trials.values()):
                job.begin()
                status = self._work(job)
                if status not in (-signal.SIGTERM, 128 + signal.SIGTERM):  # pre-empted or cancelled
                    job.settle(status)
        # This import is slow. At the top of the file, it would delay requeueing.
        from abstain.sweeps.results import write_results

        write_results(folder)

    def checkpoint(self) -> Any:
        """Tell submitit to requeue this task as it is, since the run folder holds all state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _work(self, job: Job) -> int:
        command = [
            sys.executable,
            "-P",
            "-m",
            "abstain.sweeps.worker",
            str(self.sweep),
            *self.names,
        ]
        threads = str(max(1, self.cpus // job.devices))
        with job.folder.log(job.trials[0]).open("ab") as log:
            return subprocess.call(
                command,
                stdout=log,
                stderr=log,
                env={**os.environ, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads},
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )
