"""Finding a category whose errors stand out, and no other."""

from dataclasses import replace

import numpy as np
import pytest

from abstain.decisions.costs import Costs, Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.segments import segment_figures, standouts
from tests.samples import sample_of

PRICES = Prices(Costs(0.1), ["good", "bad"], 2)


def outcomes_of(target, wrong, **fields):
    sample = sample_of(target, target ^ wrong, np.ones(len(target)))
    return Outcomes.of(replace(sample, **fields), PRICES)


@pytest.mark.parametrize("group_size", [1, 8])
def test_luck_alone_rarely_makes_a_category_stand_out(group_size):
    random = np.random.default_rng(0)
    group = np.arange(800) // group_size
    found = 0
    for _ in range(20):
        target = random.integers(2, size=800)[group]
        wrong = (random.random(800) < 0.1)[group]
        outcomes = outcomes_of(target, wrong, group=group if group_size > 1 else None)
        columns = {str(n): random.integers(5, size=800)[group].astype(str) for n in range(8)}
        found += bool(standouts(outcomes, columns, 5)[0])
    assert found <= 2


def test_a_planted_gap_is_found_unless_too_few_rows_have_the_value():
    rows = np.arange(2000)
    job = np.where(rows < 200, "part-time", "fixed")
    name = np.where(np.isin(rows, [1000, 1100, 1200, 1300]), "Smith", "other")
    wrong = np.where(rows < 200, rows % 8 == 0, rows % 100 == 0)
    outcomes = outcomes_of(rows % 2, wrong)
    (found,), comparisons = standouts(outcomes, {"job": job, "name": name}, 5)
    assert found == ("job", "part-time", 0, pytest.approx(0.25), pytest.approx(0.02))
    assert comparisons == 5
    assert len(standouts(outcomes, {"job": job, "name": name}, 4)[0]) == 2


def test_a_segment_seen_only_in_lightly_weighted_rows_gets_a_wide_interval():
    rows = np.arange(400)
    segment = np.where(rows < 50, "reviewed only", "other")
    weights = np.where(rows < 50, 0.02, 1.0)
    outcomes = outcomes_of(rows % 2, rows < 0, segment=segment, sampling_weight=weights)
    other, light = segment_figures(outcomes)
    assert other["error"].high < 0.02
    assert light["error"].high > 0.5
