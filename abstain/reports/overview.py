"""A sweep's table, and its plots against the cost, as one more W&B run in the sweep's group."""

import hashlib
import re
from typing import Any

from abstain.files import write_atomically
from abstain.reports.entries import read_entries
from abstain.reports.rows import Block, cost_series, grouped, make_blocks, make_rows
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import NAMES
from abstain.spreadsheets import as_text, to_csv
from abstain.sweeps.folder import SweepFolder
from abstain.tracking.session import Session, is_on


def log_overview(folder: SweepFolder) -> None:
    """It does nothing if the table is as it was last logged."""
    manifest = folder.read()
    mirrored = [each.config["wandb"] for each in manifest.trials.values()]
    if not (mirrored := list(filter(is_on, mirrored))):
        return
    blocks = make_blocks(make_rows(read_entries(folder.path)))
    records, logged = to_records(blocks), folder.path / "wandb" / "overview.sha256"
    digest = hashlib.sha256(to_csv(records).encode()).hexdigest()
    session, name = Session(), f"{folder.path.resolve().name}-overview"
    with folder.locked("overview"):
        stale = not logged.is_file() or logged.read_text() != digest
        if stale and any(block.finished for block in blocks):
            init = {"id": f"overview-{manifest.id}", "name": name, "job_type": "overview"}
            with session.opened(mirrored[-1], folder.path, **init), session.forgiving():
                if session.run:
                    session.run.log({"sweep/table": _table(records), **_plots(blocks)})
                    write_atomically(logged, digest)


def _table(records: list[dict[str, Any]]) -> Any:
    """A column of W&B's has one type, so a setting that is not a number throughout is text."""
    import wandb

    columns = {key: [record[key] for record in records] for key in records[0]}
    for key, values in columns.items():
        if not {type(value) for value in values} <= {int, float, type(None)}:
            columns[key] = [None if value is None else as_text(value) for value in values]
    return wandb.Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _plots(blocks: list[Block]) -> dict[str, Any]:
    import wandb

    plots = {}
    for group in grouped(blocks, lambda block: block.data):
        data, lines = group[0].data, cost_series([row for block in group for row in block.rows])
        for metric, name in NAMES.items():
            points: list[Any] = [
                [row.cost, figure.mean, row.label]
                for series in lines
                for row in series
                if (figure := row.figure(metric))
            ]
            if points:
                table = wandb.Table(["cost", metric, "method"], points)
                key = f"sweep/{re.sub(r'[^A-Za-z0-9]', '_', data)}_{metric}"
                title = f"{data}: test {name} against c"
                plots[key] = wandb.plot.line(table, "cost", metric, stroke="method", title=title)
    return plots
