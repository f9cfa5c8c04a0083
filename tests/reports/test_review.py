import numpy as np
import pytest
from scipy.stats import binomtest

from abstain.decisions.costs import Costs, Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import notable_samples
from abstain.deploy.text_tables import format_share
from abstain.reports.review import Review, class_table
from tests.samples import sample_of


def outputs(*groups):
    """From (number, target, guess, acceptance)."""
    return sample_of(*np.array([each for n, *each in groups for _ in range(n)]).T)


SOME = outputs((80, 0, 0, 3), (10, 0, 0, -1), (6, 1, 0, 2), (3, 1, 0, -2), (1, 1, 1, 1))
PRICES = Prices(Costs(0.1), ["fine", "<fraud>"], 2)
REVIEW = Review(Outcomes.of(SOME, PRICES), SOME, "samples")


def figures(row):
    return [cell.split()[0] for cell in row[1:]]


@pytest.mark.parametrize("events", [0, 7, 40])
def test_intervals_are_exact(events):
    low, high = binomtest(events, 40).proportion_ci()
    assert format_share(SOME.select(slice(40)).share(np.arange(40) < events)).endswith(
        f"({100 * low:.2f}-{100 * high:.2f})"
        if high < 0.1
        else f"({100 * low:.1f}-{100 * high:.1f})"
    )


def test_the_figures_are_those_counted_by_hand():
    ours, commonest = REVIEW.summary().rows
    assert figures(ours) == ["13.0%", "6.0%", "7.3%"]
    assert (commonest[0], figures(commonest)) == ("always name 'fine'", ["0%", "10.0%", "10.0%"])
    assert figures(class_table(REVIEW.outcomes.class_shares()).rows[1]) == [
        "10",
        "30.0%",
        "60.0%",
        "85.7%",
        "0.0%",
    ]
    assert "'<fraud>' (6 of 10)" in REVIEW.warnings()[0]


def test_another_cost_moves_the_threshold_that_validation_data_chooses():
    test = outputs((50, 0, 0, 3), (25, 1, 0, 3), (25, 0, 0, 2))
    rows = Review(Outcomes.of(test, PRICES), SOME, "samples").other_costs().rows
    assert rows[0] == ["0.01", "2.5", "25.00%", "25.00%", "25.25%"]


def test_the_telling_samples():
    doubtful, mistakes = notable_samples(SOME, count=4)
    assert SOME.predictions.confidence[doubtful].tolist() == [-2, -2, -2, -1]
    assert SOME.predictions.confidence[mistakes].tolist() == [2, 2, 2, 2]
