"""A sweep from its grid to its end."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from abstain.config.identity import plain_key, settings_of
from abstain.config.imports import import_named, search_in
from abstain.config.releases import current_or_former
from abstain.config.sources import source_checksums
from abstain.runtime.errors import RunError
from abstain.runtime.messages import info, pluralize
from abstain.runtime.text import format_value
from abstain.sweeps.executors.local import run_locally
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.executors.slurm import Cluster
from abstain.sweeps.folder import RESULTS, SweepFolder, Trial
from abstain.sweeps.grid import Axes, Point
from abstain.sweeps.jobs import Job
from abstain.sweeps.planning import plan
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.trials import make_trials, matching
from abstain.training.unused import warn_of_unused


class Sweep:
    """A grid of trials, or with no `points` all in its folder. Making one writes nothing."""

    def __init__(
        self, path: Path, points: Sequence[Point], rerun: Axes | None = None, stack: bool = True
    ) -> None:
        self.folder, self.stack = SweepFolder(path), stack
        self.swept = list(dict.fromkeys(key for point in points for key in point.swept))
        self.grid = self._trials(points)
        for trial in {id(each.asked): each for each in self.grid}.values() if points else ():
            warn_of_unused(trial.config, trial.asked)  # once for all seeds
        self.repeated = matching(self.grid, rerun) if rerun else []

    def listing(self) -> str:
        """Return a line a trial: its folder, what a run would do with it, and its swept values."""
        actions = {"finished": "skip", "failed": "retry", "pending": "run"}
        again, lines = {trial.name for trial in self.repeated}, []
        width = max(len(trial.name) for trial in self.grid)
        for trial in self.grid:
            action = "rerun" if trial.name in again else actions[self.folder.status(trial)]
            settings = settings_of(trial.config)
            values = (f"{key}={format_value(settings.get(plain_key(key)))}" for key in self.swept)
            lines.append(f"{trial.name:{width}}  {action:5}  {' '.join(values)}".rstrip())
        return "\n".join(lines)

    def run_locally(self, workers: int | None = None) -> None:
        slots = Slots.for_grid(self.grid, workers)
        jobs = self._plan(slots.workers)
        with closing(SweepProgress(self.folder, self.grid)) as progress:
            run_locally(jobs, slots, progress)

    def run_on_slurm(self, settings: Mapping[str, Any]) -> None:
        cluster = Cluster(self.folder, settings, self.grid)
        jobs = self._plan(workers=1)
        with closing(SweepProgress(self.folder, self.grid)) as progress:
            cluster.run(jobs, progress)

    def require_success(self) -> None:
        folder = self.folder
        if failed := [trial for trial in self.grid if folder.status(trial) == "failed"]:
            raise RunError(
                f"{len(failed)} of {pluralize(len(self.grid), 'trial')} failed. "
                f"{folder.path / RESULTS} gives the reasons, and {folder.path / 'logs'} the logs. "
                "Run the same command again to retry them."
            )

    def _trials(self, points: Sequence[Point]) -> list[Trial]:
        if not points:
            return list(map(_with_current_sources, self.folder.read().trials.values()))

        def is_stored(trials: list[Trial]) -> bool:
            held = self.folder.read().trials if self.folder.started else {}
            return {trial.source for trial in trials} == {
                t.source for t in trials if t.name in held
            }

        files = (point.config for point in points)
        return current_or_former(files, partial(make_trials, points), is_stored)

    def _plan(self, workers: int) -> list[Job]:
        jobs = plan(self.folder, self.grid, self.swept, self.repeated, self.stack, workers)
        left = sum(self.folder.status(trial) != "finished" for trial in self.grid)
        stacks = [len(job.pending()) for job in jobs if len(job.trials) > 1]
        stacked = f", {sum(stacks):,} of them in {pluralize(len(stacks), 'stack')}"
        info(
            f"Sweep folder: {self.folder.path}. {pluralize(len(self.grid), 'trial')}: "
            f"{len(self.grid) - left:,} finished, {left:,} to run{stacked if stacks else ''}."
        )
        return jobs


def _with_current_sources(trial: Trial) -> Trial:
    search_in([*trial.config["import_path"], Path.cwd()])
    import_named(trial.config)
    return replace(trial, code=source_checksums(trial.config))
