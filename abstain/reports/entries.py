"""The trials of a sweep, or one run, as a report sees them."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import Settings, data_name, settings_of
from abstain.metrics.summary import reported_split
from abstain.reports.review import ESTIMATES
from abstain.reports.run import describe_samples
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError
from abstain.sweeps.folder import Status, SweepFolder, Trial


@dataclass
class Entry:
    """One run in a report. `test_set` is the same for runs tested on the same rows."""

    run: Run
    data: str
    settings: Settings
    status: Status
    failure: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    test_set: str = ""
    split: str = "test"
    remarks: list[str] = field(default_factory=list)


def read_entries(path: Path) -> list[Entry]:
    if (sweep := SweepFolder(path)).started:
        return [_of_trial(sweep, trial) for trial in sweep.read().trials.values()]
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
    return Entry(run, data_name(config), settings_of(config), status)


def _finish(entry: Entry) -> Entry:
    result = entry.result = entry.run.result()
    entry.split = reported_split(result)
    if entry.split == "val":
        entry.remarks += [
            f"With no test split, the test figures are on {describe_samples(result)}."
        ]
        result["test"] = result["val"]
    if result["test"].get("estimated"):
        entry.remarks += [f"With no negative labels, the test figures are {ESTIMATES}."]
    rows = entry.run.outputs(entry.split).index.numpy().tobytes()
    entry.test_set = hashlib.sha256(entry.run.record()["data"].encode() + rows).hexdigest()
    return entry
