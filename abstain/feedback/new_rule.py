"""A run with the old network, and a rule that is fitted to new rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from abstain.decisions.thresholds import best_threshold_by_row, finite_threshold
from abstain.deploy.trained import TrainedModel
from abstain.feedback.batch import NewBatch
from abstain.feedback.sampling import FEWEST_LABELS, Sample
from abstain.metrics.summary import Outputs, summarise
from abstain.networks.calibration import Calibration
from abstain.runs.guarding import fit_guard
from abstain.runs.model import Model
from abstain.runs.run import Run
from abstain.runs.writer import started
from abstain.tables.spread import describe_columns


@torch.no_grad()
def write_new_rule(
    run: Run, model: Model, batch: NewBatch, sample: Sample, folder: Path, digest: str
) -> None:
    """Fit the rule of `model`, a copy of the run's, to the sample, and write it."""
    learnt, guard, before = sample.learnt, model.guard, model.description.threshold
    model.calibration = model.guard = None
    model.description = replace(model.description, threshold=0.0)
    fused = TrainedModel(model).fused
    parts = zip(*(model.decide(each, fused) for each in batch.inputs.split(256)), strict=True)
    scores, acceptance = map(torch.cat, parts)
    raw = replace(batch.outputs, scores=scores, acceptance=acceptance, answer=None)
    model.guard = guard
    known = learnt & (raw.target < raw.scores.shape[1]).numpy()
    log_p = None if model.confidence else model.surrogate.log_probabilities(raw.scores)
    if log_p is not None:
        model.calibration = Calibration(raw.scores.shape[1])
        model.calibration.fit(log_p[known], raw.target[known])
        model.description = replace(model.description, calibrated=True)
        outputs, choice = model.settled({"all": raw}, fit=False)["all"], "The probabilities are"
    else:
        threshold = _threshold(raw.rows(learnt), batch, sample)
        if sample.fair is None:  # so nothing is known of the rows that it answered
            threshold = min(threshold, before)
        model.description = replace(model.description, threshold=threshold)
        outputs, choice = raw.shifted(threshold), "The threshold is"
    if guard:  # what people have now labelled is familiar
        inputs, val = batch.inputs[learnt], outputs.rows(learnt)
        guard.widen(fit_guard(model.description.data, inputs, inputs, val, batch.prices)[0])
        outputs = outputs.guarding(guard(batch.inputs))

    fair = sample.fair if sample.fair is not None else np.zeros_like(learnt)
    enough = (fair & learnt).sum() >= FEWEST_LABELS / 2
    splits = {"val": outputs.rows(fair & learnt if enough else learnt)}
    splits |= (
        {"test": outputs.rows(fair & sample.compared)}
        if enough and (fair & sample.compared).any()
        else {}
    )
    notes = [f"Its rule is from {batch.name}, and its network from {run.folder}.", sample.note]
    result = run.result() | summarise(splits, batch.prices)
    result |= {"classes": list(batch.prices.classes), "notes": notes}
    result |= {"choices": [f"{choice} fitted anew on {learnt.sum():,} newly labelled rows."]}
    config, record = run.config() | {"updated": digest}, run.record()
    with started(Run(folder), config, record["data"], record["sources"], run.revision()) as writer:
        if result["epochs"]:
            writer.inherit_epochs(run)
        columns, rows = model.description.data.columns, fair | (not batch.labelled.all())
        if columns:
            described = batch.inputs.numpy()[rows if enough else slice(None)]
            writer.add_reference(describe_columns(described, columns))
        writer.add_samples(np.concatenate([run.seen(), batch.prints[learnt]]), {})
        writer.finish(model, splits, result)


def _threshold(learnt: Outputs, batch: NewBatch, sample: Sample) -> float:
    weights = torch.from_numpy(sample.weights[sample.learnt])
    paid = (weights * learnt.refusing(each).paid(batch.prices) for each in (False, True))
    return finite_threshold(best_threshold_by_row(learnt.acceptance, *paid), learnt.acceptance)
