import numpy as np
import pytest
from scipy import stats

from abstain.reports.statistics import estimate


def test_without_overlap_it_is_students_t():
    values = np.random.default_rng(0).normal(0.3, 1, 10)
    ours, theirs = estimate(list(values), 0), stats.ttest_1samp(values, 0)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert (ours.mean - ours.half, ours.mean + ours.half) == pytest.approx(
        theirs.confidence_interval()
    )


def test_on_overlapping_splits_only_the_corrected_interval_covers_the_truth():
    """Each figure is the mean of a random fifth of one sample, whose true mean is 0."""
    random, covered = np.random.default_rng(0), {0: 0, 0.25: 0}
    for _ in range(1000):
        rows = random.normal(size=200)
        figures = [random.permutation(rows)[:40].mean() for _ in range(10)]
        for overlap in covered:
            found = estimate(figures, overlap)
            covered[overlap] += abs(found.mean) < found.half
    assert covered[0] < 850
    assert 930 < covered[0.25] < 980


def test_too_few_or_equal_values_support_no_claim():
    assert estimate([], 0) is None
    assert (estimate([0.1], 0).half, estimate([0.1], 0).p) == (None, None)
    assert estimate([0.1, 0.3 - 0.2], 0).p == 1
