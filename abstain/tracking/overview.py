"""Logging a sweep's results table and its plots against the cost, as an extra W&B run."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.decisions.summary import METRICS
from abstain.runtime.files import write_atomically
from abstain.runtime.text import format_value, to_csv
from abstain.tracking.session import Session

# For each data set and metric, the points [cost, mean, method] of its plot.
Plots = Mapping[tuple[str, str], list[Any]]


@dataclass(frozen=True)
class SearchTrials:
    """A row for each trial of a search. `metric` and the searched `keys` name columns of them."""

    rows: Sequence[Config]
    metric: str
    keys: Sequence[str]


def log_sweep(
    settings: Config,
    folder: Path,
    sweep_id: str,
    records: Sequence[Config],
    plots: Plots,
    search: SearchTrials | None = None,
) -> None:
    """Log the table and plots to the sweep's group, unless this table was the last one logged."""
    digest_file = folder / "wandb" / "overview.sha256"
    text = to_csv(records) + (to_csv(search.rows) if search else "")
    digest = hashlib.sha256(text.encode()).hexdigest()
    if digest_file.is_file() and digest_file.read_text() == digest:
        return
    session = Session()
    name = f"{folder.resolve().name}-overview"
    init = {"id": f"overview-{sweep_id}", "name": name, "job_type": "overview"}
    with session.opened(settings, folder, **init), session.ignoring_failure():
        if session.run:
            panels = _search_panels(search) if search else {}
            session.run.log({"sweep/table": _table(records), **_plots(plots), **panels})
            write_atomically(digest_file, digest)


def _table(records: Sequence[Config]) -> Any:
    """Make a W&B table. A W&B column has one type, so columns with non-numbers become text."""
    import wandb

    columns = {key: [record[key] for record in records] for key in records[0]}
    for key, values in columns.items():
        if not {type(value) for value in values} <= {int, float, type(None)}:
            columns[key] = [None if value is None else format_value(value) for value in values]
    return wandb.Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _search_panels(search: SearchTrials) -> dict[str, Any]:
    """Return the table of all trials, and a plot of the metric against each numeric key."""
    import wandb

    panels = {"search/trials": _table(search.rows)}
    metric = _axis_name(search.metric)
    scored = [row for row in search.rows if row[search.metric] is not None]
    for key in search.keys:
        name = _axis_name(key)
        numeric = [row for row in scored if type(row[key]) in (int, float)]
        points: list[Any] = [[row[key], row[search.metric], row["method"]] for row in numeric]
        if points:
            table = wandb.Table([name, metric, "method"], points)
            panels[f"search/{name}"] = wandb.plot.scatter(
                table, name, metric, title=f"{search.metric} against {key}"
            )
    return panels


def _axis_name(column: str) -> str:
    return column.replace(".", "_")  # W&B's charts read a dot as a path


def _plots(plots: Plots) -> dict[str, Any]:
    import wandb

    return {
        f"sweep/{re.sub(r'[^A-Za-z0-9]', '_', data)}_{metric}": wandb.plot.line(
            wandb.Table(["cost", metric, "method"], points),
            "cost",
            metric,
            stroke="method",
            title=f"{data}: test {METRICS[metric]} against c",
        )
        for (data, metric), points in plots.items()
        if points
    }
