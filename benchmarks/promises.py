"""Promises for a rare class in simulation, where the truth is known.

One row in 67 is rare. A model sees x ~ N(3, 1) for those and N(0, 1) for the others, and answers by
the true log-odds, whose size is its score. So every rate is a normal tail.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtr

from abstain.decisions.guarantees import ThresholdSearch
from abstain.decisions.predictions import Predictions
from abstain.decisions.promises import Promise
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds
from abstain.reports.tables.plain import markdown_rows
from reproduce.pages import RESULTS, with_tables

DRAWS, ROWS, RARE, GAP, DELTA = 1000, 10_000, 0.015, 3.0, 0.1
_MIDDLE = GAP / 2 - logit(RARE) / GAP  # where both classes are as likely
MISSED, NAMED = Promise("max_missed", 0.25, 1), Promise("max_error", 0.2, 1)
CASES = {
    "Rare cases missed ≤ 25%": [MISSED],
    "Rare cases missed ≤ 25%, and all errors ≤ 0.5%": [MISSED, Promise("max_error", 0.005)],
    "Rare cases missed ≤ 25%, and reviews ≤ 10%": [MISSED, Promise("max_rejection", 0.1)],
    "Rare answers wrong ≤ 20%": [NAMED],
    "Rare answers wrong ≤ 20%, and rare cases missed ≤ 25%": [NAMED, MISSED],
}


class Outcome(NamedTuple):
    """Shares of the draws, and the mean coverage of those with a certificate."""

    certified: float
    broken: float
    coverage: float


def draw(random: np.random.Generator) -> LabelledSample:
    target = (random.random(ROWS) < RARE).astype(int)
    odds = GAP * (random.normal(GAP * target) - _MIDDLE)
    predictions = Predictions.from_logits(np.column_stack([0 * odds, odds]), np.abs(odds))
    return LabelledSample(predictions, target, np.arange(ROWS))


def true_shares(found: Thresholds) -> np.ndarray:
    """Return the share of all rows for each true class and each answer."""
    low, high = (max(0, found.by_class.get(label, found.shared)) / GAP for label in (0, 1))
    means, priors = np.array([0, GAP]), np.array([[1 - RARE], [RARE]])
    return priors * np.column_stack([ndtr(_MIDDLE - low - means), ndtr(means - _MIDDLE - high)])


def true_rate(promise: Promise, shares: np.ndarray) -> float:
    wrong, label = shares * (1 - np.eye(2)), slice(None) if promise.label is None else promise.label
    if promise.kind == "max_missed":
        return float(wrong[1].sum() / RARE)
    if promise.kind == "max_error":
        return float(wrong[:, label].sum() / shares[:, label].sum())
    return float(1 - shares.sum())


def simulate(promises: list[Promise], draws: int = DRAWS) -> Outcome:
    random = np.random.default_rng(0)
    found = (
        ThresholdSearch(promises, draw(random), draw(random), DELTA).run() for _ in range(draws)
    )
    shares = [true_shares(each) for each in found if each]
    broken = sum(any(true_rate(p, each) > p.limit for p in promises) for each in shares)
    return Outcome(len(shares) / draws, broken / draws, float(np.mean([x.sum() for x in shares])))


if __name__ == "__main__":
    rows = [[name, *(f"{100 * x:.1f}" for x in simulate(each))] for name, each in CASES.items()]
    table = markdown_rows(["Promises", "Certified (%)", "Broken (%)", "Mean coverage (%)"], rows)
    RESULTS.write_text(with_tables(RESULTS, {"promises": table}), encoding="utf-8")
    print(table)
