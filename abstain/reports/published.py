"""The results in the paper's Tables 1 to 4, which are single runs, and their training budget."""

import csv
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from abstain.config.identity import Settings
from abstain.decisions.summary import METRICS

_EPOCHS = 200
_CIFAR_DEPTH = 32
_SOURCES = ("uci", "cifar10")
# The shipped configs that follow the paper's protocol.
_CONFIGS = ("vehicle", "satimage", "yeast", "cifar_mcs", "cifar_acs", "cifar_smooth", "cifar_quick")


@cache
def _rows() -> dict[tuple[str, float, str], dict[str, float]]:
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        return {
            (row["data"], float(row["cost"]), row["method"]): {k: float(row[k]) for k in METRICS}
            for row in csv.DictReader(file)
        }


def published(data: str, settings: Settings) -> dict[str, float]:
    """Return the paper's metrics for these settings, or {} if it has none.

    The paper's results use hinge losses, with α = 2.
    """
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


def is_papers_experiment(recipes: Collection[str], method: str) -> bool:
    """Return whether a run trains one of the paper's methods, from a config of its protocol."""
    methods = {name for _, _, name in _rows()}
    return method in methods and any(recipe in _CONFIGS for recipe in recipes)


def fuller_budget(data: str, settings: Settings) -> str | None:
    """Describe the paper's training budget for this data set, if these settings use less."""
    if settings["data"] not in _SOURCES or all(data != name for name, _, _ in _rows()):
        return None
    less_training = settings["trainer.max_epochs"] < _EPOCHS or is_cut(settings)
    if data != "cifar10":
        return f"{_EPOCHS} epochs" if less_training else None
    smaller_network = (
        settings["model.backbone"] == "resnet" and settings["model.backbone.depth"] < _CIFAR_DEPTH
    )
    return f"ResNet-{_CIFAR_DEPTH}, {_EPOCHS} epochs" if less_training or smaller_network else None


def without_comparison(departure: str) -> str:
    """Shorten a departure from the paper to what was done.

    In a user's own report, "the paper" would be read as meaning their paper.

    >>> without_comparison("MCS has a floor of 0.1, which the paper's experiments lack. It helps.")
    'MCS has a floor of 0.1.'
    """
    return re.split(r"\. |, not |, which the paper", departure)[0].rstrip(".") + "."


def is_cut(settings: Settings) -> bool:
    """Return whether `limit_train_batches` shortens each epoch.

    Lightning reads 1.0 as all batches and 1 as one batch, so the value is compared by its repr.
    """
    return repr(settings.get("trainer.limit_train_batches")) not in ("None", "1.0")
