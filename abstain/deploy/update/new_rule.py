"""A run with the old scorer, and a policy that is fitted to new rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from abstain.decisions.costs import Prices
from abstain.decisions.guard import Guard
from abstain.decisions.policy import Policy, rule_on_probabilities
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import summarise
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.run_model import RunModel
from abstain.deploy.update.sampling import FEWEST_LABELS, UpdateSplit
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.tables.schema import Schema
from abstain.tables.spread import describe_columns

# Fits a guard to a sample's features. It needs torch, as every run with a guard does.
GuardFitter = Callable[[Schema, LabelledSample, Prices], Guard]


def write_new_rule(
    run: Run,
    model: RunModel,
    rows: ScoredRows,
    split: UpdateSplit,
    folder: Path,
    digest: str,
    fit_guard: GuardFitter,
) -> None:
    """Fit a new policy for the run's scorer, and write the new run to `folder`."""
    raw = rows.sample.with_predictions(rows.raw)
    policy = _refit(model, raw.select(split.learnt), split)
    if model.policy.guard is not None:  # rows that people have now labelled are familiar
        learnt = policy.adjust_sample(raw.select(split.learnt))
        widened = model.policy.guard.widened(fit_guard(model.schema, learnt, rows.prices))
        policy = replace(policy, guard=widened)
    final = policy.adjust_sample(raw)

    fair = np.zeros_like(split.learnt) if split.fair is None else split.fair
    enough_fair = (fair & split.learnt).sum() >= FEWEST_LABELS / 2
    outputs = {"val": final.select(fair & split.learnt if enough_fair else split.learnt)}
    if enough_fair and (fair & split.compared).any():
        outputs["test"] = final.select(fair & split.compared)

    fitted = "The threshold is" if policy.rule == "confidence" else "The probabilities are"
    result = run.result() | summarise(outputs, rows.prices)
    result["classes"] = list(rows.prices.classes)
    result["notes"] = [
        f"Its rule is from {rows.name}, and its network from {run.folder}.",
        split.note,
    ]
    result["choices"] = [f"{fitted} fitted anew on {split.learnt.sum():,} newly labelled rows."]

    reference = None
    if model.schema.columns and rows.raw.features is not None:
        # A file with unlabelled rows is a whole batch. Any other may hold too many doubtful rows.
        only_fair = enough_fair and rows.sample.labelled.all()
        features = rows.raw.features[fair] if only_fair else rows.raw.features
        reference = describe_columns(features, model.schema.columns)
    seen = np.concatenate([run.seen(), rows.hashes[split.learnt]])
    weights = model.scorer.weights()
    contents = RunContents(model.record, weights, policy, outputs, result, seen, reference)
    run.derive(folder, "updated", run.config() | {"updated": digest}, contents)


def _refit(model: RunModel, learnt: LabelledSample, split: UpdateSplit) -> Policy:
    """Calibrate the probabilities anew, or move the threshold of a scorer that has none."""
    prices = model.policy.prices
    if learnt.predictions.log_probabilities is not None and not model.record.post_hoc:
        return Policy(prices, rule_on_probabilities(prices.costs)).fit(learnt)

    # The new rows may have classes that the model lacks, and those need prices too.
    classes = [*prices.classes, *map(str, range(len(prices.classes), learnt.target.max() + 1))]
    fitted = Policy(replace(prices, classes=classes)).fit(learnt, split.weights[split.learnt])
    if split.fair is None:  # nothing is known of the rows that the old rule answered
        return Policy(prices, offset=min(fitted.offset, model.policy.offset))
    return Policy(prices, offset=fitted.offset)
