"""Turning the points of a grid into a search's studies, in the light of what its folder holds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch

from abstain.config.identity import data_name, grouped, leaves
from abstain.config.layers import flag_layer
from abstain.config.live import shown_name
from abstain.decisions.measures import NEED_TRUE_LABELS
from abstain.runs.ranges import Space
from abstain.runs.search_record import SearchRecord, Setting, Study
from abstain.runs.sweep_folder import Manifest, Trial
from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.runtime.text import format_value
from abstain.sweeps.grid import Point, check_trial_count
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.search.options import SearchOptions
from abstain.sweeps.search.space import applies, builtin_space, checked_space
from abstain.sweeps.search.variants import Variants, group_of, values_in
from abstain.sweeps.trials import make_trials
from abstain.training.parts import make_data

_FIXED_OPTIONS = {
    "sampler": "--sampler",
    "metric": "--search_metric",
    "first_seeds": "--search_seeds",
    "builtin_ranges": "--builtin_ranges",
}
_ELSEWHERE = "or give another --sweep_dir"


@dataclass
class _Group:
    """One method on one problem.

    Args:
        defaults: the trial of its defaults, by seed.
        ranges: those of the user's that apply to it.
        fixed: the keys to which the command or a sweep file gives one value.
    """

    defaults: dict[int, Trial]
    ranges: Space
    fixed: list[str]

    @property
    def first(self) -> Trial:
        return next(iter(self.defaults.values()))

    @property
    def method(self) -> str:
        return shown_name(self.first.config["method"]["class_path"])


def default_trials(manifest: Manifest) -> list[Trial]:
    """Return the trials of the defaults in a search's manifest."""
    studies = manifest.search.studies if manifest.search else []
    return [manifest.trials[x] for study in studies for x in study.settings[0].trials.values()]


def plan_studies(
    points: Sequence[Point], options: SearchOptions, held: Manifest | None, inspector: Inspector
) -> tuple[SearchRecord, list[Trial]]:
    """Return a record with the studies of these points, and the trials of their defaults.

    Args:
        held: the manifest of the search's folder, if it has one. Its studies are continued.
    """
    earlier = held.search if held else None
    if earlier:
        _require_same_options(earlier, options)
    groups = _groups(points, default_trials(held) if held else [])
    defaults = [trial for group in groups.values() for trial in group.defaults.values()]
    searched = sum(options.first_seeds or len(group.defaults) for group in groups.values())
    check_trial_count(searched * options.budget)
    for trial in defaults:
        inspector.check(trial)

    studies = []
    for name, group in groups.items():
        _require_measurable(options.metric, group.first, inspector)
        stored = [study for study in earlier.studies if study.group == name] if earlier else []
        studies += _studies(name, group, options, stored, inspector)
    if not any(study.space for study in studies):
        raise InputError(
            "there is nothing to search. Give a range, such as optimizer.lr=log:1e-4..1e-1."
        )
    return SearchRecord(**asdict(options), studies=studies), defaults


def _require_same_options(earlier: SearchRecord, options: SearchOptions) -> None:
    if options.budget < earlier.budget:
        raise InputError(
            f"this folder's search has a budget of {earlier.budget}, which can only be raised. "
            f"Give --search {earlier.budget}, {_ELSEWHERE}."
        )
    for name, flag in _FIXED_OPTIONS.items():
        before = getattr(earlier, name)
        if before != getattr(options, name):
            began = f"without {flag}" if before is None else f"with {flag} {format_value(before)}"
            raise InputError(
                f"this folder's search began {began}. Use the same option again, {_ELSEWHERE}."
            )


def _require_measurable(metric: str, trial: Trial, inspector: Inspector) -> None:
    """Raise an InputError if the validation rows of this trial's data cannot give the metric."""
    corpus = inspector.data(trial).corpus
    if metric in NEED_TRUE_LABELS and "val" in corpus.estimated:
        needed = "true labels in the validation rows"
    elif metric == "system_error" and corpus.expert is None:
        needed = "an expert"
    elif metric == "excess_risk" and (corpus.posterior is None or corpus.expert is not None):
        needed = "synthetic data with no expert"
    else:
        return
    raise InputError(
        f"--search_metric {metric} needs {needed}, so it cannot choose on "
        f"{data_name(trial.config)}. Give another, such as abstention_loss."
    )


