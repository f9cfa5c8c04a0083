"""The paper's Tables 1 to 4, which are single runs, and the budget that they had."""

import csv
from functools import cache
from pathlib import Path

from abstain.config.identity import Settings
from abstain.decisions.summary import METRICS

_EPOCHS, _CIFAR_DEPTH, _SOURCES = 200, 32, ("uci", "cifar10")


@cache
def _rows() -> dict[tuple[str, float, str], dict[str, float]]:
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        return {
            (row["data"], float(row["cost"]), row["method"]): {k: float(row[k]) for k in METRICS}
            for row in csv.DictReader(file)
        }


def published(data: str, settings: Settings) -> dict[str, float]:
    """Return the paper's metrics for these settings, if any. It has hinges, with α = 2."""
    hinges = all(settings.get(f"method.{key}", "hinge") == "hinge" for key in ("phi", "psi"))
    if (
        settings["data"] not in _SOURCES
        or any(key in settings for key in ("pu.prior", "ensemble", "model.confidence"))
        or not hinges
        or settings["cost"] is None
        or settings.get("method.alpha") not in (None, 2)
    ):
        return {}
    return published_row(data, settings["cost"], settings["method"])


def published_row(data: str, cost: float, method: str) -> dict[str, float]:
    return _rows().get((data, cost, method), {})


def fuller_budget(data: str, settings: Settings) -> str | None:
    """Return the paper's budget for this data set, if these settings fall short of it."""
    if settings["data"] not in _SOURCES or all(data != name for name, _, _ in _rows()):
        return None
    short = settings["trainer.max_epochs"] < _EPOCHS or is_cut(settings)
    if data != "cifar10":
        return f"{_EPOCHS} epochs" if short else None
    small = (
        settings["model.backbone"] == "resnet" and settings["model.backbone.depth"] < _CIFAR_DEPTH
    )
    return f"ResNet-{_CIFAR_DEPTH}, {_EPOCHS} epochs" if short or small else None


def is_cut(settings: Settings) -> bool:
    """Return whether an epoch leaves out batches. To Lightning, 1.0 is all and 1 is one."""
    return repr(settings.get("trainer.limit_train_batches")) not in ("None", "1.0")
