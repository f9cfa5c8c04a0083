"""`abstain monitor` as a function."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from abstain.api.load import open_exported
from abstain.api.run import Folder, opened, optional_path
from abstain.deploy.labelled import TrainingRows
from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.monitor.checks import Monitor
from abstain.deploy.monitor.findings import Findings, require_free
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.scoring.loading import open_model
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
        run: a run, its folder, or an exported ONNX file.
        data: a table, its file, or a folder of images.
        certified: watch the latest certificate's rule. By default it does if there is one.
        state: the file with the labels' evidence. By default one in the run's monitor/, or for
            model.onnx in the folder model.monitor beside it.
        output: the page. By default one there too.
        trust: the modules of the run's own code that may be imported.
        hints: `encoding`, `sheet`, `decimal` and `date_order`, for a table.

    Example:
        >>> monitor("runs/biopsies", "march.csv")["alarm"]  # doctest: +SKIP
    """
    return monitor_batch(run, data, certified, state, output, trust, hints).to_dict()


def monitor_batch(
    run: Folder,
    data: Any,
    certified: bool | None,
    state: Folder | None,
    output: Folder | None,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> Findings:
    """Do the work of `monitor`: judge the batch, and write the page."""
    page = optional_path(output)
    with opened(run, trust) as (stored, trusted):
        watcher = open_monitor(stored.folder, certified, trusted)
        if page:
            require_free(page)
        batch = Path(data) if isinstance(data, os.PathLike) else data
        findings = watcher.judge(batch, Hints(**hints), optional_path(state))
        try:
            findings.write_page(page or watcher.folder / "report.html")
        except InputError as error:  # which must not hide an alarm
            if page and not findings.alarms:
                raise
            warn(str(error))
    return findings


def open_monitor(path: Path, certified: bool | None, trust: Collection[str]) -> Monitor:
    """Return the monitor of a run or an ONNX file. By default it watches any certificate's rule."""
    if path.is_file():
        return _monitor_of_file(path, certified, trust)
    run = Run(path)
    run.require_finished()
    if certified is None:
        certified = bool(run.certificate_numbers())
    model = open_model(run, certified, trust)
    baseline = Baseline.of(run, model.policy.thresholds)
    return Monitor(str(path), path / layout.MONITOR, model, baseline, TrainingRows.of(run))


def _monitor_of_file(path: Path, certified: bool | None, trust: Collection[str]) -> Monitor:
    model = open_exported(path, bool(certified), trust)
    if certified is False and model.is_certified:
        raise InputError(
            f"{path} holds only its certificate's rule. To watch the run's own, give its folder."
        )
    stored = model.scorer.metadata["baseline"]
    if stored is None:
        raise InputError(
            f"{path} is from an earlier release, and holds nothing to compare a batch with. Export "
            "the run again, or give its folder."
        )
    baseline = Baseline.model_validate(stored)
    return Monitor(str(path), path.with_suffix(".monitor"), model, baseline, TrainingRows())
