"""The content of result.json."""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from abstain import __version__
from abstain.config import Config
from abstain.config.live import shown_name
from abstain.decisions.costs import Prices
from abstain.metrics.summary import Outputs, summarise


def make_result(
    config: Config, data: str, prices: Prices, outputs: Mapping[str, Outputs]
) -> dict[str, Any]:
    """Return the result of a run that has not trained. One that has fills in the rest."""
    return {
        "method": shown_name(config["method"]["class_path"]),
        "cost": config["cost"],
        **({"costs": prices.costs.to_dict()} if "costs" in config else {}),
        "seed": config["seed"],
        "data": data,
        "departures": [],
        "classes": list(prices.classes),
        "notes": [],
        "choices": [],
        "folds": 0,
        "train": {"samples": 0},
        **summarise(outputs, prices),
        "epochs": 0,
        "selected_epochs": [],
        "seconds": 0.0,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": {},
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("torch", "lightning")}
    return {"abstain": __version__, "python": platform.python_version(), **packages}
