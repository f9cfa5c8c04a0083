"""The executor for trials with live objects, which exist only in the calling process."""

from collections.abc import Sequence

from abstain.runtime.errors import RunError, StoppedError
from abstain.runtime.messages import silence
from abstain.runtime.process import isolated
from abstain.sweeps.jobs import Job
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.worker import train_job


def run_inline(jobs: Sequence[Job], progress: SweepProgress) -> None:
    """Run the jobs in turn. A `RunError` fails only its job; any other error stops the sweep."""
    for job in jobs:
        progress.show([job])
        with job.folder.hold(job.trials, blocking=True), isolated(), silence():
            try:
                if job.pending():
                    train_job(job)
            except StoppedError:
                raise
            except Exception as error:
                is_run_error = isinstance(error, RunError)
                for trial in job.pending():
                    job.folder.fail(trial, str(error) if is_run_error else repr(error))
                if not is_run_error:
                    raise
        progress.ended(job)
