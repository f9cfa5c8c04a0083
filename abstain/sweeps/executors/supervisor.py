"""The executor for sweeps started from Python, which runs the workers from a new process."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import RunError, StoppedError
from abstain.runtime.process import exit_status
from abstain.sweeps.executors.forkserver import process_class
from abstain.sweeps.jobs import Job


def run_by_supervisor(jobs: Sequence[Job], grid: Sequence[Trial], workers: int | None) -> None:
    """Run the jobs as `abstain sweep` does, from a new supervisor process.

    If the calling process started the workers itself, each would run its main script again.
    """
    plan = {
        "folder": str(jobs[0].folder.path),
        "jobs": [[trial.name for trial in job.trials] for job in jobs],
        "grid": [trial.name for trial in grid],
        "workers": workers,
    }
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as supervisor:
        assert supervisor.stdin
        supervisor.stdin.write(json.dumps(plan).encode() + b"\n")
        supervisor.stdin.flush()
        # Even if this wait is interrupted, the pipe closes, and that stops the supervisor.
        status = supervisor.wait()
    if status > 128:
        raise StoppedError(status - 128)
    if status:
        raise RunError(f"the sweep's supervisor ended with status {status}. Run it again.")


def _supervise() -> None:
    plan = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    process_class()  # before the slow imports, so that both processes load at once
    from abstain.sweeps.executors.local import run_locally
    from abstain.sweeps.executors.slots import Slots
    from abstain.sweeps.progress import SweepProgress

    folder = SweepFolder(Path(plan["folder"]))
    trials = folder.read().trials
    grid = [trials[name] for name in plan["grid"]]
    jobs = [Job(folder, [trials[name] for name in names]) for names in plan["jobs"]]
    with closing(SweepProgress(folder, grid)) as progress:
        run_locally(jobs, Slots.for_grid(grid, plan["workers"]), progress)


def _stop_with_caller() -> None:
    """Terminate this process once the caller closes its standard input."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(exit_status(_supervise))
