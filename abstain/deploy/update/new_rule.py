"""A run with the old scorer, and a policy that is fitted to new rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from abstain.decisions.costs import Prices
from abstain.decisions.guard import Guard
from abstain.decisions.policy import Policy, rule_on_probabilities
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import equally_likely
from abstain.decisions.summary import summarise
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.run_model import RunModel
from abstain.deploy.segments import min_rows_of
from abstain.deploy.update.sampling import FEWEST_LABELS, UpdateSplit
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.tables.checksums import file_checksum, with_amounts
from abstain.tables.extremes import Rounding
from abstain.tables.schema import Schema
from abstain.tables.spread import describe_columns

_FEWEST_TEST_ROWS = 5
# Fits a guard like the given one to a sample. It needs torch, as every run with a guard does.
GuardFitter = Callable[[Schema, LabelledSample, Prices, Guard, Rounding], Guard]


def write_new_rule(
    run: Run,
    model: RunModel,
    rows: ScoredRows,
    split: UpdateSplit,
    folder: Path,
    digest: str,
    path: Path,
    hints: Mapping[str, str],
    fit_guard: GuardFitter,
) -> None:
    """Fit a new policy for the run's scorer, and write the new run to `folder`.

    Args:
        path, hints: where the new rows are, and how they were read. `--by` reads them again.
    """
    min_rows = min_rows_of(run)
    raw = rows.sample.with_predictions(rows.raw)
    policy = _refit(model, raw.select(split.learnt), split)
    if model.policy.guard is not None:  # rows that people have now labelled are familiar
        learnt = policy.adjust_sample(raw.select(split.learnt))
        guard = model.policy.guard
        rounding = Rounding(learnt.units, min_rows)
        of_new_rows = fit_guard(model.schema, learnt, rows.prices, guard, rounding)
        policy = replace(policy, guard=guard.widened(of_new_rows))
    final = replace(policy.adjust_sample(raw), blanks=split.blanks)
    if final.group is not None:
        final = replace(final, group=final.units)  # a hash could give away a group's name

    outputs = {"val": replace(final.weighted(split.weights * split.learnt), doubt=split.doubt)}
    test = replace(split.sampled.sample(final, split.compared), doubt=split.doubt)
    if split.has_answered_rows and len(test) >= _FEWEST_TEST_ROWS:
        outputs["test"] = test

    fitted = "The threshold is" if policy.rule == "confidence" else "The probabilities are"
    result = run.result() | summarise(outputs, rows.prices)
    result["classes"] = list(rows.prices.classes)
    result["notes"] = [
        f"Its rule is from {rows.name}, and its network from {run.folder}.",
        split.note,
    ]
    result["updated_on"] = {"path": str(path.absolute()), **hints}
    result["choices"] = [f"{fitted} fitted anew on {split.learnt.sum():,} newly labelled rows."]

    reference = None
    if model.schema.columns and rows.raw.features is not None:
        random = split.sampled.sampling.random
        typical = random if random.sum() >= FEWEST_LABELS else equally_likely(split.weights)
        reference = describe_columns(
            rows.raw.features[typical],
            model.schema.columns,
            units=raw.units[typical],
            min_rows=min_rows,
        )
    hashes = with_amounts(rows.hashes, rows.raw.amounts) if model.schema.scores else rows.hashes
    seen = np.concatenate([run.seen(), hashes[split.learnt]])
    weights = model.scorer.weights()
    contents = RunContents(model.record, weights, policy, outputs, result, seen, reference)
    config = run.config() | {"updated": digest}
    checksums = [file_checksum([path])] if path.is_file() else []
    run.derive(folder, "updated", config, contents, updated_on=checksums)


def _refit(model: RunModel, learnt: LabelledSample, split: UpdateSplit) -> Policy:
    """Return a policy with the probabilities calibrated anew on the newly labelled rows.

    If the model has no probabilities, or decides by a post-hoc score, fit only the threshold.
    """
    prices = model.policy.prices
    if learnt.predictions.log_probabilities is not None and not model.record.post_hoc:
        return Policy(prices, rule_on_probabilities(prices.costs)).fit(learnt)

    # The new rows may have classes that the model lacks, and those need prices too.
    classes = [*prices.classes, *map(str, range(len(prices.classes), learnt.target.max() + 1))]
    weighted = learnt.weighted(split.learning_weights()[split.learnt])
    fitted = Policy(replace(prices, classes=classes)).fit(weighted)
    if not split.has_answered_rows:
        return Policy(prices, offset=min(fitted.offset, model.policy.offset))
    return Policy(prices, offset=fitted.offset)
