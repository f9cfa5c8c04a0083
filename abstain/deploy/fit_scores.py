"""Making a run from a table of another model's scores. Nothing trains; they are only calibrated."""

import platform
import time
from pathlib import Path

import numpy as np

from abstain.config import Config
from abstain.config.scores import ScoresData
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy, rule_on_probabilities
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import equally_likely
from abstain.deploy.inputs import InputReader
from abstain.deploy.score_order import warn_of_wrong_order
from abstain.deploy.scorers import ColumnScorer
from abstain.runs.records import ColumnsRecord, ModelRecord, RunRecord
from abstain.runs.result import describe_choices, make_result
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info, pluralize
from abstain.tables.checksums import fingerprints, with_amounts
from abstain.tables.files import FrameTable
from abstain.tables.prices import prices_for
from abstain.tables.schema import Schema
from abstain.tables.scores import ScoresTable, hints_of, read_scores
from abstain.tables.spread import describe_columns

_FEWEST_UNLABELLED = 100
_MOST_UNLABELLED = 20_000  # more would place the thresholds no better


def fit_scores(config: Config, folder: Path) -> None:
    """Calibrate the scores and write the run, unless `folder` has it already."""
    run = Run(folder)
    table = read_table(config)
    if run.finished:
        run.require_same(config, table.checksum, {})
        info(f"{folder} has finished already. To calibrate again, give another --run_dir.")
        return
    _, contents = calibrate(config, table)
    with run.create(config, scores_record(table), table.split()) as writer:
        info("\n".join([*table.notes, f"Run folder: {folder}"]))
        if not run.finished:  # by another process, in the meantime
            writer.finish(contents)


def read_table(config: Config, frame: FrameTable | None = None) -> ScoresTable:
    """Read the config's file, or a `frame` in its place."""
    data = ScoresData(**config["data"]["init_args"])
    return read_scores(data, config["seed"], Costs.of(config).columns, frame)


def scores_record(table: ScoresTable) -> RunRecord:
    return RunRecord(kind="scores", data=table.checksum, keeps_rare_values=False)


def calibrate(config: Config, table: ScoresTable) -> tuple[ColumnScorer, RunContents]:
    """Fit the scorer and the policy on the calibration rows, and test them on the others.

    With no test split, each row is judged by a calibration that was fitted on the other folds.
    """
    began = time.monotonic()
    data = ScoresData(**config["data"]["init_args"])
    prices = prices_for(Costs.of(config), table.schema.classes)
    calibrating = ~table.tested
    scorer, policy, final = _fit_rule(table, prices, calibrating)
    warn_of_wrong_order(table, scorer.score(table.features))
    outputs = {"val": final.select(calibrating), "test": final.select(table.tested)}
    if table.folds:
        parts = [
            _fit_rule(table, prices, rows)[2].select(held_out) for rows, held_out in table.folds
        ]
        out_of_fold = LabelledSample.concatenate(parts)
        outputs = {"val": out_of_fold.select(out_of_fold.index.argsort())}
    unlabelled = _score_unlabelled(data, table.schema, scorer, policy)

    result = make_result(config, Path(data.path).stem, prices, outputs) | {
        "notes": table.notes,
        "choices": describe_choices(policy, []),
        "folds": len(table.folds),
        "seconds": round(time.monotonic() - began, 2),
        "hardware": {"accelerator": "cpu", "name": platform.machine()},
    }
    known = table.features[calibrating]
    typical = equally_likely(outputs["val"].row_weights)
    units = outputs["val"].units[typical]
    hashes = with_amounts(fingerprints(table.features), final.predictions.amounts)
    contents = RunContents(
        ModelRecord(data=table.schema, scorer=ColumnsRecord()),
        scorer.weights(),
        policy,
        outputs,
        result,
        seen=hashes[calibrating if table.repeat is None else calibrating & ~table.repeat],
        reference=describe_columns(known[typical], table.schema.columns or [], units=units),
        unlabelled=unlabelled,
    )
    return scorer, contents


def _fit_rule(
    table: ScoresTable, prices: Prices, rows: np.ndarray
) -> tuple[ColumnScorer, Policy, LabelledSample]:
    """Fit a scorer and a policy on some rows, and return them with their predictions for all."""
    scorer = ColumnScorer.of(table.schema).fit(table.features[rows], table.targets[rows])
    sample = LabelledSample(
        scorer.score(table.features),
        table.targets,
        table.rows,
        repeat=table.repeat,
        group=table.group,
        sampling_weight=table.sampling_weight,
        blanks=table.blanks,
        doubt=table.doubt,
    )
    if prices.costs.columns:
        sample = sample.with_predictions(amounts=table.amounts)
    policy = Policy(prices, rule_on_probabilities(prices.costs)).fit(sample.select(rows))
    return scorer, policy, policy.adjust_sample(sample)


def _score_unlabelled(
    data: ScoresData, schema: Schema, scorer: ColumnScorer, policy: Policy
) -> np.ndarray | None:
    """Return the log-probabilities of rows from the file `data.unlabelled`, if it is set."""
    if not data.unlabelled:
        return None
    if policy.rule != "probability":
        raise InputError(
            "--data.unlabelled is of no use under these costs, since they make the answers depend "
            "on the calibration. Leave it out."
        )
    reader = InputReader(schema, hints_of(data))
    features = np.concatenate([batch.inputs for batch in reader.batches(Path(data.unlabelled))])
    if len(features) < _FEWEST_UNLABELLED:
        raise InputError(
            f"{data.unlabelled} has {pluralize(len(features), 'row')}. Give at least "
            f"{_FEWEST_UNLABELLED}, or leave out --data.unlabelled."
        )
    return scorer.score(np.random.default_rng(0).permutation(features)[:_MOST_UNLABELLED]).logits
