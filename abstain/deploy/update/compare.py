"""Comparing an updated run with the old one, on labelled rows that neither has learnt from."""

from dataclasses import dataclass, replace
from pathlib import Path

from abstain.decisions.certificate import Certificate
from abstain.decisions.cost_intervals import difference_interval
from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Outcomes
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.update.sampling import UpdateSplit


@dataclass(frozen=True)
class UpdateComparison:
    """The metrics of the old and the new run.

    Args:
        folder: the new run's.
        certificate: the number of the certificate by which the old run decides, if by any.
        difference: the new run's mean cost less the old run's.
        low, high: the 95% interval of that difference, or None if the labels may not be fair.
        note: says how the rows were weighted.
    """

    folder: Path
    costs: Costs
    certificate: int | None
    rows: int
    old: dict[str, float | None]
    new: dict[str, float | None]
    difference: float
    low: float | None
    high: float | None
    note: str


def compare_runs(
    old: ScoredRows,
    certificate: Certificate | None,
    new: ScoredRows,
    split: UpdateSplit,
    folder: Path,
) -> UpdateComparison:
    """Compare the old model under its deployed rule with the new one, on the same rows."""
    before = old.outcomes(certificate.thresholds(old.prices.classes) if certificate else None)
    after = new.outcomes()
    old_metrics, new_metrics = (_weighted(x, split).metrics() for x in (before, after))
    difference = new_metrics["abstention_loss"] - old_metrics["abstention_loss"]
    low = high = None
    if not split.doubt:
        strata = split.strata(old.sample.labelled)
        low, high = difference_interval(before, after, split.sampled.sampling.random, strata)
        low = min(low, difference)
        high = max(high, difference)
    return UpdateComparison(
        folder,
        old.prices.costs,
        certificate.number if certificate else None,
        int(split.compared.sum()),
        old_metrics,
        new_metrics,
        difference,
        low,
        high,
        split.note,
    )


def _weighted(outcomes: Outcomes, split: UpdateSplit) -> Outcomes:
    sample = outcomes.sample.weighted(split.weights * split.compared)
    return replace(outcomes.select(split.compared), sample=sample)
