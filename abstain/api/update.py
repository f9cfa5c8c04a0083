"""`abstain update` as a function."""

import hashlib
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from abstain.api.run import Folder, opened
from abstain.config.imports import require_trust, search_for_trusted
from abstain.decisions.budget import parse_share
from abstain.decisions.costs import Prices
from abstain.decisions.guard import Guard
from abstain.decisions.sample import LabelledSample
from abstain.deploy.answers.model import AnswersModel
from abstain.deploy.answers.update import update_answers
from abstain.deploy.labelled import RowReader, ScoredRows
from abstain.deploy.sampled import deployed_certificate, parse_labels
from abstain.deploy.training_rows import TrainingRows
from abstain.deploy.update.compare import UpdateComparison, compare_runs
from abstain.deploy.update.new_rule import write_new_rule
from abstain.deploy.update.retraining import write_tables
from abstain.deploy.update.sampling import UpdateSplit, sample_for_update, split_for_update
from abstain.deploy.workload import Workload, usual_outcomes
from abstain.runs.run import Run
from abstain.runtime.errors import AbstainWarning, InputError, warn
from abstain.runtime.process import importing_torch, training_context
from abstain.scoring.loading import open_model
from abstain.tables.delimited import Hints
from abstain.tables.extremes import Rounding
from abstain.tables.schema import Schema


def update(
    run: Folder,
    data: Folder,
    run_dir: Folder | None = None,
    *,
    retrain: bool = False,
    audit: float | str | None = None,
    labels: str | None = None,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any]:
    """Make a new run from a run and newly labelled rows, as `abstain update` does.

    Args:
        run: a run, or its folder. It is not changed.
        data: the path of the new rows, with whichever labels are known.
        run_dir: the new run's folder. By default it is beside the old one.
        retrain: train again on the old and the new rows. By default only the decision rule is
            refitted.
        audit: the share of the rows that was audited. It is needed if `data` holds only the
            labelled rows.
        labels: pass "random" to declare that the labelled rows were chosen at random.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.
        hints: how to read a table's file, where abstain cannot tell: `encoding`, `sheet`, `decimal`
            and `date_order`.

    Returns:
        A dict with the new run's "folder", and the "old" and "new" metrics. Its "difference" is the
        new run's cost minus the old run's. "low" and "high" are the ends of that difference's 95%
        interval, or None if the labelled rows may not be a fair sample.

    Example:
        >>> update("runs/biopsies", "march.csv")["difference"]  # doctest: +SKIP
    """
    comparison = update_run(run, data, run_dir, retrain, audit, labels, trust, hints)
    keys = "folder", "rows", "old", "new", "difference", "low", "high", "note"
    return {key: getattr(comparison, key) for key in keys}


def update_run(
    run: Folder,
    data: Folder,
    run_dir: Folder | None,
    retrain: bool,
    audit: float | str | None,
    labels: str | None,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> UpdateComparison:
    """Make the new run, or find it if the same call has made it. The old run is only read."""
    with opened(run, trust) as (old, trusted):
        audited_share = None if audit is None else parse_share(audit, "--audit")
        declared_random = parse_labels(labels)
        path = Path(data)
        reading = Hints(**hints)
        model = open_model(old, trust=trusted)
        config = old.config()
        _require_updatable(old, retrain)
        time = config["data"]["init_args"].get("time_column")
        reader = RowReader(
            model,
            TrainingRows.of(old),
            reading,
            old.group_column(),
            columns=[time] if time else [],
            lineage=old.record().lineage,
        )
        rows = reader.read(path)
        certificate = deployed_certificate(old, rows)
        thresholds = model.with_certificate(certificate).policy.thresholds
        usual = Workload.of(usual_outcomes(old, thresholds))
        sampled = sample_for_update(rows, thresholds, usual, declared_random, audited_share)
        split = split_for_update(rows, sampled, audited_share, config["seed"], time, reading)

        digest = _digest(old, rows, split, retrain)
        new = Run(_new_folder(old, run_dir, digest))
        if old.certificate_numbers():
            column = certificate.by if certificate else None
            again = f", with --by {column!r} again" if column else ""
            warn(f"the old run's certificates do not carry over. Certify the new one{again}.")
        if isinstance(model, AnswersModel):
            return update_answers(
                old, model, certificate, path, hints, rows, split, new.folder, digest
            )
        if retrain:
            _retrain(old, new, path, reading, rows, split, digest, trusted)
        elif not (new.finished and new.config().get("updated") == digest):
            write_new_rule(old, model, rows, split, new.folder, digest, path, hints, _fit_guard)
        with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said once already
            rescored = replace(reader, model=open_model(new, trust=trusted)).read(path)
        return compare_runs(rows, certificate, rescored, split, new.folder)


def _require_updatable(run: Run, retrain: bool) -> None:
    config = run.config()
    for key, kind in (("pu", "PU data"), ("expert", "an expert")):
        if key in config:
            raise InputError(
                f"a run with {kind} cannot be updated. Add the new rows to its data, and run "
                "`abstain fit`."
            )
    is_table_run = config["data"]["class_path"] == "table"
    if retrain and (not is_table_run or run.model_record().scorer.kind == "mean"):
        raise InputError(
            "--retrain works only for a run of --config table. Leave it out to refit just the "
            "decision rule, or add the new samples to the run's data and run `abstain fit`."
        )


def _digest(run: Run, rows: ScoredRows, split: UpdateSplit, retrain: bool) -> str:
    """Return a digest of all that decides the new run, so that the same call finds it again."""
    arrays = rows.hashes, rows.sample.target, split.weights, np.array([retrain])
    content = b"".join(array.tobytes() for array in arrays) + run.checksum().encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _new_folder(run: Run, run_dir: Folder | None, digest: str) -> Path:
    old = run.folder.resolve()
    folder = Path(run_dir) if run_dir else old.with_name(f"{old.name}-updated-{digest[:8]}")
    if folder.resolve().is_relative_to(old):
        raise InputError(f"the old run must stay as it is. Give a --run_dir outside {run.folder}.")
    return folder


def _fit_guard(
    schema: Schema, sample: LabelledSample, prices: Prices, like: Guard, rounding: Rounding
) -> Guard:
    from abstain.scoring.guarding import fit_guard  # a run with a guard has loaded torch already

    assert sample.predictions.features is not None
    unimportant = dict.fromkeys(np.flatnonzero(like.scale == 0).tolist(), 0.0)
    guard, _ = fit_guard(schema, sample.predictions.features, sample, prices, unimportant, rounding)
    return guard


def _retrain(
    old: Run,
    new: Run,
    path: Path,
    hints: Hints,
    rows: ScoredRows,
    split: UpdateSplit,
    digest: str,
    trust: Collection[str],
) -> None:
    with importing_torch():
        from abstain.training.fit import fit

    with training_context():
        search_for_trusted(trust, [*old.config()["import_path"], str(Path.cwd())])
        require_trust([old.config()], trust)
        if new.started:
            config = new.config()
            if digest not in config["data"]["init_args"].get("path", ""):
                raise InputError(f"{new.folder} holds another run. Give another --run_dir.")
        else:
            config = write_tables(old, path, hints, rows, split, new.folder, digest)
        fit(config, new.folder, parent=old)
