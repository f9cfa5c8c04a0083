"""The tests for drift, against SciPy and by simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.isotonic import IsotonicRegression

from abstain.decisions.drift import Evidence, error_by_score, rate_change, shift_between


def alarms(random, limit, chances, rows):
    evidence = Evidence(limit)
    for events in random.binomial(rows, chances):
        evidence.add(np.arange(rows) < events, np.ones(rows))
    return evidence.refutes(0.05)


@pytest.mark.parametrize(("limit", "rows"), [(0.05, 1), (0.02, 100), (0.3, 500)])
def test_at_the_limit_false_alarms_keep_their_rate_however_long_it_runs(limit, rows):
    random = np.random.default_rng(0)
    assert np.mean([alarms(random, limit, [limit] * 40, rows) for _ in range(200)]) <= 0.05


def test_a_broken_promise_is_found_even_after_a_long_good_past():
    random = np.random.default_rng(0)
    assert all(alarms(random, 0.05, [0.03] * 50 + [0.084] * 8, 500) for _ in range(20))


def test_the_wealth_is_a_martingale_at_the_limit():
    def wealth(first, second):
        evidence = Evidence(0.2)
        evidence.add(np.arange(3) < first, np.ones(3))
        evidence.add(np.arange(2) < second, np.ones(2))
        return np.exp(evidence.log_wealth).sum() + 1 / 3

    chance = np.outer(stats.binom.pmf(range(4), 3, 0.2), stats.binom.pmf(range(3), 2, 0.2))
    assert sum(chance[pair] * wealth(*pair) for pair in np.ndindex(4, 3)) == pytest.approx(1)


def test_the_size_of_a_shift_is_kolmogorovs_or_the_total_variation():
    random = np.random.default_rng(0)
    old, new = random.poisson(4, 900), random.poisson(5, 300)
    before, after = (np.bincount(each, minlength=30) for each in (old, new))
    assert shift_between(before, after, True, 0.01).size == pytest.approx(
        stats.ks_2samp(old, new)[0]
    )
    assert shift_between(
        np.array([5, 5, 0]), np.array([2, 6, 2]), False, 0.01
    ).size == pytest.approx(0.3)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("rows", [50, 1000, 10**6])
def test_an_alarm_needs_a_real_and_large_change_at_any_size(ordered, rows):
    random, shares = np.random.default_rng(0), np.arange(1, 101) / 5050
    slight, other = 0.97 * shares + 0.03 * shares[::-1], np.eye(100)[3]

    def share_of_alarms(new):
        pairs = (
            (random.multinomial(400, shares), random.multinomial(rows, new)) for _ in range(100)
        )
        return np.mean([shift_between(*pair, ordered, 0.01).alarming for pair in pairs])

    assert max(share_of_alarms(shares), share_of_alarms(slight)) <= 0.02
    assert share_of_alarms(other) == 1
    assert not rate_change((10_000, 100_000), (round(0.11 * rows), rows), 0.01).alarming
    assert rate_change((10_000, 100_000), (round(0.4 * rows), rows), 0.01).alarming


def test_the_estimate_is_isotonic_regressions():
    random = np.random.default_rng(0)
    score, new = random.normal(size=500).round(1), random.normal(-0.5, size=200)
    wrong = (random.logistic(size=500) > 2 * score + 1).astype(float)
    peer = IsotonicRegression(increasing=False, out_of_bounds="clip").fit(score, wrong)
    assert np.interp(new, *error_by_score(score, wrong)).mean() == pytest.approx(
        peer.predict(new).mean()
    )
