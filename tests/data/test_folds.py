import numpy as np
import pytest

from abstain.tables.splits import SplitScheme, in_time, stratified

RANDOM = np.random.default_rng(0)
TARGETS = RANDOM.permutation(np.repeat([0, 1, 2, 3], [700, 250, 49, 1]))


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_shared_out_evenly(seed):
    test, folds = stratified(SplitScheme(seed, 5, 0.2, 0.2), TARGETS)
    assert np.bincount(TARGETS[test], minlength=4) == pytest.approx([140, 50, 9.8, 0], abs=1)
    assert not test[TARGETS == 3]
    assert (test + sum(val.astype(int) for _, val in folds) == 1).all()
    for train, val in folds:
        assert np.bincount(TARGETS[val], minlength=4) == pytest.approx([112, 40, 7.8, 0], abs=1)
        assert (train == ~(val | test)).all()
    assert (test != stratified(SplitScheme(seed + 1, 5, 0.2, 0.2), TARGETS)[0]).any()


@pytest.mark.parametrize("folds", [1, 5])
def test_no_group_is_on_two_sides(folds):
    groups = np.unique(RANDOM.zipf(1.3, 1000) % 60, return_inverse=True)[1]
    test, pairs = stratified(SplitScheme(0, folds, 0.2, 0.2), TARGETS, groups)
    assert len(pairs) == folds
    for train, val in pairs:
        sides = [set(groups[each]) for each in (train, val, test)]
        assert all(sides)
        assert sum(map(len, sides)) == len(set(groups))


@pytest.mark.parametrize("folds", [1, 5])
def test_no_fold_learns_from_its_future(folds):
    times = RANDOM.integers(100, size=1000)
    test, pairs = in_time(SplitScheme(0, folds, 0.2, 0.2), times)
    assert test.mean() == pytest.approx(0.2, abs=0.01)
    for train, val in pairs:
        assert times[train].max() < times[val].min() <= times[val].max() < times[test].min()
    assert sum(val.astype(int) for _, val in pairs).max() == 1
