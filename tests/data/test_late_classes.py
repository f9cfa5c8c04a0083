"""A split by time, where a class first appears late."""

import numpy as np
import pandas as pd
import pytest

from abstain.data.tabular.table import Table
from abstain.runtime.errors import InputError
from abstain.tables.splits import SplitScheme, in_time

TIMES = np.random.default_rng(0).permutation(1000)


def targets_with_a_class_from(start):
    return np.where((start <= TIMES) & (TIMES % 5 == 0), 2, TIMES % 2)


@pytest.mark.parametrize(("folds", "start"), [(1, 640), (1, 715), (5, 720), (5, 775)])
def test_a_class_that_is_new_in_the_last_period_is_trained_on_without_the_future(folds, start):
    targets = targets_with_a_class_from(start)
    scheme = SplitScheme(0, folds, 0.2, 0.2, trains_every_class=True)
    test, pairs = in_time(scheme, TIMES, targets)
    plain_test, plain_pairs = in_time(scheme, TIMES)
    assert 2 not in targets[plain_pairs[-1][0]]
    assert 2 in targets[pairs[-1][0]]
    assert (test == plain_test).all()
    for train, val in pairs:
        assert TIMES[train].max() < TIMES[val].min() <= TIMES[val].max() < TIMES[test].min()
    assert sum(val.astype(int) for _, val in pairs).max() == 1


@pytest.mark.parametrize(
    ("folds", "start", "mends"), [(5, 715, True), (5, 785, True), (1, 725, True), (5, 750, False)]
)
def test_no_cut_moves_for_an_early_class_for_one_too_late_or_for_an_old_run(folds, start, mends):
    scheme = SplitScheme(0, folds, 0.2, 0.2, trains_every_class=mends)
    _, pairs = in_time(scheme, TIMES, targets_with_a_class_from(start))
    assert np.array_equal(pairs, in_time(scheme, TIMES)[1])


def table_with_a_class_from(start, **settings):
    columns = {"day": TIMES, "x": TIMES % 7, "label": targets_with_a_class_from(start)}
    pd.DataFrame(columns).to_csv("past.csv", index=False)
    return Table(0, "past.csv", "label", time_column="day", **settings)


@pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
def test_a_table_trains_on_a_late_class_or_is_refused_with_advice_that_works():
    for start, test_size in ((750, 0.2), (790, 0.1)):
        corpus = table_with_a_class_from(start, test_size=test_size).corpus
        assert 2 in corpus.targets[corpus.splits.train]
    assert table_with_a_class_from(790, test_size=0.3).corpus.test_classes == ("2",)
    with pytest.raises(InputError, match="the first rows of '2' are among the last"):
        table_with_a_class_from(790).load()


@pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
@pytest.mark.parametrize("start", [750, 790])
def test_a_stored_split_without_a_late_class_is_kept(start):
    earlier = table_with_a_class_from(start)
    earlier.scheme = earlier.scheme._replace(trains_every_class=False)
    earlier.load()
    table = table_with_a_class_from(start)
    table.stored_split = earlier.split_arrays()
    assert 2 not in table.corpus.targets[table.corpus.splits.train]
