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
    """Supervises a worker, and leaves Slurm's signals to submitit, whose handlers requeue."""

    sweep: Path
    names: list[str]
    cpus: int

    def __call__(self) -> None:
        folder = SweepFolder(self.sweep)
        entered = folder.read().trials
        job = Job(folder, [entered[name] for name in self.names])
        with folder.hold(job.trials, blocking=True):
            # A later command may have regrouped the trials, and then it runs them.
            if job.pending() and job.is_whole(entered.values()):
                job.begin()
                status = self._work(job)
                if status not in (-signal.SIGTERM, 128 + signal.SIGTERM):  # pre-empted or cancelled
                    job.settle(status)
        from abstain.sweeps.results import write_results  # slow, and requeueing must not wait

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
