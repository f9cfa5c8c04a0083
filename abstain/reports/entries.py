"""The trials of a sweep, or one run, as a report sees them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import Settings, data_name, grouped, settings_of
from abstain.config.live import with_shown_names
from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import RiskCoverage, risk_coverage
from abstain.decisions.summary import reported_split
from abstain.reports.options import ReportOptions, coverage_of, split_metric
from abstain.reports.review import ESTIMATES
from abstain.reports.run import describe_samples
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runs.sweep_folder import Status, SweepFolder, Trial
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

_ALTERNATIVES = {  # each as a metric of another rule
    "error_without_abstention": ("misclassification_error", "never_abstain"),
    "never_abstain": ("abstention_loss", "never_abstain"),
    "always_abstain": ("abstention_loss", "always_abstain"),
    "best_threshold": ("abstention_loss", "best_threshold"),
}


@dataclass
class Entry:
    """One run in a report. `test_set` is the same for runs tested on the same rows."""

    run: Run
    data: str
    settings: Settings
    status: Status
    costs: Costs
    failure: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    test_set: str = ""
    split: str = "test"
    remarks: list[str] = field(default_factory=list)
    shifts: dict[str, dict[str, Any]] = field(default_factory=dict)
    _risks: dict[tuple[str, str], float] = field(default_factory=dict)

    def value(self, metric: str, split: str = "test", rule: str | None = None) -> float | None:
        """Return a metric of the run's own rule, or of an alternative one."""
        shift, metric = split_metric(metric)
        if shift and shift not in self.shifts:
            return None
        if coverage := coverage_of(metric):
            if (key := (metric, shift or split)) not in self._risks:
                curve = risk_coverage(self.run.shift_outputs(shift)) if shift else self.curve(split)
                self._risks[key] = float(curve.risk_at(coverage))
            return self._risks[key]
        if metric in _ALTERNATIVES:
            metric, rule = _ALTERNATIVES[metric]
        part = self.shifts[shift]["metrics"] if shift else self.result[split]
        value: float | None = (part[rule] if rule else part).get(metric)
        return value

    def curve(self, split: str = "test") -> RiskCoverage:
        return risk_coverage(self.run.outputs(self.split if split == "test" else split))


def read_entries(*paths: Path) -> list[Entry]:
    """Read runs and sweeps. A trial that several of them hold counts once."""
    every, kept = [each for path in paths for each in _read(path)], dict[str, Entry]()
    for entry in every:
        earlier = kept.setdefault(key := repr(sorted(entry.settings.items())), entry)
        if earlier.status != "finished":
            kept[key] = entry
        elif entry.status == "finished" and entry.test_set != earlier.test_set:
            raise _mixed(earlier, entry, "data")
    entries = list(kept.values())
    if paths[1:]:
        _refuse_mixed_code([entry for entry in every if entry.status == "finished"])
    for entry, shown in zip(entries, with_shown_names([e.settings for e in entries]), strict=True):
        entry.settings = shown
    return entries


def options_for(entries: Sequence[Entry], given: ReportOptions) -> ReportOptions:
    """Add what these runs bring to the usual columns, and check those that the user has named."""
    names = sorted({name for entry in entries for name in entry.shifts})
    for shift in (split_metric(column.metric)[0] for column in given.chosen()):
        if shift and shift not in names:
            raise unknown_name("test set", shift, names, ", or add it with `abstain test --shift`")
    for name in names:
        if len({entry.shifts[name]["about"] for entry in entries if name in entry.shifts}) > 1:
            raise InputError(f"these runs have different test sets named {name}. Report apart.")
    deferral = all(any(key.startswith("expert.") for key in each.settings) for each in entries)
    return replace(given, shifts=names, deferral=deferral)


def _refuse_mixed_code(entries: list[Entry]) -> None:
    for first, *others in grouped(
        entries, lambda each: sorted((each.settings | {"seed": 0}).items())
    ):
        for other in others:
            if other.run.record().sources != first.run.record().sources:
                raise _mixed(first, other, "source files")


def _mixed(one: Entry, other: Entry, what: str) -> InputError:
    return InputError(
        f"{one.run.folder} and {other.run.folder} have the same settings but other {what}, so they "
        "cannot share a row. Report on them apart."
    )


def _read(path: Path) -> list[Entry]:
    if (sweep := SweepFolder(path)).started:
        made = sorted((path / layout.ENSEMBLES).glob(f"*/{layout.RESULT}"))
        ensembles = [entry for result in made for entry in _read(result.parent)]
        return [*(_of_trial(sweep, trial) for trial in sweep.read().trials.values()), *ensembles]
    if not (run := Run(path)).started:
        raise InputError(
            f"{path} is neither a run nor a sweep. Give the folder that `abstain fit` or "
            "`abstain sweep` printed."
        )
    run.require_finished()
    return [_finish(_entry(run, run.config(), "finished"))]


def _of_trial(sweep: SweepFolder, trial: Trial) -> Entry:
    entry = _entry(Run(sweep.run(trial)), trial.config, sweep.status(trial))
    if entry.status == "failed":
        entry.failure = sweep.failure(trial)
    elif entry.status == "finished":
        try:
            _finish(entry)
        except InputError as damage:
            entry.status, entry.failure = "failed", str(damage)
    return entry


def _entry(run: Run, config: Config, status: Status) -> Entry:
    noise = config["data"].get("label_noise")  # which sets the problem, as the data does
    name = data_name(config) + (f" with {100 * noise:g}% label noise" if noise else "")
    if held_out := config["data"].get("held_out"):
        name += f" without {format_value(held_out)}"
    if expert := config.get("expert"):
        name += f" with the expert {' '.join(map(format_value, expert.values()))}"
    return Entry(run, name, settings_of(config), status, Costs.of(config))


def _finish(entry: Entry) -> Entry:
    result = entry.result = entry.run.result()
    entry.split, entry.shifts = reported_split(result), entry.run.shifts()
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
