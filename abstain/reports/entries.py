"""Reading runs, and the trials of sweeps, as the entries of a report."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import Settings, data_name, grouped, settings_of
from abstain.config.live import with_shown_names
from abstain.decisions.costs import Costs
from abstain.decisions.measures import measure, output_metric
from abstain.decisions.outcomes import RiskCoverage, risk_coverage
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import reported_split
from abstain.reports.options import ReportOptions, split_metric
from abstain.reports.review import ESTIMATES
from abstain.reports.run import describe_samples
from abstain.reports.tuning import Tuning
from abstain.runs import layout
from abstain.runs.edits import accepted_checksums
from abstain.runs.run import Run
from abstain.runs.search import Choice, SearchOutcome, read_search
from abstain.runs.sweep_folder import Status, SweepFolder, Trial
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

SEARCH = "search"  # a setting of tuned entries, which keeps other searches out of their row
# Metrics that belong to another decision rule, as name: (metric, rule).
_ALTERNATIVES = {
    "error_without_abstention": ("misclassification_error", "never_abstain"),
    "never_abstain": ("abstention_loss", "never_abstain"),
    "always_abstain": ("abstention_loss", "always_abstain"),
    "best_threshold": ("abstention_loss", "best_threshold"),
}


@dataclass
class Entry:
    """One run in a report.

    Args:
        data: the name of its data set, with any label noise, held-out classes and expert.
        source: that name without them.
        test_set: a hash that is equal for runs tested on the same rows.
        tuning: the options of the search that has chosen this run, if one has.
        choice: what that search has chosen. `settings` are then those of its defaults, so that the
            seeds share a row whatever each has chosen.
        is_default: whether this is a search's run of the defaults, shown beside the chosen one.
    """

    run: Run
    data: str
    source: str
    settings: Settings
    status: Status
    costs: Costs
    failure: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    test_set: str = ""
    split: str = "test"
    remarks: list[str] = field(default_factory=list)
    shifts: dict[str, dict[str, Any]] = field(default_factory=dict)
    tuning: Tuning | None = None
    choice: Choice | None = None
    is_default: bool = False
    _measured: dict[tuple[str, str, str], float | None] = field(default_factory=dict)

    def value(self, metric: str, split: str = "test", rule: str | None = None) -> float | None:
        """Return a metric of the run's own rule, or of an alternative one."""
        shift, metric = split_metric(metric)
        if shift and shift not in self.shifts:
            return None
        if output_metric(metric):
            key = (metric, split, shift)
            if key not in self._measured:
                sample = self.run.shift_outputs(shift) if shift else self.outputs(split)
                val = self.outputs("val")
                self._measured[key] = measure(metric, sample, val, self.run.prices())
            return self._measured[key]
        if metric in _ALTERNATIVES:
            metric, rule = _ALTERNATIVES[metric]
        part = self.shifts[shift]["metrics"] if shift else self.result[split]
        value: float | None = (part[rule] if rule else part).get(metric)
        return value

    def row_settings(self) -> Settings:
        """Return the settings that the runs of a row share: all but the values of the two seeds.

        The seed of the split, `data.seed`, is replaced with a placeholder if it is set.
        """
        settings = {key: value for key, value in self.settings.items() if key != "seed"}
        if "data.seed" in settings:
            settings["data.seed"] = "given"
        return settings

    def setting(self, key: str) -> Any:
        """Return the value with which this run has trained, even if a search has chosen it."""
        if self.choice and self.choice.winner and key in self.choice.space:
            return settings_of(self.choice.winner.config).get(key)
        return self.settings.get(key)

    @cached_property
    def departures(self) -> list[str]:
        """The run's changes to the method or the protocol, except those chosen by a search."""
        departures: list[str] = self.result["departures"]
        if not self.choice:
            return departures
        default = Run(self.choice.default_run)
        unsearched = default.result()["departures"] if default.finished else []
        return [departure for departure in departures if departure in unsearched]

    def curve(self, split: str = "test") -> RiskCoverage:
        return risk_coverage(self.outputs(split))

    def outputs(self, split: str = "test") -> LabelledSample:
        return self.run.outputs(self.split if split == "test" else split)


def read_entries(*paths: Path, defaults: bool = False) -> list[Entry]:
    """Read runs and sweeps. A trial that appears in several of them is counted once.

    A search gives each seed's winner, and with `defaults` the run of its defaults too.
    """
    all_entries = [entry for path in paths for entry in _read(path, defaults)]
    kept: dict[str, Entry] = {}
    for entry in all_entries:
        key = repr(sorted(entry.settings.items()))
        earlier = kept.setdefault(key, entry)
        if earlier.status != "finished":
            kept[key] = entry
        elif entry.status == "finished" and entry.test_set != earlier.test_set:
            raise _mismatch_error(earlier, entry, "data")
        elif entry.status == "finished" and _initial_weights_differ(earlier, entry):
            raise _mismatch_error(earlier, entry, "initial weights")
        kept[key].is_default = earlier.is_default or entry.is_default
    entries = list(kept.values())
    if paths[1:]:
        _refuse_mixed_code([entry for entry in all_entries if entry.status == "finished"])
    for entry, shown in zip(entries, with_shown_names([e.settings for e in entries]), strict=True):
        entry.settings = shown
    return entries


def options_for(entries: Sequence[Entry], options: ReportOptions) -> ReportOptions:
    """Return the options with the runs' extra test sets and use of an expert filled in.

    Raise an InputError if a column names an unknown test set, or if the runs use one name for
    different test sets.
    """
    names = sorted({name for entry in entries for name in entry.shifts})
    for shift in (split_metric(column.metric)[0] for column in options.chosen()):
        if shift and shift not in names:
            raise unknown_name("test set", shift, names, ", or add it with `abstain test --shift`")
    for name in names:
        if len({entry.shifts[name]["about"] for entry in entries if name in entry.shifts}) > 1:
            raise InputError(
                f"these runs have different test sets named {name}. Report on them separately."
            )
    deferral = all(any(key.startswith("expert.") for key in entry.settings) for entry in entries)
    return replace(options, shifts=names, deferral=deferral)


