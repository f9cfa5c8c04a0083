"""From a table of scores to a run folder."""

import time
from pathlib import Path
from typing import Any

import torch

from abstain.config import Config
from abstain.config.slots import SCORES
from abstain.data import REVISION
from abstain.decisions.costs import Costs
from abstain.metrics.summary import Outputs
from abstain.networks.scores import GivenScores
from abstain.runs.model import Description, Model, method_cost
from abstain.runs.result import make_result
from abstain.runs.run import Run
from abstain.runs.writer import refuse_if_stale, started
from abstain.runtime.messages import info
from abstain.scores.config import ScoresData
from abstain.scores.table import read_scores
from abstain.tables.checksums import file_checksum, fingerprints
from abstain.tables.prices import prices_for
from abstain.tables.spread import describe_columns


def fit_scores(config: Config, folder: Path) -> dict[str, Any]:
    """Calibrate the scores and write the run, or just read it if it has finished."""
    data, costs, run = ScoresData(**config["data"]["init_args"]), Costs.of(config), Run(folder)
    table, began = read_scores(data, config["seed"], costs.columns), time.monotonic()
    checksum, prices = file_checksum([Path(data.path)]), prices_for(costs, table.schema.classes)
    if run.finished:
        refuse_if_stale(run, config, checksum, {})
        info(f"{folder} has finished already. To calibrate again, give another --run_dir.")
        return run.result()

    specs = ({"class_path": name, "init_args": {}} for name in ("chow", SCORES))
    method, backbone = specs
    stored = prices.costs.to_dict() if "costs" in config else None
    description = Description(
        method, method_cost(config), backbone, None, table.schema, costs=stored, calibrated=True
    )
    model = Model(description)
    assert isinstance(model.network, GivenScores)
    features, targets, amounts, rows, tested = map(
        torch.tensor, (table.features, table.targets, table.amounts, table.rows, table.tested)
    )
    model.network.fit(features[~tested], targets[~tested])

    def scored(chosen: torch.Tensor) -> Outputs:
        scores, rejector, _ = model.network(features[chosen])
        return Outputs(rows[chosen], targets[chosen], scores, rejector, amounts=amounts[chosen])

    outputs = {name: scored(own) for name, own in (("val", ~tested), ("test", tested)) if own.any()}
    outputs = model.settled(outputs, fit=True)
    processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    result = make_result(config, Path(data.path).stem, prices, outputs) | {
        "notes": table.notes,
        "choices": model.choices(),
        "seconds": round(time.monotonic() - began, 2),
        "hardware": {"accelerator": "cpu", "name": processor},
    }
    with started(run, config, checksum, {}, REVISION) as writer:
        info("\n".join([*table.notes, f"Run folder: {folder}"]))
        if not run.finished:
            writer.add_samples(fingerprints(table.features[~table.tested]), {})
            columns = table.schema.columns or []
            writer.add_reference(describe_columns(table.features[~table.tested], columns))
            writer.finish(model, outputs, result)
    return run.result()
