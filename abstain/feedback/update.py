"""A new run from an old one and newly labelled rows, and how the two compare on others."""

import hashlib
import textwrap
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abstain.config.imports import require_trust, search_for_trusted
from abstain.decisions.costs import Costs
from abstain.deploy.trained import open_model
from abstain.feedback.batch import NewBatch, read_batch
from abstain.feedback.new_rule import write_new_rule
from abstain.feedback.retraining import write_tables
from abstain.feedback.sampling import Sample, draw_sample
from abstain.metrics.summary import METRICS
from abstain.runs.run import Run
from abstain.runtime.errors import AbstainWarning, InputError, warn
from abstain.runtime.text import text_table
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.names import select
from abstain.tables.parser import ColumnParser


@dataclass(frozen=True)
class Comparison:
    """The two runs' metrics on rows that neither has seen. `half` is that of a 95% interval."""

    folder: Path
    rows: int
    old: dict[str, float | None]
    new: dict[str, float | None]
    difference: float
    half: float
    note: str

    def text(self, costs: Costs) -> str:
        lines = [
            [
                name,
                costs.with_unit(each["abstention_loss"] or 0),
                *("-" if x is None else f"{x:.2%}" for x in list(each.values())[1:]),
            ]
            for name, each in (("old", self.old), ("new", self.new))
        ]
        table = text_table(["", costs.heading, "error when answering", "rejection ratio"], lines)
        verdict = "Chance may explain that."
        if abs(self.difference) > self.half:
            verdict = "The new run is cheaper." if self.difference < 0 else "Keep the old run."
        gap = (
            f"New less old: {costs.number(self.difference)} ± {costs.number(self.half)}. {verdict}"
        )
        title = f"On {self.rows:,} labelled rows that neither has seen:"
        return "\n\n".join([title, table, f"{gap}\n{textwrap.fill(self.note, 100)}"])


def update_run(
    run: Run,
    path: Path,
    folder: Path | None,
    retrain: bool,
    audit: float | None,
    hints: Hints,
    trust: Collection[str],
) -> Comparison:
    """Make the new run, or find it if the same command has made it. The old one is only read."""
    model, config = open_model(run, False, trust), run.config()
    _check(run, retrain)
    data = config["data"]["init_args"]
    group, time = (data.get(f"{key}_column") for key in ("group", "time"))
    batch = read_batch(run, model, path, hints, [each for each in (group, time) if each])
    groups = select(batch.cells, [group], batch.name)[group] if group else None
    sample = draw_sample(batch, audit, config["seed"], groups, _times(batch, time, hints))

    parts = batch.prints, batch.outputs.target.numpy(), sample.weights, np.array([retrain])
    digest = hashlib.sha256(b"".join(each.tobytes() for each in parts))
    digest.update(run.weights_checksum().encode())
    old = run.folder.resolve()
    new = Run(folder or old.with_name(f"{old.name}-updated-{digest.hexdigest()[:8]}"))
    if new.folder.resolve().is_relative_to(old):
        raise InputError(f"{run.folder} is to stay as it is. Give a --run_dir outside it.")
    if retrain:
        _retrain(run, path, hints, batch, sample, new, digest.hexdigest()[:16], trust)
    elif not (new.finished and new.config().get("updated") == digest.hexdigest()[:16]):
        write_new_rule(run, run.model(trust), batch, sample, new.folder, digest.hexdigest()[:16])
    with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # it has been read once
        again = read_batch(new, open_model(new, False, trust), path, hints)
    if run.certificate_numbers():
        warn("the old run's certificates do not carry over. Certify the new one.")
    return _compare(batch, again, sample, new.folder)


def _check(run: Run, retrain: bool) -> None:
    config = run.config()
    if unfit := [key for key in ("pu", "expert") if key in config]:
        kind = "PU data" if unfit == ["pu"] else "an expert"
        raise InputError(f"a run with {kind} cannot be updated. Add the rows to its data, and fit.")
    if retrain and (config["data"]["class_path"] != "table" or "ensemble" in config):
        raise InputError(
            "--retrain is for a run of --config table. Leave it out for a new rule, or add the "
            "samples to the run's data, and fit."
        )


def _times(batch: NewBatch, column: str | None, hints: Hints) -> np.ndarray | None:
    if not column:
        return None
    cells = select(batch.cells, [column], batch.name)
    times = ColumnParser(batch.name, hints).typed(cells, {column: kind_of(cells[column])})[column]
    if times[batch.labelled].isna().any() or times.dtype.kind not in "fM":
        raise InputError(f"each labelled row of {batch.name} needs a date or number in {column!r}.")
    return times.to_numpy()


def _retrain(
    run: Run,
    path: Path,
    hints: Hints,
    batch: NewBatch,
    sample: Sample,
    new: Run,
    digest: str,
    trust: Collection[str],
) -> None:
    from abstain.training.fit import fit  # a new rule needs no Lightning

    search_for_trusted(trust, [*run.config()["import_path"], str(Path.cwd())])
    require_trust([run.config()], trust)
    if not new.started:
        config = write_tables(run, path, hints, batch, sample, new.folder, digest)
    elif digest not in (config := new.config())["data"]["init_args"].get("path", ""):
        raise InputError(f"{new.folder} holds another run. Give another --run_dir.")
    fit(config, new.folder)


def _compare(old: NewBatch, new: NewBatch, sample: Sample, folder: Path) -> Comparison:
    weights = sample.weights[sample.compared] / sample.weights[sample.compared].sum()
    paid, metrics = [], []
    for batch in (old, new):
        outputs = batch.outputs.rows(sample.compared)
        paid.append(outputs.paid(batch.prices).numpy())
        answered, wrong = weights * ~outputs.decision().abstain.numpy(), outputs.wrong.numpy()
        error = float(answered @ wrong / answered.sum()) if answered.any() else None
        values = float(weights @ paid[-1]), error, max(0, 1 - float(answered.sum()))
        metrics.append(dict(zip(METRICS, values, strict=True)))
    gaps = paid[1] - paid[0]
    half = 1.96 * np.sqrt(np.square(weights * (gaps - weights @ gaps)).sum())
    rows, difference = len(weights), float(weights @ gaps)
    return Comparison(folder, rows, metrics[0], metrics[1], difference, float(half), sample.note)
