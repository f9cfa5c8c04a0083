from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.data.tabular.table import Table
from abstain.runs.run import Run
from abstain.training.parts import load_config, make_data
from tests.conftest import result_of
from tests.saved import saved_outputs
from tests.tables import fit_command


def shops(rows=6000, seed=0, signal=True):
    """A thousand shops, each of which keeps to one label, if there is a `signal`."""
    random = np.random.default_rng(seed)
    shop = random.integers(1000, size=rows)
    label = shop % 2 if signal else random.integers(2, size=rows)
    return pd.DataFrame(
        {"shop": [f"s{n}" for n in shop], "x": random.normal(size=rows), "label": label}
    )


def test_a_thousand_values_are_learnt(cli):
    shops(12_000).to_csv("past.csv", index=False)
    assert "by their class rates" in cli(fit_command(more="--model.boosting 30")).ok().err
    assert result_of("run")["test"]["abstention_loss"] < 0.02  # 0.1 with the commonest 200 alone
    saved = saved_outputs(Run(Path("run")), "test")
    with pytest.warns(UserWarning, match="unseen"):
        found = abstain.load("run").predict(shops(12_000).iloc[saved.index])
    assert found["score"].to_numpy() == pytest.approx(saved.acceptance.numpy(), abs=0.01)
    shops(2000, seed=1).to_csv("new.csv", index=False)
    cli("monitor run new.csv").ok()


@pytest.mark.parametrize("settings", [{}, {"folds": 1}, {"time_column": "x"}])
def test_no_row_sees_its_own_label(settings):
    shops(signal=False).to_csv("past.csv", index=False)
    data = Table(0, "past.csv", "label", **settings)
    for rows in data.corpus.splits:
        rate, target = data.features[rows, 1], data.corpus.targets[rows]
        assert rate.std() > 0.01
        assert abs(np.corrcoef(rate, target)[0, 1]) < 0.08  # 0.4 if it did


def test_a_test_rows_rate_is_the_smoothed_share_among_the_known_rows():
    (table := shops()).to_csv("past.csv", index=False)
    test = (data := Table(0, "past.csv", "label")).corpus.splits.test.numpy()
    known = table.drop(test).groupby("shop").filter(lambda rows: len(rows) >= 5)
    groups = (known["label"] - known["label"].mean()).groupby(known["shop"])
    expected = table["shop"][test].map(groups.sum() / (groups.size() + 10)).fillna(0)
    assert abs(data.features[test, 1].numpy()) == pytest.approx(abs(expected) * 2**0.5, abs=1e-3)


@pytest.mark.parametrize(
    "hidden", [{"data.label_noise": 0.3}, {"pu.positive": 1, "pu.prior": 0.5, "pu.labelled": 50}]
)
def test_labels_that_a_run_must_not_see_encode_nothing(hidden):
    shops().to_csv("past.csv", index=False)
    flags = {"data.path": "past.csv", "data.target": "label", "cost": 0.1, **hidden}
    assert "rates" not in make_data(load_config("table", flags)).corpus.schema.columns[0]
