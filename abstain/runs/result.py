"""The content of result.json. docs/runs.md has its main keys, and these are the others.

- `format`: the version of the folder's layout.
- `costs`: the run's own prices. `cost` is then null, and `abstention_loss` is in their unit.
- `classes`: their names in the order of the scores, followed by any that only test rows have.
- `train`: `samples`, the number of training rows.
- `notes`: how the user's data was read and split, and which run this one continues.
- `choices`: what the method chose on validation data.
- `folds`: an ensemble's number of folds, or 0.
- `importance`: for a user's table, each column's share of the influence on the held-out rows.
- `updated_on`: for a run from `update`, the `path` of the new rows and any hints for reading them.
- `departures`: a sentence for each way in which the run departs from the paper's protocol.
- `hardware.stack`: the number of trials that trained together, and so shared the `seconds`.

`test` is null if no rows were kept for it. `val` and `test` may also hold the following.

- `estimated`: true if the figures are estimates from positive and unlabelled data.
- `unfamiliar`: the number of rows that the guard sent to review.
- `system_error`, `coverage`, `expert_error`: with an expert, also for the three other rules.
- `bayes_risk`, `excess_risk`: on synthetic data, the lowest possible loss and the excess over it.
"""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from abstain import __version__
from abstain.config import Config
from abstain.config.live import shown_name
from abstain.decisions.costs import Prices
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import summarise


def make_result(
    config: Config, data: str, prices: Prices, outputs: Mapping[str, LabelledSample]
) -> dict[str, Any]:
    """Return the result of a run without training. A run that has trained fills in the rest."""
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
        "versions": {"abstain": __version__, "python": platform.python_version()},
    }


def describe_choices(policy: Policy, by_method: list[str]) -> list[str]:
    """Say how a model decides, a sentence for each thing that was chosen on validation data.

    Args:
        by_method: what the method has chosen for its own rule. A calibration replaces that rule.
    """
    choices = list(by_method)
    if policy.calibration is not None:
        choices = [
            "Each class's probability is calibrated on held-out rows. The model gives the answer "
            "of least expected cost, unless a review is cheaper."
        ]
    if policy.guard is not None:
        choices.append("A guard sends unfamiliar rows to review. --model.guard false turns it off.")
    return choices
