from pathlib import Path

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from abstain.data.public.synthetic import Synthetic
from tests.conftest import result_of
from tests.sweeps.helpers import results, table


def test_the_posterior_is_that_of_bayes_rule_and_of_the_labels():
    data = Synthetic(0, classes=5, features=3, separation=2)
    corpus, means = data.corpus, data.means.numpy()
    assert np.linalg.norm(means - np.roll(means, 1, 0), axis=1) == pytest.approx(2)
    density = np.column_stack([multivariate_normal(mean).pdf(data.features) for mean in means])
    np.testing.assert_allclose(corpus.posterior, density / density.sum(1)[:, None], atol=1e-5)
    sure, guess = corpus.posterior.max(1)
    assert float((guess == corpus.targets).float().mean()) == pytest.approx(
        float(sure.mean()), abs=0.01
    )


def test_seeds_share_their_test_rows_alone():
    one, other = Synthetic(0), Synthetic(1)
    train, _, test = one.corpus.splits
    assert other.corpus.splits.test.equal(test)
    assert one.features[test].equal(other.features[test])
    assert len(np.unique([*one.features[:, 0], *other.features[train, 0]])) > 23_550


def test_a_run_reports_the_bayes_risk_and_its_excess(cli):
    command = "fit --config synthetic --data.classes 2 --data.separation 2 --trainer.max_epochs 2"
    said = cli(f"{command} --method ce --run_dir run").ok().out
    test, x = result_of("run")["test"], np.linspace(-8, 8, 4001)
    left, right = norm.pdf(x + 1) / 2, norm.pdf(x - 1) / 2
    bayes = np.trapezoid(np.minimum(np.minimum(left, right), 0.2 * (left + right)), x)
    assert test["bayes_risk"] == pytest.approx(bayes, abs=0.002)
    assert test["excess_risk"] == pytest.approx(test["abstention_loss"] - bayes, abs=0.008)
    assert f"excess over it {test['excess_risk']:.2%}" in said
    assert cli("test run").ok().out == said


@pytest.mark.slow
def test_the_excess_falls_with_the_sample_size(cli):
    grid = "method=mcs,acs,chow data.samples=100,6400 seed=0,1 --trainer.max_epochs 12"
    cli(f"sweep --config synthetic {grid} --sweep_dir sweep").ok()
    assert all(float(row["test_excess_risk"]) > 0 for row in results())
    cli("report sweep").ok()
    excess = {
        (row["method"], row["data.samples"]): float(row["test_excess_risk"])
        for row in table("sweep/report/table.csv")
    }
    for method in ("mcs", "acs", "chow"):
        assert excess[method, "6400"] < excess[method, "100"] / 2
    assert Path("sweep/report/synthetic-samples.png").stat().st_size > 20_000


@pytest.mark.parametrize("flag", ["samples 3", "classes 1", "features 1", "separation -1"])
def test_bad_settings_are_named(cli, flag):
    cli(f"fit --config synthetic --data.{flag}").refused(f"data.{flag.split()[0]} must be")
