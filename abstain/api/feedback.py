"""`abstain monitor` and `abstain update` as functions."""

import os
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from abstain.api.run import Folder, as_run
from abstain.decisions.budget import parse_share
from abstain.feedback.monitor import Monitor, monitor_run
from abstain.feedback.update import update_run
from abstain.runtime.process import isolated
from abstain.tables.delimited import Hints


def monitor(
    run: Folder,
    data: Any,
    *,
    certified: bool | None = None,
    state: Folder | None = None,
    output: Folder | None = None,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any]:
    """Judge a batch of new rows, and return what `abstain monitor --json` prints.

    Args:
        run: a run, or its folder.
        data: a table, its file, or a folder of images.
        certified: watch the latest certificate's rule. By default it does if there is one.
        state: the file with the labels' evidence. By default one in the run's monitor/.
        output: the page. By default one there too.
        trust: the modules of the run's own code that may be imported.
        hints: `encoding`, `sheet`, `decimal` and `date_order`, for a table.

    Example:
        >>> monitor("runs/biopsies", "march.csv")["alarm"]  # doctest: +SKIP
    """
    data = Path(data) if isinstance(data, os.PathLike) else data
    with as_run(run, trust).opened() as (stored, trusted):
        watching, files = Monitor(stored, certified, trusted), (_path(state), _path(output))
        return monitor_run(watching, data, Hints(**hints, prefix=""), *files)[0].to_dict()


def update(
    run: Folder,
    data: Folder,
    run_dir: Folder | None = None,
    *,
    retrain: bool = False,
    audit: float | str | None = None,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any]:
    """Make a new run as `abstain update` does. Return its `folder`, and `old` and `new` metrics.

    Args:
        run: a run, or its folder.
        data: the path of new rows, with the labels that are known.
        run_dir: the new run's folder. By default one beside the old.
        retrain: train again on the old rows and the new. Otherwise only the rule is new.
        audit: the audit's share, if the data lacks the unlabelled rows.
        trust: the modules of the run's own code that may be imported.
        hints: `encoding`, `sheet`, `decimal` and `date_order`, for a table.

    Example:
        >>> update("runs/biopsies", "march.csv")["difference"]  # doctest: +SKIP
    """
    with as_run(run, trust).opened() as (stored, trusted), isolated():
        share, reading = (
            None if audit is None else parse_share(audit, "--audit"),
            Hints(**hints, prefix=""),
        )
        return asdict(
            update_run(stored, Path(data), _path(run_dir), retrain, share, reading, trusted)
        )


def _path(given: Folder | None) -> Path | None:
    return Path(given) if given else None
