"""`abstain sweep` as a function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from abstain.api.fit import config_name, settings_of_call
from abstain.api.run import Folder, as_list, optional_path
from abstain.config.live import live_names_in, shown_name
from abstain.runs.ranges import Range
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.errors import InputError, caller_wording, is_command, require, warn
from abstain.runtime.process import importing_torch, training_context
from abstain.runtime.text import format_value
from abstain.sweeps.grid import Axes, Point, default_folder, is_searchable, parse_values, read_grid
from abstain.sweeps.results import result_rows
from abstain.sweeps.search.options import SearchOptions, search_options

if TYPE_CHECKING:
    from abstain.sweeps.search.search import Search
    from abstain.sweeps.sweep import Sweep


@dataclass(frozen=True)
class FinishedSweep:
    """A finished sweep, as `sweep` returns it. You can pass it wherever a path is taken.

    Attributes:
        folder: the path of the sweep's folder.
    """

    folder: Path

    @cached_property
    def results(self) -> pd.DataFrame:
        """The table of results.csv, with one row for each trial. `trial` names its run folder."""
        folder = SweepFolder(self.folder)
        return pd.DataFrame(result_rows(folder, folder.read()))

    def __fspath__(self) -> str:
        return str(self.folder)


def sweep(
    config: Folder | None = None,
    grid: Mapping[str, Any] | None = None,
    *,
    method: Any = None,
    backbone: Any = None,
    data: Any = None,
    cost: float | Sequence[float] | None = None,
    costs: Any = None,
    callbacks: Any = None,
    extend: Folder | None = None,
    sweep_dir: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    rerun: Mapping[str, Any] | None = None,
    executor: str = "local",
    workers: int | None = None,
    stack: bool = True,
    accept_edit: str | Sequence[str] = (),
    search: int | None = None,
    sampler: str | None = None,
    search_metric: str | None = None,
    search_seeds: int | None = None,
    builtin_ranges: bool | None = None,
) -> FinishedSweep:
    """Train every combination of some settings, or search for the best, as `abstain sweep` does.

    Calling it again resumes the sweep. Trials that use a live object run one after another in your
    process, on one device. The other trials get processes of their own, or go to Slurm.

    Args:
        config: the name or path of a config or of a sweep file. The default is "plain".
        grid: the values to try for any keys of the config, such as `{"seed": range(5)}`.
        method: a short name, or a class or function that makes a method from `cost`. A list of
            those is swept. To set a method's arguments, pass `partial(Mine, gap=2)`, or put
            `{"method.gap": [1, 2]}` in `grid`.
        backbone: a short name, a class or a function, or a list of those. Each trial makes a new
            backbone from its own seed.
        data: anything that `fit` takes as `data`, or a list of those.
        cost: the price of an abstention, or a list of prices.
        costs: a `Costs` object or the path of a costs file, or a list of those, instead of `cost`.
        callbacks: one Lightning callback or a list, as objects or class paths.
        extend: a finished sweep, whose training continues up to a higher "trainer.max_epochs". Pass
            its live objects again.
        sweep_dir: the sweep's folder. The default is a folder in runs/, named after the config.
        overrides: values of config keys that all trials share, and any "slurm.*" settings.
        rerun: keys and values, such as `{"method": "acs"}`. The trials that match them are set
            aside and trained again.
        executor: "local" or "slurm".
        workers: how many processes train at once. It does not apply to trials with live objects.
        stack: whether small trials that differ only in seed or cost train together, which is
            faster.
        accept_edit: the names of modules that you have edited in a way that cannot change the
            results. The trials that were trained before the edit are then kept.
        search: the number of settings to try for each method. `grid` may then hold ranges, such as
            `{"optimizer.lr": "log:1e-4..1e-1"}`. Each seed chooses a setting on its validation
            rows.
        sampler: how a search draws its settings: "quasi_random" (the default), "random" or "tpe".
        search_metric: the validation metric by which a search chooses: "abstention_loss" (the
            default), or another column of a report, such as "aurc" or "coverage@5".
        search_seeds: search on only this many of the seeds, and then train the best setting on all.
        builtin_ranges: pass False to search only the ranges in `grid`.

    Raises:
        RuntimeError: at the end, if any trial has failed. An error in a live object's code is
            raised at once instead.

    Example:
        >>> done = sweep("vehicle", {"seed": range(5)}, method=[Mine, "chow"])  # doctest: +SKIP
        >>> done.results.groupby("method")["test_abstention_loss"].mean()  # doctest: +SKIP
    """
    with caller_wording(), importing_torch():
        from abstain.api.callbacks import TrainerParts
        from abstain.api.objects import Objects

        name = config_name(config)
        trainer_parts = TrainerParts(callbacks, None)

    folder = Path(sweep_dir or extend or default_folder(name, searching=bool(search)))
    objects = Objects([sweep_dir, extend], sweep_folder=folder)
    with caller_wording(), training_context(), objects.handed_in(), trainer_parts:
        parts = {
            "method": method,
            "model.backbone": backbone,
            "data": data,
            "cost": cost,
            "costs": costs,
        }
        listed = {key: value for key, value in parts.items() if isinstance(value, list | tuple)}
        options = search_options(search, sampler, search_metric, search_seeds, builtin_ranges)
        axes = _axes(settings_of_call(listed, grid), "grid", searching=bool(options))
        if options:  # a search's values go into no point's flags
            axes |= {
                key: [x if isinstance(x, Range) else objects.plain(key, x) for x in values]
                for key, values in axes.items()
                if is_searchable(key)
            }
        flags = settings_of_call({k: v for k, v in parts.items() if k not in listed}, overrides)
        slurm = take_slurm_settings(flags, executor, workers)
        if extend and (axes.keys() - parts.keys() or cost or costs):
            raise InputError("extend continues a sweep's existing trials. Leave out grid and cost.")

        trainer_parts.register_with(objects)
        trainer = trainer_parts.flags(objects.stored_runs())
        points, slurm_from_files = read_grid([name], axes, flags, searching=bool(options))
        points = [replace(point, flags=objects.flags(point.flags) | trainer) for point in points]
        repeated = {
            key: list(map(format_value, values))
            for key, values in _axes(rerun or {}, "rerun").items()
        }
        shared = {key: value for key, value in flags.items() if key not in parts}
        planned = plan_sweep(name, points, shared, extend, sweep_dir, options)
        planned.choose(repeated, stack, as_list(accept_edit))
        if extend:
            _require_same_objects(cast("Sweep", planned), points, extend)
        run_sweep(planned, executor, workers, slurm_from_files | slurm)
        planned.require_success()
    return FinishedSweep(planned.folder.path.absolute())


def _require_same_objects(planned: "Sweep", points: Sequence[Point], earlier: Folder) -> None:
    """Refuse a live object that no trial of the extended sweep was made with."""
    stored = {name for trial in planned.grid for name in live_names_in(trial.config)}
    handed = {name for point in points for name in live_names_in(point.flags)}
    others = handed - stored
    if others:
        raise InputError(
            f"no trial of {Path(earlier)} was made with this {shown_name(min(others))}. Hand in "
            "the same objects, with the same code and values, or leave out extend."
        )


def take_slurm_settings(
    flags: dict[str, Any], executor: str, workers: int | None
) -> dict[str, Any]:
    """Check how a sweep is to run, and move its "slurm." settings out of the flags."""
    require(executor in ("local", "slurm"), "--executor", "local or slurm", executor)
    require(workers is None or workers > 0, "--workers", "at least 1", workers)
    keys = [key for key in flags if key.startswith("slurm.")]
    if keys and executor != "slurm":
        raise InputError(f"--{keys[0]} needs --executor slurm.")
    return {key.removeprefix("slurm."): flags.pop(key) for key in keys}


def plan_sweep(
    name: str,
    points: Sequence[Point],
    flags: Mapping[str, Any],
    extend: Folder | None,
    sweep_dir: Folder | None,
    search: SearchOptions | None,
) -> "Sweep | Search":
    """Resolve the trials of a sweep or a search. Nothing is written yet.

    Args:
        name: the config, after which the default folder is named.
        flags: the settings that all trials share. Only an extension needs them.
    """
    with importing_torch():
        from abstain.sweeps.sweep import Sweep

    if extend and search:
        raise InputError("--extend continues a sweep's existing trials. Leave out --search.")
    if extend:
        return Sweep.extending(Path(extend), flags, optional_path(sweep_dir))
    path = Path(sweep_dir or default_folder(name, searching=bool(search)))
    resumes_search = not points and SweepFolder(path).read().search is not None
    if not (search or resumes_search):
        return Sweep.of_points(path, points)
    from abstain.sweeps.search.search import Search  # only a search needs Optuna

    return Search.of_points(path, points, search) if search else Search.in_folder(path)


def run_sweep(
    planned: "Sweep | Search", executor: str, workers: int | None, slurm: Mapping[str, Any]
) -> None:
    """Train all trials that have not finished, and send the overview to W&B."""
    from abstain.sweeps.overview import log_overview

    def execute(sweep: "Sweep") -> None:
        if executor == "slurm":
            sweep.run_on_slurm(slurm)
        elif is_command():
            sweep.run_locally(workers)
        else:
            sweep.run_for_caller(workers)

    if executor == "slurm" and workers:
        warn(f"workers {workers} has no effect on Slurm. Set --slurm.parallel.")
    planned.run(execute)
    log_overview(planned.folder)


def _axes(given: Mapping[str, Any], argument: str, searching: bool = False) -> Axes:
    from torch import nn
    from torch.utils.data import Dataset

    def values(key: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            return parse_values(key, value, searching)
        one = isinstance(value, nn.Module | Dataset | Mapping) or not isinstance(value, Iterable)
        listed = [value] if one else list(value)
        require(bool(listed), f"{key} in {argument}", "one value or more", listed)
        return listed

    return {key: values(key, value) for key, value in given.items()}
