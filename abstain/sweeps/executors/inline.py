"""The executor for trials of live objects, which exist in the calling process alone."""

from collections.abc import Sequence

from abstain.runtime.errors import RunError, StoppedError
from abstain.runtime.messages import silence
from abstain.runtime.process import isolated
from abstain.sweeps.jobs import Job
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.worker import train_job


def run_inline(jobs: Sequence[Job], progress: SweepProgress) -> None:
    """Run the jobs in turn. A failed run spares the others, but any other error is raised."""
    for job in jobs:
        progress.show([job])
        with job.folder.hold(job.trials, blocking=True), isolated(), silence():
            try:
                if job.pending():
                    train_job(job)
            except StoppedError:
                raise
            except Exception as error:
                ours = isinstance(error, RunError)
                for trial in job.pending():
                    job.folder.fail(trial, str(error) if ours else repr(error))
                if not ours:
                    raise
        progress.ended(job)
