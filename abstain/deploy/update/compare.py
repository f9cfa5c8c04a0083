"""Comparing an updated run with the old one, on labelled rows that neither has learnt from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Outcomes
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.update.sampling import UpdateSplit


@dataclass(frozen=True)
class UpdateComparison:
    """The metrics of the old and the new run.

    Args:
        folder: the new run's.
        difference: the new run's mean cost less the old run's.
        half_width: half of the 95% interval of that difference.
        note: says how the rows were weighted.
    """

    folder: Path
    costs: Costs
    rows: int
    old: dict[str, float | None]
    new: dict[str, float | None]
    difference: float
    half_width: float
    note: str


def compare_runs(
    old: ScoredRows, new: ScoredRows, split: UpdateSplit, folder: Path
) -> UpdateComparison:
    """Compare two models' decisions on the same rows, each row with its weight."""
    weights = split.weights[split.compared] / split.weights[split.compared].sum()
    before = Outcomes.of(old.sample.select(split.compared), old.prices)
    after = Outcomes.of(new.sample.select(split.compared), new.prices)
    differences = after.paid() - before.paid()
    mean_difference = float(weights @ differences)
    standard_error = np.sqrt(np.square(weights * (differences - mean_difference)).sum())
    return UpdateComparison(
        folder,
        old.prices.costs,
        rows=len(weights),
        old=_weighted_metrics(before, weights),
        new=_weighted_metrics(after, weights),
        difference=mean_difference,
        half_width=float(1.96 * standard_error),
        note=split.note,
    )


def _weighted_metrics(outcomes: Outcomes, weights: np.ndarray) -> dict[str, float | None]:
    answered = float(weights @ ~outcomes.decisions.abstain)
    return {
        "abstention_loss": float(weights @ outcomes.paid()),
        "misclassification_error": float(weights @ outcomes.mistakes) / answered
        if answered
        else None,
        "rejection_ratio": max(0, 1 - answered),
    }
