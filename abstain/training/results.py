"""A trained model's result.json."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from abstain import __version__
from abstain.metrics.summary import Outputs, summarise
from abstain.training.callbacks.saving import Tally
from abstain.training.config import Config
from abstain.training.setup import Setup


def make_result(
    setup: Setup, outputs: dict[str, Outputs], tally: Tally, selected: list[int], hardware: Config
) -> dict[str, Any]:
    config, corpus = setup.config, setup.data.corpus
    return {
        "method": config["method"]["class_path"],
        "cost": config["cost"],
        "seed": config["seed"],
        "data": corpus.name,
        "departures": [*setup.plan.departures, *corpus.departures],
        "classes": corpus.schema.classes,
        "notes": list(corpus.notes),
        "choices": setup.model.surrogate.choices(),
        "folds": len(corpus.folds),
        "train": {"samples": len(corpus.splits.train)},
        **summarise(outputs, config["cost"]),
        "epochs": tally.epochs,
        "selected_epochs": selected,
        "seconds": round(tally.seconds, 2),
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": hardware,
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("torch", "lightning")}
    return {"abstain": __version__, "python": platform.python_version(), **packages}
