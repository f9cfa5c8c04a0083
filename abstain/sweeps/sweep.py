"""The `Sweep` class, which plans a grid of trials and runs it with one of the executors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from abstain.config.identity import plain_key, settings_of
from abstain.config.imports import import_named, search_in
from abstain.config.live import has_live
from abstain.runs.search_record import SearchRecord
from abstain.runs.sweep_folder import RESULTS, SweepFolder, Trial
from abstain.runtime.errors import InputError, RunError
from abstain.runtime.messages import info, pluralize
from abstain.runtime.text import format_value
from abstain.sweeps.edits import edited_modules
from abstain.sweeps.executors.inline import run_inline
from abstain.sweeps.executors.local import run_locally
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.executors.slurm import Cluster
from abstain.sweeps.executors.supervisor import run_by_supervisor
from abstain.sweeps.extension import extended_trials
from abstain.sweeps.grid import Axes, Point
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.jobs import Job
from abstain.sweeps.planning import plan
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.stacks import MAX_MEMBERS, MAX_MEMBERS_IN_SEARCH, USUAL_MEMBERS_IN_SEARCH
from abstain.sweeps.trials import make_trials, matching
from abstain.training.origin import checksums_of
from abstain.training.unused import warn_of_unused


class Sweep:
    """A grid of trials and the folder for their results. Creating a `Sweep` writes no files."""

    def __init__(self, path: Path, grid: Sequence[Trial], swept: Sequence[str] = ()) -> None:
        self.folder = SweepFolder(path)
        self.grid = list(grid)
        self.swept = list(swept)
        self.stack = True
        self.repeated: list[Trial] = []
        self.accepted: list[str] = []  # the modules whose edits the user accepts
        self.inspector = Inspector(self.folder)
        self.search: SearchRecord | None = None  # of which this sweep is a round

    @classmethod
    def of_points(cls, path: Path, points: Sequence[Point]) -> "Sweep":
        """Return the sweep of these points. With no points, it has all trials in the folder."""
        folder = SweepFolder(path)
        if not points:
            return cls(path, list(map(with_current_sources, folder.read().trials.values())))
        held = folder.read() if folder.started else None
        if held and held.search:
            raise InputError(
                f"{path} holds a search. Give --search {held.search.budget}, or another "
                "--sweep_dir."
            )
        grid = make_trials(points, list(held.trials.values()) if held else [])
        # Trials that differ only in their seed share one `asked` list. Warn once for all of them.
        for trial in {id(trial.asked): trial for trial in grid}.values():
            warn_of_unused(trial.config, trial.asked or [])
        swept = list(dict.fromkeys(key for point in points for key in point.swept))
        return cls(path, grid, swept)

    @classmethod
    def extending(cls, earlier: Path, flags: Mapping[str, Any], path: Path | None) -> "Sweep":
        """Return a sweep that continues a finished one to the `trainer.max_epochs` in `flags`."""
        if set(flags) != {"trainer.max_epochs"} or not str(flags["trainer.max_epochs"]).isdecimal():
            raise InputError(
                "--extend continues a sweep's own trials. Give it the new total number of epochs "
                "as --trainer.max_epochs, and no other setting."
            )
        epochs = int(flags["trainer.max_epochs"])
        source = SweepFolder(earlier)
        if source.read().search:
            raise InputError(
                f"{earlier} holds a search, whose choices are for its own number of epochs. Search "
                "again in another --sweep_dir, or extend one of its runs with `abstain fit`."
            )
        trials = list(map(with_current_sources, extended_trials(source, epochs)))
        path = path or earlier.resolve().with_name(f"{earlier.resolve().name}-{epochs}-epochs")
        if path.resolve() == earlier.resolve():
            raise InputError("an extension needs a new folder. Give another --sweep_dir.")
        return cls(path, trials, source.read().swept)

    def choose(self, rerun: Axes, stack: bool, accept_edit: Sequence[str] = ()) -> None:
        """Select the trials to repeat, whether small trials stack, and the edits to accept."""
        self.accepted = edited_modules(accept_edit, self.grid)
        if self.accepted and not self.folder.started and "extend" in self.grid[0].config:
            raise InputError(
                "accept the edit in the earlier sweep first, by giving that as --sweep_dir with "
                "--accept_edit. Then extend it."
            )
        self.repeated = matching(self.grid, rerun) if rerun else []
        self.stack = stack
        if not stack and any("extend" in trial.config and trial.stack for trial in self.grid):
            raise InputError("a stack can only be extended as a stack. Leave out --stack.")

    def listing(self) -> str:
        """Return one line for each trial: its name, the planned action and its swept values.

        Like running the sweep, this refuses trials whose source files or data have changed.
        """
        self.inspector.refuse_stale(self.grid, self.repeated, self.accepted)
        actions = {"finished": "skip", "failed": "retry", "pending": "run"}
        repeated = {trial.name for trial in self.repeated}
        lines = []
        width = max(len(trial.name) for trial in self.grid)
        for trial in self.grid:
            action = "rerun" if trial.name in repeated else actions[self.folder.status(trial)]
            settings = settings_of(trial.config)
            keys = [key for key in self.swept if plain_key(key) in settings or not self.search]
            values = (f"{key}={format_value(settings.get(plain_key(key)))}" for key in keys)
            lines.append(f"{trial.name:{width}}  {action:5}  {' '.join(values)}".rstrip())
        return "\n".join(lines)

    def run(self, execute: Callable[["Sweep"], None]) -> None:
        """Run the sweep with `execute`, as a search runs each of its rounds."""
        execute(self)

    def run_locally(self, workers: int | None = None) -> None:
        slots = Slots.for_grid(self.grid, workers)
        jobs = self._plan(slots.workers)
        with self._progress(jobs) as progress:
            run_locally(jobs, slots, progress)

    def run_for_caller(self, workers: int | None = None) -> None:
        """Run the sweep for the Python API.

        Trials with live objects run in this process, and the others in worker processes.
        """
        importable = [trial for trial in self.grid if not has_live(trial.config)]
        jobs = self._plan(Slots.for_grid(importable, workers).workers if importable else 1)
        worker_jobs = [job for job in jobs if not has_live(job.trials[0].config)]
        if worker_jobs:
            run_by_supervisor(worker_jobs, self.grid, workers)
        with self._progress(jobs) as progress:
            run_inline([job for job in jobs if has_live(job.trials[0].config)], progress)

    def run_on_slurm(self, settings: Mapping[str, Any]) -> None:
        if any(has_live(trial.config) for trial in self.grid):
            raise InputError(
                "live objects (Python objects in place of names) cannot go to Slurm. Move their "
                "classes into a file, and give their names."
            )
        cluster = Cluster(self.folder, settings, self.grid)
        jobs = self._plan(workers=1, members_in_search=USUAL_MEMBERS_IN_SEARCH)
        with self._progress(jobs) as progress:
            cluster.run(jobs, progress)

    def require_success(self) -> None:
        """Raise `RunError` if any trial has failed."""
        folder = self.folder
        failed = [trial for trial in self.grid if folder.status(trial) == "failed"]
        if failed:
            raise RunError(
                f"{len(failed)} of {pluralize(len(self.grid), 'trial')} failed. "
                f"{folder.path / RESULTS} gives the reasons, and {folder.path / 'logs'} the logs. "
                "Run the same command again to retry them."
            )

    @contextmanager
    def _progress(self, jobs: Sequence[Job]) -> Iterator[SweepProgress]:
        """Show the progress while the jobs run, and then count the trials that have ended."""
        with closing(SweepProgress(self.folder, self.grid)) as progress:
            yield progress
        if jobs:
            info(f"{progress.count()}.")

    def _plan(self, workers: int, members_in_search: int = MAX_MEMBERS_IN_SEARCH) -> list[Job]:
        jobs = plan(
            self.inspector,
            self.grid,
            self.swept,
            self.repeated,
            self.stack,
            workers,
            members_in_search if self.search else MAX_MEMBERS,
            self.accepted,
            self.search,
        )
        left = sum(self.folder.status(trial) != "finished" for trial in self.grid)
        stack_sizes = [len(job.pending()) for job in jobs if len(job.trials) > 1]
        stacked = f", {sum(stack_sizes):,} of them in {pluralize(len(stack_sizes), 'stack')}"
        info(
            f"Sweep folder: {self.folder.path}. {pluralize(len(self.grid), 'trial')}: "
            f"{len(self.grid) - left:,} finished, {left:,} to run{stacked if stack_sizes else ''}."
        )
        return jobs


def with_current_sources(trial: Trial) -> Trial:
    """Return a copy of a trial with the current checksums of the user's source files."""
    search_in([*trial.config["import_path"], Path.cwd()])
    import_named(trial.config)
    return replace(trial, code=checksums_of(trial.config))
