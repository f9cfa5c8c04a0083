"""Logging an overview of a sweep's results to W&B."""

from abstain.config.identity import grouped
from abstain.decisions.summary import METRICS
from abstain.reports.entries import read_entries
from abstain.reports.rows import cost_series, make_blocks, make_rows
from abstain.reports.tables.records import to_records
from abstain.runs.sweep_folder import SweepFolder
from abstain.tracking.overview import log_sweep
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
            log_sweep(tracked[-1], folder.path, manifest.id, to_records(blocks), plots)
