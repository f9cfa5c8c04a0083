"""Making a run from a table of another model's scores. Nothing trains; they are only calibrated."""

import platform
import time
from pathlib import Path

import numpy as np

from abstain.config import Config
from abstain.config.scores import ScoresData
from abstain.decisions.costs import Costs
from abstain.decisions.policy import Policy, rule_on_probabilities
from abstain.decisions.sample import LabelledSample
from abstain.deploy.scorers import ColumnScorer
from abstain.runs.records import ColumnsRecord, ModelRecord, RunRecord
from abstain.runs.result import describe_choices, make_result
from abstain.runs.run import Run
from abstain.runs.writer import RunContents
from abstain.runtime.messages import info
from abstain.tables.checksums import fingerprints
from abstain.tables.files import FrameTable
from abstain.tables.prices import prices_for
from abstain.tables.scores import ScoresTable, read_scores
from abstain.tables.spread import describe_columns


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
    return RunRecord(kind="scores", data=table.checksum)


def calibrate(config: Config, table: ScoresTable) -> tuple[ColumnScorer, RunContents]:
    """Fit the scorer and the policy on the calibration rows, and test them on the others."""
    began = time.monotonic()
    prices = prices_for(Costs.of(config), table.schema.classes)
    calibrating = ~table.tested
    scorer = ColumnScorer.of(table.schema)
    scorer = scorer.fit(table.features[calibrating], table.targets[calibrating])
    sample = LabelledSample(scorer.score(table.features), table.targets, table.rows)
    if prices.costs.columns:
        sample = sample.with_predictions(amounts=table.amounts)

    policy = Policy(prices, rule_on_probabilities(prices.costs)).fit(sample.select(calibrating))
    final = policy.adjust_sample(sample)
    masks = {"val": calibrating, "test": table.tested}
    outputs = {split: final.select(mask) for split, mask in masks.items() if np.any(mask)}
    name = Path(config["data"]["init_args"]["path"]).stem
    result = make_result(config, name, prices, outputs) | {
        "notes": table.notes,
        "choices": describe_choices(policy, []),
        "seconds": round(time.monotonic() - began, 2),
        "hardware": {"accelerator": "cpu", "name": platform.machine()},
    }
    contents = RunContents(
        ModelRecord(data=table.schema, scorer=ColumnsRecord()),
        scorer.weights(),
        policy,
        outputs,
        result,
        seen=fingerprints(table.features[calibrating]),
        reference=describe_columns(table.features[calibrating], table.schema.columns or []),
    )
    return scorer, contents
