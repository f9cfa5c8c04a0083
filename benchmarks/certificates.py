"""Certificates in simulation, where the truth is known.

Scores are uniform on (0, 1), and an answer with the score s is wrong with the chance ½(1 − s)⁶.
So the threshold t covers 1 − t of all samples, and errs on (1 − t)⁶/14 of those.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abstain.decisions.guarantees import ScoredSamples, error_threshold, rejection_threshold
from abstain.reports.tables.plain import markdown_rows
from reproduce.pages import RESULTS, with_tables

DRAWS, DELTA, MAX_ERROR, MAX_REJECTION = 1000, 0.1, 0.02, 0.05


class Outcome(NamedTuple):
    broken: float
    coverage: float
    best: float


def draw(random: np.random.Generator, samples: int) -> ScoredSamples:
    score = random.random(samples)
    return ScoredSamples(score, random.random(samples) < 0.5 * (1 - score) ** 6)


def _uncorrected(fresh: ScoredSamples, guide: ScoredSamples) -> float | None:
    thresholds = np.sort(fresh.score)[:-1]
    answers, errors = fresh.above(thresholds)
    return min(thresholds[errors <= MAX_ERROR * answers], default=None)


RULES: dict[str, Callable[[ScoredSamples, ScoredSamples], float | None]] = {
    "error": lambda fresh, guide: error_threshold(fresh, guide, MAX_ERROR, DELTA),
    "error, uncorrected": _uncorrected,
    "rejection": lambda fresh, _: rejection_threshold(fresh.score, MAX_REJECTION, DELTA),
    "rejection, uncorrected": lambda fresh, _: float(np.quantile(fresh.score, MAX_REJECTION)),
}


def simulate(rule: str, samples: int) -> Outcome:
    """Where there is no certificate, nothing is answered."""
    random = np.random.default_rng(0)
    found = (RULES[rule](draw(random, samples), draw(random, samples)) for _ in range(DRAWS))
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
    table = markdown_rows(["Limit on", "Samples", "Broken", "Mean coverage", "At the limit"], rows)
    RESULTS.write_text(with_tables(RESULTS, {"certificates": table}), encoding="utf-8")
    print(table)
