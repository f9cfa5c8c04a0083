"""Writing results.csv, which has one row for each trial."""

from typing import Any

from abstain.config.identity import plain_key, settings_of, varying
from abstain.config.live import with_shown_names
from abstain.decisions.summary import METRICS
from abstain.runs.run import Run
from abstain.runs.search_record import SearchRecord
from abstain.runs.standings import Standings
from abstain.runs.sweep_folder import RESULTS, Manifest, SweepFolder, Trial
from abstain.runtime.errors import InputError, warn
from abstain.runtime.files import write_atomically
from abstain.runtime.text import to_csv


def write_results(folder: SweepFolder) -> None:
    with folder.locked():
        content = to_csv(result_rows(folder, folder.read()))
        try:
            write_atomically(folder.path / RESULTS, content)
        except PermissionError:  # on Windows, while another program has it open
            warn(
                f"{folder.path / RESULTS} cannot be replaced, and is out of date. Close any "
                "spreadsheet that has it open, and run the sweep again to renew it."
            )


def result_rows(folder: SweepFolder, manifest: Manifest) -> list[dict[str, Any]]:
    """Return one row for each trial: its outcome, swept keys and other settings that differ."""
    trials = list(manifest.trials.values())
    shown = with_shown_names([settings_of(trial.config) for trial in trials])
    settings = dict(zip(manifest.trials, shown, strict=True))
    keys = ["method", "cost", "seed", *map(plain_key, manifest.swept)]
    if "costs" in keys:  # `settings_of` leaves out the name of the costs file
        for trial in trials:
            settings[trial.name]["costs"] = trial.config.get("costs", {}).get("file")
    for source in dict.fromkeys(trial.source for trial in trials):
        keys += varying([settings[trial.name] for trial in trials if trial.source == source])
    search = manifest.search
    places = _places(search) if search else {}
    standings = Standings(folder, search, manifest.trials) if search else None
    return [
        {"trial": trial.name, "config": trial.source}
        | {key: settings[trial.name].get(key) for key in keys}
        | places.get(trial.name, {})
        | _outcome(folder, trial, standings)
        for trial in trials
    ]


def _places(search: SearchRecord) -> dict[str, dict[str, Any]]:
    """Return, for each trial of a search, its setting's values and number, and if it was chosen."""
    return {
        name: setting.values | {"setting": position, "chosen": position == study.chosen}
        for study in search.studies
        for position, setting in enumerate(study.settings)
        for name in setting.trials.values()
    }


def _outcome(folder: SweepFolder, trial: Trial, standings: Standings | None) -> dict[str, Any]:
    status: str = folder.status(trial)
    error = None
    result: dict[str, Any] = {}
    score = None
    if status == "failed":
        error = folder.failure(trial)
    elif status == "finished":
        try:
            score = standings.score(trial.name) if standings else None
            is_discarded = score and folder.score(trial).is_file()
            result = vars(score) if is_discarded else Run(folder.run(trial)).result()
            error = result.get("error")
            status = "diverged" if error else status
        except InputError as read_error:
            status = "failed"
            error = str(read_error)
    metrics = {
        f"{split}_{name}": (result.get(split) or {}).get(name)
        for split in ("test", "val")
        for name in (*METRICS, "aurc", "augrc", "excess_risk")
    }
    if standings:
        metric = standings.search.metric
        metrics[f"val_{metric}"] = score.value(metric) if score else None
    return {"status": status, **metrics, "seconds": result.get("seconds"), "error": error}
