"""Certificates in simulation, where the truth is known.

Scores are uniform on (0, 1), and an answer with the score s is wrong with the chance ½(1 − s)⁶.
So the threshold t covers 1 − t of all samples, and errs on (1 − t)⁶/14 of those.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from abstain.decisions.guarantees import ThresholdSearch
from abstain.decisions.outcomes import risk_coverage
from abstain.decisions.predictions import Predictions
from abstain.decisions.promises import Promise
from abstain.decisions.sample import LabelledSample
from abstain.reports.tables.plain import markdown_rows
from reproduce.pages import RESULTS, with_tables

DRAWS = 1000
DELTA = 0.1
MAX_ERROR = 0.02
MAX_REJECTION = 0.05


class Outcome(NamedTuple):
    """The share of broken certificates, the mean coverage, and the coverage at the limit."""

    broken: float
    coverage: float
    best: float


def scored(score: np.ndarray, wrong: np.ndarray) -> LabelledSample:
    """Return a sample that always answers class 0, with these scores and mistakes."""
    logits = np.tile([1.0, 0.0], (len(score), 1))
    predictions = Predictions.from_logits(logits, score)
    return LabelledSample(predictions, wrong.astype(np.int64), np.arange(len(score)))


def draw(random: np.random.Generator, samples: int) -> LabelledSample:
    score = random.random(samples)
    return scored(score, random.random(samples) < 0.5 * (1 - score) ** 6)


def certified(promise: Promise, test: LabelledSample, guide: LabelledSample) -> float | None:
    """Return the threshold of `certify --to_limit`."""
    thresholds = ThresholdSearch([promise], test, guide, DELTA, to_limit=True).run()
    return thresholds.shared if thresholds else None


def _uncorrected_error(test: LabelledSample, _: LabelledSample) -> float | None:
    curve = risk_coverage(test)
    return min(curve.level[curve.risk <= MAX_ERROR], default=None)


def _uncorrected_rejection(test: LabelledSample, _: LabelledSample) -> float:
    return float(np.quantile(test.predictions.confidence, MAX_REJECTION))


RULES: dict[str, Callable[[LabelledSample, LabelledSample], float | None]] = {
    "error": partial(certified, Promise("max_error", MAX_ERROR)),
    "error, uncorrected": _uncorrected_error,
    "rejection": partial(certified, Promise("max_rejection", MAX_REJECTION)),
    "rejection, uncorrected": _uncorrected_rejection,
}


def simulate(rule: str, samples: int, draws: int = DRAWS) -> Outcome:
    """Where there is no certificate, nothing is answered."""
    random = np.random.default_rng(0)
    found = (RULES[rule](draw(random, samples), draw(random, samples)) for _ in range(draws))
    coverage = np.array([0 if each is None else 1 - max(each, 0) for each in found])
    if rule.startswith("error"):
        best = (14 * MAX_ERROR) ** (1 / 6)
        return Outcome((coverage > best).mean(), coverage.mean(), best)
    return Outcome((coverage < 1 - MAX_REJECTION).mean(), coverage.mean(), 1 - MAX_REJECTION)


if __name__ == "__main__":
    rows = [
        [rule, f"{samples:,}", *(f"{100 * each:.1f}" for each in simulate(rule, samples))]
        for rule in RULES
        for samples in (500, 5000)
    ]
    header = ["Limit on", "Samples", "Broken (%)", "Mean coverage (%)", "Coverage at the limit (%)"]
    table = markdown_rows(header, rows)
    RESULTS.write_text(with_tables(RESULTS, {"certificates": table}), encoding="utf-8")
    print(table)
