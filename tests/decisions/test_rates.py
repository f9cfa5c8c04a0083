"""Tests and intervals on groups and weighted rows, against SciPy and by simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from abstain.decisions.rates import Rate
from benchmarks.certificates import scored


@pytest.mark.parametrize("events", [0, 3, 20])
def test_groups_whose_rows_all_agree_count_as_one_row_each(events):
    rate = Rate(7.0 * (np.arange(100) < events), np.full(100, 7.0), largest=7)
    assert rate.p_value_below(0.1) == pytest.approx(binom.cdf(events, 100, 0.1), rel=0.1)
    assert rate.interval() == pytest.approx(binomtest(events, 100).proportion_ci(), rel=0.02)


def test_the_p_value_is_the_chance_under_exponential_weights():
    random = np.random.default_rng(0)
    trials = random.integers(1, 6, 40).astype(float)
    events = random.binomial(trials.astype(int), 0.1).astype(float)
    values = np.append(events - 0.25 * trials, 5 * 0.75)
    simulated = (random.exponential(size=(200_000, 41)) @ values >= 0).mean()
    assert Rate(events, trials, largest=5).p_value_below(0.25) == pytest.approx(simulated, rel=0.05)


def test_intervals_cover_where_large_groups_err_more_and_few_rows_carry_much_weight():
    random = np.random.default_rng(0)
    missed = np.zeros(2)
    for _ in range(200):
        sizes = random.choice([1, 19], 60)
        group = np.repeat(np.arange(60), sizes)
        wrong = (random.random(60) < 0.005 * (sizes + 1))[group]
        _, low, high = replace(scored(1.0 * group, wrong), group=group).share(wrong)
        missed[0] += not low <= (0.01 + 19 * 0.1) / 20 <= high

        reviewed = random.random(2000) < 0.2
        wrong = random.random(2000) < np.where(reviewed, 0.1, 0.03)
        weights = np.where(reviewed, 1, 50 * (random.random(2000) < 0.02))
        sample = scored(1.0 * wrong, wrong).weighted(weights)
        _, low, high = sample.share(sample.wrong)
        missed[1] += not low <= 0.2 * 0.1 + 0.8 * 0.03 <= high
    assert missed.max() <= 10
