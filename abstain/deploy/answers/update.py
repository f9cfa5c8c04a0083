"""Refitting a run from answers on newly labelled rows. Its models and their order stay."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from abstain.decisions.answers.planning import GradedReplies, fit_chain
from abstain.decisions.answers.replies import Replies
from abstain.decisions.certificate import Certificate
from abstain.decisions.cost_intervals import stake
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sampling import equally_likely
from abstain.decisions.summary import summarise
from abstain.deploy.answers import findings
from abstain.deploy.answers.fit import describe_chain, graded_sample
from abstain.deploy.answers.model import AnswersModel
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.update.compare import UpdateComparison, compare_runs
from abstain.deploy.update.sampling import FEWEST_LABELS, UpdateSplit
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.tables.checksums import file_checksum
from abstain.tables.delimited import Hints
from abstain.tables.spread import describe_columns

_FEWEST_COMPARED = 5
_ON_AUDIT = "Only the audited rows have asked every model, so the update rests on those."


def update_answers(
    run: Run,
    model: AnswersModel,
    certificate: Certificate | None,
    path: Path,
    hints: Mapping[str, str],
    rows: ScoredRows,
    split: UpdateSplit,
    folder: Path,
    digest: str,
) -> UpdateComparison:
    """Write the new run, unless `folder` has it, and compare it with the old one."""
    if len(model.models) > 1:
        split = _only_audit(split, rows.name)
    used = split.learnt | split.compared
    all_graded = _read_graded(model, path, Hints(**hints), used, split.learning_weights())
    graded = all_graded.select(used)
    learnt = split.learnt[used]
    compared = split.compared[used]
    chain = fit_chain(graded.select(learnt), model.costs, earlier=model.scorer.chain)
    scorer = replace(model.scorer, chain=chain)
    route = chain.route(graded.replies)

    old = rows.sample.select(used)
    if old.group is not None:
        old = replace(old, group=old.units)  # a hash could give away a group's name
    old = replace(old, doubt=split.doubt)
    fields = {"index": old.index, "group": old.group, "repeat": old.repeat, "doubt": old.doubt}
    new = graded_sample(scorer, model.policy, graded, route, **fields)
    weights = split.weights[used]
    outputs = {"val": new.weighted(weights * learnt)}
    # Promises may rest only on rows whose sampling is certain.
    certain_weights = split.sampled.weights[used] * compared
    if split.has_answered_rows and np.count_nonzero(certain_weights) >= _FEWEST_COMPARED:
        blanks = None if split.blanks is None else split.blanks[used]
        outputs["test"] = replace(new, blanks=blanks).weighted(certain_weights)

    result: dict[str, Any] = run.result() | summarise(outputs, rows.prices)
    result["notes"] = [f"It is {run.folder}, refitted on {rows.name}.", split.note]
    result["choices"] = [
        describe_chain(scorer.record),
        f"Its weights are fitted anew on {learnt.sum():,} newly labelled rows.",
    ]
    result["updated_on"] = {"path": str(path.absolute()), **hints}
    result["folds"] = 0
    result["answers"] = {"stages": []} if scorer.record.is_chain else {}
    if scorer.record.is_chain and "test" in outputs:
        tested = graded.select(certain_weights > 0)
        result["answers"]["stages"] = findings.describe_stages(
            scorer.models,
            chain.route(tested.replies),
            Outcomes.of(outputs["test"], rows.prices),
            [reply.price for reply in tested.replies],
        )
    assert new.predictions.features is not None
    typical = new.predictions.features[equally_likely(weights)]
    contents = RunContents(
        model.record,
        scorer.weights(),
        model.policy,
        outputs,
        result,
        seen=np.concatenate([run.seen(), rows.hashes[split.learnt]]),
        reference=describe_columns(typical, model.schema.columns or []),
    )
    run.derive(
        folder,
        "updated",
        run.config() | {"updated": digest},
        contents,
        updated_on=[file_checksum([path])],
    )

    all_routes = chain.route(all_graded.replies)
    rescored = graded_sample(scorer, model.policy, all_graded, all_routes, index=rows.sample.index)
    sample = replace(
        rows.sample,
        predictions=rescored.predictions,
        target=np.where(used, rescored.target, rows.sample.target),
    )
    comparison = compare_runs(rows, certificate, replace(rows, sample=sample), split, folder)
    if len(model.models) == 1:
        return comparison
    thresholds = certificate.thresholds(rows.prices.classes) if certificate else None
    before = Outcomes.of(old.weighted(weights * compared), rows.prices, thresholds)
    after = Outcomes.of(new.weighted(weights * compared), rows.prices)
    return replace(comparison, **_paired_interval(before, after))


def _only_audit(split: UpdateSplit, name: str) -> UpdateSplit:
    random = split.sampled.sampling.random
    learnt = split.learnt & random
    compared = split.compared & random
    count = int((learnt | compared).sum())
    if count < FEWEST_LABELS or compared.sum() < _FEWEST_COMPARED:
        raise InputError(
            f"a chain is refitted on audited rows, which ask every model, and {name} has {count} "
            f"that are new and labelled. An update needs {FEWEST_LABELS}. Predict with --audit."
        )
    note = split.note if split.doubt or random.all() else _ON_AUDIT
    weights = split.weights if random.all() else (learnt | compared).astype(float)
    sampled = replace(split.sampled, weights=weights * (split.sampled.weights > 0))
    return replace(
        split, learnt=learnt, compared=compared, weights=weights, sampled=sampled, note=note
    )


def _read_graded(
    model: AnswersModel, path: Path, hints: Hints, used: np.ndarray, weights: np.ndarray
) -> GradedReplies:
    """Read every model's replies and grades. The `used` rows must have them all."""
    reader = model.reader(hints, keep_empty=False)
    with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said once already
        batches = [batch.inputs for batch in reader.batches(path)]
    ends = np.cumsum([len(batch.route.depth) for batch in batches])
    grades = []
    for batch, is_used in zip(batches, np.split(used, ends[:-1]), strict=True):
        grades.append(reader.grades(batch))
        for stage, columns in enumerate(model.scorer.models):
            lacking = is_used & (~batch.replies[stage].asked | np.isnan(grades[-1][:, stage]))
            if lacking.any():
                raise InputError(
                    f"{batch.cells.place(int(lacking.argmax()))} lacks a graded reply of "
                    f"{columns.name!r}. To refit a chain, its audited rows need every model's."
                )
            batch.cells.require_prices(columns, batch.replies[stage], is_used)
    by_model = zip(*(batch.replies for batch in batches), strict=True)
    replies = [Replies.concatenate(parts) for parts in by_model]
    right = np.concatenate(grades) == 1
    scaled = weights / weights[used].mean()
    return GradedReplies(replies, right, scaled, model.scorer.record.has_target)


def _paired_interval(before: Outcomes, after: Outcomes) -> dict[str, Any]:
    """Return the `low` and `high` ends of the interval for the difference of two chains' costs.

    The usual interval assumes that a case costs the same wherever both runs answer it. Two chains
    may pay for different calls and give different answers, so here every row counts.
    """
    largest = max(stake(before), stake(after))
    rate = after.sample.rate(after.paid() - before.paid())
    rate = replace(rate, lowest=-largest, highest=largest)
    _, low, high = after.sample.with_interval(after.mean_cost() - before.mean_cost(), rate)
    return {"low": low, "high": high}
