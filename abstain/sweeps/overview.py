"""Logging an overview of a sweep's results to W&B, and the winners of a search."""

from abstain.config.identity import grouped
from abstain.decisions.summary import METRICS, reported_split
from abstain.reports.entries import read_entries
from abstain.reports.rows import cost_series, make_blocks, make_rows
from abstain.reports.tables.records import to_records
from abstain.runs.run import Run
from abstain.runs.search_record import SearchRecord
from abstain.runs.sweep_folder import Manifest, SweepFolder
from abstain.sweeps.results import result_rows
from abstain.tracking.overview import SearchTrials, log_sweep
from abstain.tracking.run import log_finished_run
from abstain.tracking.session import is_on


def log_overview(folder: SweepFolder) -> None:
    """Log the results table and the plots of each metric against the cost.

    Nothing is logged unless W&B is on for some trial and some results are finished.
    """
    manifest = folder.read()
    sections = (trial.config["wandb"] for trial in manifest.trials.values())
    tracked = list(filter(is_on, sections))
    if not tracked:
        return
    blocks = make_blocks(make_rows(read_entries(folder.path)))
    plots = {}
    for group in grouped(blocks, lambda block: block.data):
        rows = [row for block in group for row in block.rows]
        for name in METRICS:
            points = []
            for series in cost_series(rows):
                for row in series:
                    value = row.metric(name)
                    if value:
                        points.append([row.cost, value.mean, row.label])
            plots[group[0].data, name] = points
    if any(block.finished for block in blocks):
        with folder.locked("overview"):
            search = None
            if manifest.search:
                _log_winners(folder, manifest, manifest.search)
                search = _search_trials(folder, manifest, manifest.search)
            log_sweep(tracked[-1], folder.path, manifest.id, to_records(blocks), plots, search)


def _log_winners(folder: SweepFolder, manifest: Manifest, search: SearchRecord) -> None:
    """Log the winners that have trained in a stack, where it was not yet known that they win."""
    chosen = [study.settings[study.chosen] for study in search.studies if study.chosen]
    for name in (name for setting in chosen for name in setting.trials.values()):
        trial = manifest.trials[name]
        run = Run(folder.run(trial))
        if run.finished and not (run.folder / "wandb").exists():
            result = run.result()
            split = reported_split(result)
            log_finished_run(trial.config, run, result, {split: run.outputs(split)}, False)


def _search_trials(folder: SweepFolder, manifest: Manifest, search: SearchRecord) -> SearchTrials:
    """Return each trial's settings and score. Nothing else of a row of results.csv is sent."""
    keys = list(dict.fromkeys(key for study in search.studies for key in study.space))
    columns = ["trial", "config", "method", "cost", "seed", "setting", "chosen", "status", *keys]
    metric = f"val_{search.metric}"
    rows = [
        {column: row.get(column) for column in (*columns, metric)}
        for row in result_rows(folder, manifest)
    ]
    return SearchTrials(rows, metric, keys)
