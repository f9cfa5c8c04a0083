"""`abstain monitor` as a function."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from abstain.api.load import open_exported
from abstain.api.run import Folder, opened, optional_path
from abstain.deploy.labelled import RowReader, ScoredRows
from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.monitor.checks import Monitor
from abstain.deploy.monitor.findings import Findings, require_free
from abstain.deploy.sampled import deployed_certificate, parse_labels
from abstain.deploy.segments import certified_columns, min_rows_of
from abstain.deploy.training_rows import TrainingRows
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
    labels: str | None = None,
    id: str | None = None,
    by: str | None = None,
    state: Folder | None = None,
    output: Folder | None = None,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any]:
    """Check a batch of new rows for drift and for broken promises, as `abstain monitor` does.

    Args:
        run: a run, its folder, or an exported ONNX file.
        data: a DataFrame, a table's file, or a folder of images.
        certified: pass True to check the latest certificate's rule, or False to check the run's own
            rule. The default is the rule that decided on the rows, as their column `rule` or
            `abstain` shows. Without those columns, it is the latest certificate's rule, if any.
        labels: pass "random" to declare that the labelled rows were chosen at random.
        id: the column that identifies each case. By default a case is identified by its inputs.
        by: a column for each of whose segments to compute the figures. If the certificate makes
            promises for each segment, its column is the default.
        state: the file that accumulates the evidence from labels over all batches. By default it is
            in the run's monitor/ folder. For model.onnx, that folder is model.monitor/.
        output: the HTML page to write. By default it goes in that same default folder.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.
        hints: how to read a table's file, where abstain cannot tell: `encoding`, `sheet`, `decimal`
            and `date_order`.

    Returns:
        The dict that `abstain monitor --json` prints. Its "alarm" says whether any check has
        failed.

    Example:
        >>> monitor("runs/biopsies", "march.csv")["alarm"]  # doctest: +SKIP
    """
    findings = monitor_batch(run, data, certified, labels, id, by, state, output, trust, hints)
    return findings.to_dict()


def monitor_batch(
    run: Folder,
    data: Any,
    certified: bool | None,
    labels: str | None,
    id_column: str | None,
    by: str | None,
    state: Folder | None,
    output: Folder | None,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> Findings:
    """Do the work of `monitor`: judge the batch, and write the page."""
    page = optional_path(output)
    with opened(run, trust) as (stored, trusted):
        declared_random = parse_labels(labels)
        if page:
            require_free(page)
        batch = Path(data) if isinstance(data, os.PathLike) else data
        opening = _open_file if stored.folder.is_file() else _open_run
        watcher, rows = opening(
            stored.folder, batch, certified, id_column, by, trusted, Hints(**hints)
        )
        findings = watcher.judge(rows, declared_random, id_column, optional_path(state), by)
        try:
            findings.write_page(page or watcher.folder / "report.html")
        except InputError as error:  # which must not hide an alarm
            if page and not findings.alarms:
                raise
            warn(str(error))
    return findings


def _open_run(
    path: Path,
    data: Any,
    certified: bool | None,
    id_column: str | None,
    by: str | None,
    trust: Collection[str],
    hints: Hints,
) -> tuple[Monitor, ScoredRows]:
    """Score the batch with a run, and return the monitor of the rule that is to be watched."""
    run = Run(path)
    model = open_model(run, trust=trust)
    certificate = run.latest_certificate() if certified else None
    training = TrainingRows.of(run)
    lineage = run.record().lineage
    columns = certified_columns(run)
    reader = RowReader(
        model, training, hints, run.group_column(), id_column, columns, lineage=lineage, by=by
    )
    rows = reader.read(data)
    if certified is None:
        certificate = deployed_certificate(run, rows)
        if certificate is None and run.certificate_numbers():
            warn(
                "the run's own rule decided on these rows, so no certificate's promise is watched. "
                "To apply one, add --certified to predict."
            )
    model = model.with_certificate(certificate)
    baseline = Baseline.of(run, model.policy.thresholds)
    return Monitor(str(path), path / layout.MONITOR, model, baseline, min_rows_of(run)), rows


def _open_file(
    path: Path,
    data: Any,
    certified: bool | None,
    id_column: str | None,
    by: str | None,
    trust: Collection[str],
    hints: Hints,
) -> tuple[Monitor, ScoredRows]:
    """Do the same for an ONNX file, which holds only one rule."""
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
    columns = [model.certificate.by] if model.certificate and model.certificate.by else []
    reader = RowReader(
        model,
        TrainingRows(),
        hints,
        baseline.group_column,
        id_column,
        columns,
        lineage=[baseline.run_id],
        by=by,
    )
    return Monitor(str(path), path.with_suffix(".monitor"), model, baseline), reader.read(data)
