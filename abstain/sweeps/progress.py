"""Showing the progress of a whole sweep, and keeping results.csv up to date."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.messages import WARNING, format_duration, info, pluralize, shows_bars
from abstain.sweeps.jobs import Job
from abstain.sweeps.results import write_results
from abstain.sweeps.time_left import Pace, work_of

_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"
_LOG_SECONDS = 30
_RESULTS_SECONDS = 5
_WAITING_PER_WRITING = 100  # so that a large results.csv takes little time from the workers


class SweepProgress:
    """Shows a sweep's progress: a bar in a terminal, or an occasional line in a log."""

    def __init__(self, folder: SweepFolder, grid: Sequence[Trial]) -> None:
        self.folder = folder
        self._statuses = {trial.name: folder.status(trial) for trial in grid}
        self._work = work_of([trial for trial in grid if self._statuses[trial.name] == "pending"])
        # The share of each trial's epochs that was already done when it was first seen running.
        self._initial_shares: dict[str, float] = {}
        # The share that each trial has trained since then. Only this counts towards the speed.
        self._trained_shares: dict[str, float] = {}
        self._logged_at = time.monotonic()
        self._pace = Pace(self._logged_at)
        self._results_outdated = False
        self._bar = tqdm(
            total=1,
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
                if status == "finished":
                    self._trained_shares[trial.name] = 1 - self._initial_shares.get(trial.name, 0)
                if status == "failed":
                    info(f"{trial.name} failed: {self.folder.failure(trial)}")
        self._results_outdated = True

    def show(self, running: Iterable[Job]) -> None:
        """Update the bar and the estimated time left, and rewrite results.csv if it is due."""
        now = time.monotonic()
        shares = self._shares_done(running)
        share_done = sum(shares.values()) / len(shares)
        text = self.count()
        seconds_left = self._seconds_left(now, shares)
        if seconds_left is not None:
            text += f", about {format_duration(seconds_left)} left"
        self._bar.n = share_done
        self._bar.set_description_str(text)
        if self._bar.disable and now - self._logged_at > _LOG_SECONDS:
            self._logged_at = now
            info(f"{int(100 * share_done)}% trained: {text}")
        if self._results_outdated and now > self._next_write_time:
            self._write_results()

    def count(self) -> str:
        """Say how many trials have ended. The members of a stack all end together."""
        counts = Counter(self._statuses.values())
        trials = pluralize(len(self._statuses), "trial")
        return f"{counts['finished']:,} of {trials} finished, {counts['failed']:,} failed"

    def close(self) -> None:
        self._bar.close()
        write_results(self.folder)

    def _shares_done(self, running: Iterable[Job]) -> dict[str, float]:
        """Return, for each trial, the share of its epochs that is done."""
        shares = {name: float(status != "pending") for name, status in self._statuses.items()}
        for job in running:
            share = job.share_done()
            for trial in job.trials:
                if self._statuses.get(trial.name) == "pending":
                    shares[trial.name] = share
                    initial = self._initial_shares.setdefault(trial.name, share)
                    self._trained_shares[trial.name] = share - initial
        return shares

    def _seconds_left(self, now: float, shares: dict[str, float]) -> float | None:
        work_done = sum(self._work[name] * share for name, share in self._trained_shares.items())
        work_left = sum(work * (1 - shares[name]) for name, work in self._work.items())
        return self._pace.seconds_left(now, work_done, work_left)

    def _write_results(self) -> None:
        started = time.process_time()
        write_results(self.folder)
        pause = max(_RESULTS_SECONDS, _WAITING_PER_WRITING * (time.process_time() - started))
        self._next_write_time = time.monotonic() + pause
        self._results_outdated = False
