"""Making a run from a table of language models' answers. Nothing trains, and no model is called."""

import platform
import time
from pathlib import Path
from typing import Any

import numpy as np

from abstain.config import Config
from abstain.config.answers import AnswersData
from abstain.decisions.answers.chain import Route
from abstain.decisions.answers.planning import GradedReplies, choose_order, fit_chain
from abstain.decisions.costs import GRADES, Costs
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import equally_likely
from abstain.deploy.answers import findings
from abstain.deploy.answers.model import policy_for
from abstain.deploy.answers.scorer import AnswersScorer, feature_names, reply_hashes
from abstain.deploy.answers.table import AnswersTable, read_answers
from abstain.runs.records import AnswersRecord, ModelRecord, RunRecord
from abstain.runs.result import make_result
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.runtime.messages import info
from abstain.tables.schema import Schema
from abstain.tables.score_format import NO_SCORE
from abstain.tables.spread import describe_columns


def fit_answers(config: Config, folder: Path) -> None:
    """Fit the chain and write the run, unless `folder` has it already."""
    run = Run(folder)
    data = AnswersData(**config["data"]["init_args"])
    policy = policy_for(Costs.of(config))
    table = read_answers(data, config["seed"])
    if run.finished:
        run.require_same(config, table.checksum, {})
        info(f"{folder} has finished already. To fit again, give another --run_dir.")
        return
    contents = _contents(config, data, table, policy)
    with run.create(config, RunRecord(kind="scores", data=table.checksum), table.split()) as writer:
        info("\n".join([*table.notes, f"Run folder: {folder}"]))
        if not run.finished:  # by another process, in the meantime
            writer.finish(contents)


def graded_sample(
    scorer: AnswersScorer, policy: Policy, graded: GradedReplies, route: Route, **fields: Any
) -> LabelledSample:
    """Return the final predictions along a route, with the grade of each case's answer."""
    predictions = policy.adjust(scorer.score_route(graded.replies, route))
    return LabelledSample(predictions, (~graded.is_right(route.model)).astype(np.int64), **fields)


def _contents(
    config: Config, data: AnswersData, table: AnswersTable, policy: Policy
) -> RunContents:
    """Choose and fit the chain on the rows outside the test split, and judge it on held-out rows.

    With no test split, each row is judged by the same models, weighed on the other folds.
    """
    began = time.monotonic()
    costs = policy.costs
    fitted = ~table.tested
    order = choose_order(table.graded.select(fitted), costs)
    graded = table.graded.of_models(order)
    record = AnswersRecord(
        models=[table.models[number] for number in order],
        has_target=bool(table.target),
        is_chain=bool(data.models),
    )
    scorer = AnswersScorer(record, fit_chain(graded.select(fitted), costs))

    def sample_of(rows: np.ndarray, route: Route) -> LabelledSample:
        sampling = {name: x if x is None else x[rows] for name, x in table.sampling.items()}
        fields = {"index": table.rows[rows], "doubt": table.doubt, **sampling}
        return graded_sample(scorer, policy, graded.select(rows), route, **fields)

    val = sample_of(fitted, scorer.chain.route(graded.select(fitted).replies))
    held_out_rows = findings.held_out_rows(table.pairs)
    route = findings.held_out_route(graded, table.pairs, costs)
    held_out = sample_of(held_out_rows, route)
    outputs = {"val": val, "test": held_out}
    if not table.tested.any():
        outputs = {"val": held_out.select(held_out.index.argsort())}

    result = make_result(config, Path(data.path).stem, policy.prices, outputs) | {
        "notes": table.notes,
        "choices": [describe_chain(record)],
        "folds": 0 if table.tested.any() else len(table.pairs),
        "answers": _findings(table, record, order, route, Outcomes.of(held_out, policy.prices)),
        "seconds": round(time.monotonic() - began, 2),
        "hardware": {"accelerator": "cpu", "name": platform.machine()},
    }
    schema = _schema(table, record)
    assert val.predictions.features is not None
    typical = val.predictions.features[equally_likely(val.row_weights)]
    hashes = reply_hashes(graded.select(fitted).replies)
    return RunContents(
        ModelRecord(data=schema, scorer=record),
        scorer.weights(),
        policy,
        outputs,
        result,
        seen=hashes if val.repeat is None else hashes[~val.repeat],
        reference=describe_columns(typical, schema.columns or []),
    )


def describe_chain(record: AnswersRecord) -> str:
    if not record.is_chain:
        return "An answer is passed on unless a review is expected to cost less."
    if len(record.models) == 1:
        name = record.models[0].name
        return f"The chain asks only {name}, as no further model is expected to save enough."
    names = ", then ".join(model.name for model in record.models)
    return f"The chain asks {names}. After each reply it takes the action of least expected cost."


def _findings(
    table: AnswersTable,
    record: AnswersRecord,
    order: tuple[int, ...],
    route: Route,
    outcomes: Outcomes,
) -> dict[str, Any]:
    costs = outcomes.prices.costs
    alone = [table.graded.of_models([number]) for number in range(len(table.models))]
    signals = {
        table.models[x].name: findings.rank_signals(table.models[x], alone[x], table.pairs, costs)
        for x in order
    }
    if not record.is_chain:
        return {"signals": signals}
    rows = findings.held_out_rows(table.pairs)
    prices = [table.graded.replies[number].price[rows] for number in order]
    return {
        "signals": signals,
        "stages": findings.describe_stages(record.models, route, outcomes, prices),
        "alone": [
            findings.cost_alone(model, graded, table.pairs, costs)
            for model, graded in zip(table.models, alone, strict=True)
        ],
    }


def _schema(table: AnswersTable, record: AnswersRecord) -> Schema:
    parts = [{"part": "value", "fill": NO_SCORE, "offset": 0.0}]
    columns = [
        {"name": name, "kind": "number", "parts": parts, "gaps": False}
        | ({"spelling": table.spellings[name]} if name in table.spellings else {})
        for name in feature_names(record)
    ]
    return Schema(
        list(GRADES),
        [len(columns)],
        "float32",
        columns=columns,
        target=table.target or record.models[0].correct,
        scores={"kind": "signals"},
    )
