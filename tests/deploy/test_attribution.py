"""The sampled Shapley values beside exact ones, and the rows that a case is compared with."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest

from abstain.deploy.reasons.attribution import Attribution
from abstain.deploy.reasons.background import background_rows
from abstain.deploy.reasons.shapley import shapley_samples
from abstain.tables.columns import encode, fit_column, gaps_in
from abstain.tables.spread import describe_columns


def exact_shapley(payoff, players):
    """The definition: a weighted sum over all coalitions."""
    values = np.zeros(players)
    for player in range(players):
        others = [other for other in range(players) if other != player]
        for size in range(players):
            for members in combinations(others, size):
                gain = payoff([*members, player]) - payoff(list(members))
                values[player] += gain / (players * comb(players - 1, size))
    return values


def described(table):
    kinds = {name: "number" if table[name].dtype == float else "category" for name in table}
    columns = [fit_column(name, kind, table[name]) for name, kind in kinds.items()]
    features = encode(table, columns)
    return columns, features, describe_columns(features, columns)


def mixed_table(rows=2000):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "a": random.normal(size=rows),
            "b": random.lognormal(size=rows),
            "c": random.choice(["x", "y", "z"], rows, p=[0.6, 0.3, 0.1]),
            "d": random.normal(size=rows),
            "idle": random.normal(size=rows),
        }
    )


def test_the_samples_converge_to_the_shapley_values_of_any_game():
    payoffs = np.random.default_rng(0).normal(size=2**5)
    bits = 2 ** np.arange(5)
    samples = shapley_samples(lambda present, _: payoffs[present @ bits], 5, 4000, batch_size=999)
    exact = exact_shapley(lambda members: payoffs[bits[members].sum()], 5)
    assert samples.mean(0) == pytest.approx(exact, abs=0.04)
    assert samples.sum(1) == pytest.approx(payoffs[-1] - payoffs[0])


@pytest.mark.parametrize(("three_way", "tolerance"), [(0.0, 1e-4), (1.0, 0.12)])
def test_a_rows_pushes_are_its_shapley_values_by_brute_force(three_way, tolerance):
    columns, features, reference = described(mixed_table())
    features_of = [[0], [1], [2, 3, 4], [5], [6]]

    def class_scores(rows):
        a, b, is_x, _, is_z, d, _ = rows.astype(float).T
        log_odds = 2 * np.tanh(a) + np.minimum(b, 2) * is_x - 3 * is_z + a * d
        log_odds += three_way * np.tanh(a + d + 2 * is_x)
        return np.column_stack([np.ones(len(rows)), np.zeros(len(rows)), 1 + log_odds])

    attribution = Attribution(class_scores, columns, reference)
    for row in features[:10]:

        def payoff(members, row=row):
            rows = background_rows(columns, reference, 16)
            own = [feature for member in members for feature in features_of[member]]
            rows[:, own] = row[own]
            return class_scores(rows)[:, 2].mean()

        pushes = attribution.pushes(row, {}, towards=2, against=0)
        assert [push.column for push in pushes] == ["a", "b", "c", "d", "idle"]
        sizes = [push.size for push in pushes]
        assert sizes == pytest.approx(exact_shapley(payoff, 5), abs=tolerance)
        assert sizes[-1] == 0


def test_importance_follows_the_weights_of_a_linear_model():
    columns, features, reference = described(mixed_table()[["a", "d", "idle"]])
    weights = np.array([[0, 1.0], [0, -3.0], [0, 0]])
    shares = Attribution(lambda rows: rows @ weights, columns, reference).importance(features)
    assert list(shares) == ["d", "a", "idle"]
    assert list(shares.values()) == pytest.approx([0.75, 0.25, 0], abs=0.04)


def test_the_background_follows_each_column_and_holds_no_training_row():
    table = mixed_table()
    table.loc[:499, "a"] = np.nan
    table.loc[:199, "c"] = ""
    columns, features, reference = described(table)
    rows = background_rows(columns, reference, 400)
    assert gaps_in(rows, columns).mean(0) == pytest.approx([0.25, 0, 0.1, 0, 0], abs=0.005)
    assert rows[:, 3:7].mean(0) == pytest.approx(features[:, 3:7].mean(0), abs=0.005)
    shares = [0.1, 0.33, 0.5, 0.9]
    assert np.quantile(rows[:, 2], shares) == pytest.approx(
        np.quantile(features[:, 2], shares), abs=0.05
    )
    assert abs(np.corrcoef(rows[:, -2:].T)[0, 1]) < 0.15
    assert not {row.tobytes() for row in rows} & {row.tobytes() for row in features}


def test_the_background_spreads_over_the_rarer_values_of_a_large_category():
    rates = [[0.0], [0.1], [0.2], [0.3]]
    column = {"name": "shop", "kind": "category", "categories": list("abcd"), "gap": None}
    reference = {"columns": {"shop": {"counts": [40, 30, 10]}}}
    rows = background_rows([column | {"flags": 1, "rates": rates}], reference, 8)
    expected = [[0, 0, 0], [0, 1, 0.1], [0, 1, 0.2], [0, 1, 0.3], *[[1, 0, 0]] * 4]
    assert sorted(rows.tolist()) == pytest.approx(np.array(expected))