def _groups(points: Sequence[Point], held: Sequence[Trial]) -> dict[str, _Group]:
    """Resolve the points, and give each method those of its ranges that it has a key for."""
    groups: dict[str, _Group] = {}
    # A range is one object wherever the command, or one grid of a sweep file, hands it out.
    used: set[int] = set()
    for alike in grouped(
        points, lambda point: (point.config, point.flags | {"seed": 0}, point.space)
    ):
        trials = make_trials(alike, held)
        config = trials[0].config
        ranges = {key: x for key, x in alike[0].space.items() if applies(key, config)}
        used.update(id(point.space[key]) for point in alike for key in ranges)
        fixed = [key for key, _ in leaves(flag_layer(alike[0].flags), ())]
        group = groups.setdefault(group_of(trials[0]), _Group({}, ranges, fixed))
        if group.ranges != ranges:
            raise InputError(f"two grids give {group.method} different ranges. Join them into one.")
        group.defaults |= {trial.config["seed"]: trial for trial in trials}

    for point in points:
        for key, dimension in point.space.items():
            if id(dimension) not in used:
                keys = {name for x in groups.values() for name in values_in(x.first.config)}
                known = {name for name in keys - {key} if name.startswith("method.")}
                hint = f" They take {', '.join(sorted(known))}." if known else ""
                raise InputError(
                    f"{key} has a range, but none of its grid's methods takes it.{hint}"
                )
    return groups


def _studies(
    name: str, group: _Group, options: SearchOptions, stored: Sequence[Study], inspector: Inspector
) -> list[Study]:
    """Return a study for each seed of a group, or one for all if the first seeds choose."""
    space, builtin = _space(group, options, stored, inspector)
    values = values_in(group.first.config)
    stored_by_seeds = {tuple(study.searched_seeds): study for study in stored}

    def study_of(searched_seeds: list[int], seeds: list[int]) -> Study:
        study = stored_by_seeds.get(tuple(searched_seeds)) or Study(
            group=name,
            space=space,
            builtin=builtin,
            searched_seeds=searched_seeds,
            seeds=[],
            settings=[
                Setting(values={key: values.get(key) for key in space}, trials={}, kept=True)
            ],
        )
        study.seeds = list(dict.fromkeys([*study.seeds, *seeds]))
        study.settings[0].trials |= {seed: group.defaults[seed].name for seed in seeds}
        return study

    seeds = list(group.defaults)
    if options.first_seeds is None:
        return [study_of([seed], [seed]) for seed in seeds]
    searched_seeds = seeds[: options.first_seeds]
    if len(searched_seeds) < options.first_seeds:
        raise InputError(
            f"--search_seeds is {options.first_seeds}, but {group.method} has only "
            f"{pluralize(len(seeds), 'seed')}. Lower it, or add seeds, as in seed=0..9."
        )
    if stored and stored[0].searched_seeds != searched_seeds:
        first = ",".join(map(str, stored[0].searched_seeds))
        raise InputError(
            f"this folder's search chooses on seed={first}. Begin the list of seeds with the same, "
            f"{_ELSEWHERE}."
        )
    study = study_of(searched_seeds, seeds)
    study.shares_test_rows |= _shares_test_rows(list(group.defaults.values()), inspector)
    return [study]


def _space(
    group: _Group, options: SearchOptions, stored: Sequence[Study], inspector: Inspector
) -> tuple[Space, list[str]]:
    """Return a group's space, and the keys in it that are ours. A stored one stays as it is."""
    ranges = checked_space(group.ranges, Variants(group.first, inspector))
    if stored:
        study = stored[0]
        before = {key: x for key, x in study.space.items() if key not in study.builtin}
        if before != ranges:
            shown = " ".join(f"{key}={x}" for key, x in before.items()) or "no range of yours"
            raise InputError(
                f"in this folder, {group.method} is searched with {shown}. Use the same ranges "
                f"again, {_ELSEWHERE}."
            )
        return study.space, study.builtin
    taken = [*ranges, *group.fixed]
    builtin = builtin_space(group.first.config, taken) if options.builtin_ranges else {}
    return ranges | builtin, list(builtin)


def _shares_test_rows(defaults: Sequence[Trial], inspector: Inspector) -> bool:
    """Return whether the first seed validates on test rows of the second."""
    if len(defaults) < 2:
        return False
    first = inspector.data(defaults[0]).corpus
    second = make_data(defaults[1].config).corpus
    overlaps = bool(torch.isin(first.splits.val, second.splits.test).any())
    return overlaps and first.checksum == second.checksum
