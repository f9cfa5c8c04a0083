"""One bar for a whole sweep, and results.csv kept fresh beside it."""

import time
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.messages import WARNING, info, shows_bars
from abstain.sweeps.jobs import Job
from abstain.sweeps.results import write_results

_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"
_LOG_SECONDS, _RESULTS_SECONDS = 30, 5


class SweepProgress:
    """Shows a sweep's progress: a bar in a terminal, and a line now and then in a log."""

    def __init__(self, folder: SweepFolder, grid: Sequence[Trial]) -> None:
        self.folder = folder
        self._statuses = {trial.name: folder.status(trial) for trial in grid}
        self._first = sum(status != "pending" for status in self._statuses.values())
        self._head_starts: dict[str, float] = {}
        self._started = self._logged = self._written = time.monotonic()
        self._unwritten = False
        self._bar = tqdm(
            total=len(grid),
            bar_format=_FORMAT,
            leave=False,
            dynamic_ncols=True,
            disable=not shows_bars(),
        )
        write_results(folder)

    def ended(self, job: Job, warnings: Iterable[str] = ()) -> None:
        for warning in warnings:
            info(f"{WARNING}{job.name}: {warning}")
        for trial in job.trials:
            if self._statuses.get(trial.name) == "pending":
                self._statuses[trial.name] = status = self.folder.status(trial)
                if status == "failed":
                    info(f"{trial.name} failed: {self.folder.failure(trial)}")
        self._unwritten = True

    def show(self, running: Iterable[Job]) -> None:
        statuses, now = list(self._statuses.values()), time.monotonic()
        done, failed = statuses.count("finished"), statuses.count("failed")
        reached = float(done + failed)
        for job in running:
            ours = sum(self._statuses.get(trial.name) == "pending" for trial in job.trials)
            reached += (share := ours * job.share_done())
            self._head_starts.setdefault(job.name, share)
        gained = reached - self._first - sum(self._head_starts.values())
        left = (now - self._started) / gained * (len(statuses) - reached) if gained > 0 else None
        time_left = "?" if left is None else tqdm.format_interval(left)
        text = f"{done}/{len(statuses)} done, {failed} failed, {time_left} left"
        self._bar.n = reached
        self._bar.set_description_str(text)
        if self._bar.disable and now - self._logged > _LOG_SECONDS:
            self._logged = now
            info(text)
        if self._unwritten and now - self._written > _RESULTS_SECONDS:
            write_results(self.folder)
            self._written, self._unwritten = time.monotonic(), False

    def close(self) -> None:
        self._bar.close()
        write_results(self.folder)
