"""A sweep's results, handed to W&B for its overview."""

from abstain.config.identity import grouped
from abstain.decisions.summary import METRICS
from abstain.reports.entries import read_entries
from abstain.reports.rows import cost_series, make_blocks, make_rows
from abstain.reports.tables.records import to_records
from abstain.runs.sweep_folder import SweepFolder
from abstain.tracking.overview import log_sweep
from abstain.tracking.session import is_on


def log_overview(folder: SweepFolder) -> None:
    """Send the table and the plots against the cost, if any trial is tracked and has finished."""
    manifest = folder.read()
    sections = (trial.config["wandb"] for trial in manifest.trials.values())
    if not (tracked := list(filter(is_on, sections))):
        return
    blocks = make_blocks(make_rows(read_entries(folder.path)))
    plots = {
        (group[0].data, name): [
            [row.cost, value.mean, row.label]
            for series in cost_series([row for block in group for row in block.rows])
            for row in series
            if (value := row.metric(name))
        ]
        for group in grouped(blocks, lambda block: block.data)
        for name in METRICS
    }
    if any(block.finished for block in blocks):
        with folder.locked("overview"):
            log_sweep(tracked[-1], folder.path, manifest.id, to_records(blocks), plots)