def _initial_weights_differ(one: Entry, other: Entry) -> bool:
    if one is other:
        return False
    recorded = {entry.run.record().initial_weights for entry in (one, other)}
    return len(recorded - {None}) > 1


def _refuse_mixed_code(entries: list[Entry]) -> None:
    """Raise an InputError if runs that would share a row used different source files."""
    for first, *others in grouped(entries, lambda entry: sorted(entry.row_settings().items())):
        for other in others:
            if not _share_code(first.run, other.run):
                raise _mismatch_error(first, other, "source files")


def _share_code(one: Run, other: Run) -> bool:
    """Return whether two runs have the same source files, if accepted edits count as the same."""
    ours = _versions(one)
    theirs = _versions(other)
    return ours.keys() == theirs.keys() and all(ours[name] & theirs[name] for name in ours)


def _versions(run: Run) -> dict[str, set[str]]:
    versions = {name: set(checksums) for name, checksums in accepted_checksums(run).items()}
    for name, checksum in run.record().sources.items():
        versions.setdefault(name, set()).add(checksum)
    return versions


def _mismatch_error(one: Entry, other: Entry, what: str) -> InputError:
    return InputError(
        f"{one.run.folder} and {other.run.folder} have the same settings but other {what}, so they "
        "cannot share a row. Report on them separately."
    )


def _read(path: Path, defaults: bool = False) -> list[Entry]:
    sweep = SweepFolder(path)
    if sweep.started:
        result_files = sorted((path / layout.ENSEMBLES).glob(f"*/{layout.RESULT}"))
        ensembles = [entry for result in result_files for entry in _read(result.parent)]
        search = read_search(path)
        if search:
            return _search_entries(sweep, search, ensembles, defaults)
        return [*(_trial_entry(sweep, trial) for trial in sweep.read().trials.values()), *ensembles]
    run = Run(path)
    if not run.started:
        raise InputError(
            f"{path} is neither a run nor a sweep. Give the folder that `abstain fit` or "
            "`abstain sweep` printed."
        )
    run.require_finished()
    return [_load_results(_entry(run, run.config(), "finished"))]


def _search_entries(
    sweep: SweepFolder, search: SearchOutcome, ensembles: list[Entry], defaults: bool
) -> list[Entry]:
    tuning = Tuning(search.budget, search.sampler, search.metric, search.first_seeds)
    entries = []
    for choice in search.choices:
        if defaults:
            entries.append(replace(_trial_entry(sweep, choice.default), is_default=True))
        entries.append(_tuned(_winner_entry(sweep, choice), tuning, choice))
    if not ensembles:
        return entries

    # An ensemble has the config of its first member, and so the values that only that seed chose.
    winners = [entry for entry in entries if entry.choice and entry.status == "finished"]
    choices = {entry.run.record().id: entry.choice for entry in winners}
    for ensemble in ensembles:
        first_choice = choices.get(ensemble.run.record().parents[0])
        if first_choice:
            size = ensemble.settings["ensemble"]
            ensemble = _tuned(ensemble, tuning, first_choice)
            ensemble.settings["ensemble"] = size
        entries.append(ensemble)
    return entries


def _winner_entry(sweep: SweepFolder, choice: Choice) -> Entry:
    if choice.winner:
        return _trial_entry(sweep, choice.winner)
    if not choice.tried and sweep.status(choice.default) == "failed":
        return _trial_entry(sweep, choice.default)
    return _entry(Run(choice.default_run), choice.default.config, "pending")


def _tuned(entry: Entry, tuning: Tuning, choice: Choice) -> Entry:
    search = repr((tuning, sorted(choice.space.items())))
    settings = settings_of(choice.default.config) | {SEARCH: search}
    return replace(entry, settings=settings, tuning=tuning, choice=choice)


def _trial_entry(sweep: SweepFolder, trial: Trial) -> Entry:
    entry = _entry(Run(sweep.run(trial)), trial.config, sweep.status(trial))
    if entry.status == "failed":
        entry.failure = sweep.failure(trial)
    elif entry.status == "finished":
        try:
            _load_results(entry)
        except InputError as error:
            entry.status = "failed"
            entry.failure = str(error)
    return entry


def _entry(run: Run, config: Config, status: Status) -> Entry:
    # Label noise changes the problem, so it is part of the data set's name.
    noise = config["data"].get("label_noise")
    name = data_name(config) + (f" with {100 * noise:g}% label noise" if noise else "")
    held_out = config["data"].get("held_out")
    if held_out:
        name += f" without {format_value(held_out)}"
    expert = config.get("expert")
    if expert:
        name += f" with the expert {' '.join(map(format_value, expert.values()))}"
    return Entry(run, name, data_name(config), settings_of(config), status, Costs.of(config))


def _load_results(entry: Entry) -> Entry:
    result = entry.result = entry.run.result()
    entry.split = reported_split(result)
    entry.shifts = entry.run.shifts()
    if entry.split == "val":
        entry.remarks += [
            f"With no test split, the test figures are on {describe_samples(result)}."
        ]
        result["test"] = result["val"]
    if result["test"].get("estimated"):
        entry.remarks += [f"With no negative labels, the test figures are {ESTIMATES}."]
    rows = entry.run.outputs(entry.split).index.tobytes()
    entry.test_set = hashlib.sha256(entry.run.record().data.encode() + rows).hexdigest()
    return entry
