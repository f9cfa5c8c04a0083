"""The order of a queue, and the stretch of its audit that counts."""

import numpy as np
import pytest

from abstain.decisions.queues import queue_order, worked_stretch


def test_the_top_of_a_queue_holds_each_audited_row_equally_often():
    random = np.random.default_rng(0)
    score = np.arange(20.0)
    reviewed = score < 10
    audited = score % 2 == 0
    orders = np.array([queue_order(score, reviewed, audited, random) for _ in range(3000)])
    assert all(list(order[~audited[order]]) == [1, 3, 5, 7, 9] for order in orders)
    in_top_third = np.bincount(orders[:, :5].ravel(), minlength=20) / len(orders)
    assert in_top_third[audited] == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("labelled", "expected"),
    [
        ([*range(3)], (0, 3)),
        ([*range(50), 71, 95], (0, 50)),  # a few later cases have complained
        ([*range(60, 100)], (60, 100)),  # from the bottom
        ([x for x in range(60) if x % 5 != 2], (0, 60)),  # the hard ones are skipped
        ([*range(0, 100, 2)], (0, 100)),  # sorted by something else, and half done
        ([17], (0, 100)),  # only a mistake is reported
        ([], (0, 100)),
    ],
)
def test_the_stretch_that_people_have_worked_through(labelled, expected):
    assert worked_stretch(np.isin(np.arange(100), labelled)) == slice(*expected)
