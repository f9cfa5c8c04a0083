"""A run from its resolved config to its result."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import seed_everything

from abstain import __version__
from abstain.data.module import DataModule
from abstain.errors import InputError
from abstain.metrics.summary import summarise
from abstain.runs.model import Description, Model
from abstain.runs.reader import Run
from abstain.runs.writer import claim
from abstain.specs.arguments import build
from abstain.specs.slots import METHOD
from abstain.specs.sources import source_checksums
from abstain.training.callbacks.progress import say
from abstain.training.config import Config
from abstain.training.config.identity import differences
from abstain.training.datamodules import make_data
from abstain.training.evaluate import evaluate
from abstain.training.mirror import Mirror
from abstain.training.plan import Plan, make_plan
from abstain.training.ranks import is_main_rank
from abstain.training.stages import train
from abstain.training.staleness import changes
from abstain.training.trainers import describe_hardware, make_trainer


def fit(config: Config, folder: Path) -> dict[str, Any] | None:
    """Start, resume or just read the run in `folder`. DDP ranks other than 0 return None."""
    run, data, mirror = Run(folder), make_data(config), Mirror()
    if run.finished:
        _refuse_if_stale(run, config, data)
        say(f"{folder} has finished already. To train again, give another --run_dir.")
        return run.result()

    # All that can be wrong with the input shows here, before anything is written.
    trainer = make_trainer(config["trainer"])
    plan, model = _prepare(config, data)

    if not is_main_rank():
        train(model, data, plan, config, folder, None, mirror)
        evaluate(model, data, config["trainer"], tune=True)
        return None

    with claim(folder) as writer:
        if run.started:
            _refuse_if_stale(run, config, data)
        else:
            writer.start(config, data.corpus.checksum, source_checksums(config))
        if run.finished:  # by another process, while this one was preparing
            return run.result()
        say(f"Run folder: {folder}")
        with mirror.opened(config, folder, run.record()["id"]):
            training = train(model, data, plan, config, folder, writer, mirror)
            outputs = evaluate(model, data, config["trainer"], tune=True)
            result = {
                "method": config["method"]["class_path"],
                "cost": config["cost"],
                "seed": config["seed"],
                "data": data.corpus.name,
                "departures": [*plan.departures, *data.corpus.departures],
                **summarise(outputs["val"], outputs["test"], config["cost"]),
                **training,
                "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
                "hardware": describe_hardware(trainer),
                "versions": _versions(),
            }
            mirror.log_result(result)
            writer.finish(model, outputs, result)
    return run.result()


def _prepare(config: Config, data: DataModule) -> tuple[Plan, Model]:
    schema, method, cost = data.corpus.schema, config["method"], config["cost"]
    plan = make_plan(build(METHOD, method, cost=cost), len(schema.classes), config)
    seed_everything(config["seed"], verbose=False)
    return plan, Model(
        Description(method, cost, config["model"]["backbone"], plan.rejector, schema)
    )


def _refuse_if_stale(run: Run, config: Config, data: DataModule) -> None:
    changed = differences(run.config(), config)
    if changed := changed or changes(run, data.corpus.checksum, source_checksums(config)):
        raise InputError(
            f"{run.folder} holds another run: {'; '.join(changed)}. "
            "Undo that to go on with it, or give another --run_dir."
        )


def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("torch", "lightning")}
    return {"abstain": __version__, "python": platform.python_version(), **packages}
