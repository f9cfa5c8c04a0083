"""Showing the progress of a whole sweep, and keeping results.csv up to date."""

import time
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.messages import WARNING, info, shows_bars
from abstain.sweeps.jobs import Job
from abstain.sweeps.results import write_results

_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"
_LOG_SECONDS = 30
_RESULTS_SECONDS = 5
_WAITING_PER_WRITING = 100  # so that a large results.csv takes little time from the workers


class SweepProgress:
    """Shows a sweep's progress: a bar in a terminal, or an occasional line in a log."""

    def __init__(self, folder: SweepFolder, grid: Sequence[Trial]) -> None:
        self.folder = folder
        self._statuses = {trial.name: folder.status(trial) for trial in grid}
        self._ended_at_start = sum(status != "pending" for status in self._statuses.values())
        # Each job's progress when it was first seen. It does not count towards the speed.
        self._initial_progress: dict[str, float] = {}
        self._started_at = time.monotonic()
        self._logged_at = self._started_at
        self._results_outdated = False
        self._bar = tqdm(
            total=len(grid),
            bar_format=_FORMAT,
            leave=False,
            dynamic_ncols=True,
            disable=not shows_bars(),
        )
        self._write_results()

    def ended(self, job: Job, warnings: Iterable[str] = ()) -> None:
        """Record that a job has ended, and print its warnings and failures."""
        for warning in warnings:
            info(f"{WARNING}{job.name}: {warning}")
        for trial in job.trials:
            if self._statuses.get(trial.name) == "pending":
                status = self.folder.status(trial)
                self._statuses[trial.name] = status
                if status == "failed":
                    info(f"{trial.name} failed: {self.folder.failure(trial)}")
        self._results_outdated = True

    def show(self, running: Iterable[Job]) -> None:
        """Update the bar and the estimated time left, and rewrite results.csv if it is due."""
        statuses = list(self._statuses.values())
        now = time.monotonic()
        done = statuses.count("finished")
        failed = statuses.count("failed")
        progress = float(done + failed)  # in trials; a running trial counts as a fraction
        for job in running:
            pending = sum(self._statuses.get(trial.name) == "pending" for trial in job.trials)
            job_progress = pending * job.share_done()
            progress += job_progress
            self._initial_progress.setdefault(job.name, job_progress)
        gained = progress - self._ended_at_start - sum(self._initial_progress.values())
        time_left = "?"
        if gained > 0:
            seconds_left = (now - self._started_at) / gained * (len(statuses) - progress)
            time_left = tqdm.format_interval(seconds_left)
        text = f"{done}/{len(statuses)} done, {failed} failed, {time_left} left"
        self._bar.n = progress
        self._bar.set_description_str(text)
        if self._bar.disable and now - self._logged_at > _LOG_SECONDS:
            self._logged_at = now
            info(text)
        if self._results_outdated and now > self._next_write_time:
            self._write_results()

    def close(self) -> None:
        self._bar.close()
        write_results(self.folder)

    def _write_results(self) -> None:
        started = time.process_time()
        write_results(self.folder)
        pause = max(_RESULTS_SECONDS, _WAITING_PER_WRITING * (time.process_time() - started))
        self._next_write_time = time.monotonic() + pause
        self._results_outdated = False
