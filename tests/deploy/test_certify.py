import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from abstain.decisions import guarantees
from abstain.decisions.guarantees import ScoredSamples
from benchmarks.certificates import DELTA, DRAWS, RULES, draw, simulate
from tests.conftest import contents
from tests.tables import customers

TOLERATED = binom.ppf(0.999, DRAWS, DELTA) / DRAWS


@pytest.mark.parametrize("samples", [500, 5000])
def test_certificates_hold_and_a_bare_threshold_does_not(samples):
    found = {rule: simulate(rule, samples) for rule in RULES}
    assert found["error, uncorrected"].broken > TOLERATED >= found["error"].broken
    assert found["rejection, uncorrected"].broken > TOLERATED >= found["rejection"].broken
    assert found["error"].coverage > found["error"].best - (0.03 if samples > 1000 else 0.2)
    assert found["rejection"].coverage == pytest.approx(found["rejection"].best, abs=0.02)


def test_a_useless_score_is_certified_no_more_often_than_delta():
    random = np.random.default_rng(0)

    def useless():
        return ScoredSamples(random.random(2000), random.random(2000) < 0.0201)

    passed = [guarantees.error_threshold(useless(), useless(), 0.02, DELTA) for _ in range(DRAWS)]
    assert np.mean([each is not None for each in passed]) <= TOLERATED


def test_the_fewest_labels_are_those_of_the_closed_form():
    def perfect(samples):
        return ScoredSamples(np.arange(samples, dtype=float), np.zeros(samples, bool))

    assert guarantees.error_threshold(perfect(113), perfect(50), 0.02, 0.1) is None
    assert guarantees.error_threshold(perfect(114), perfect(50), 0.02, 0.1) == -np.inf
    assert 114 <= guarantees.labels_for_error(perfect(50), 0.02, 0.1) <= 150
    assert guarantees.rejection_threshold(np.arange(44.0), 0.05, 0.1) is None
    assert guarantees.rejection_threshold(np.arange(45.0), 0.05, 0.1) < 0
    assert guarantees.labels_for_rejection(0.05, 0.1) == 45


def test_tied_scores_do_not_break_the_budget():
    score = np.repeat([0.0, 1.0, 2.0], [20, 500, 480])
    assert 0 < guarantees.rejection_threshold(score, 0.1, 0.1) < 1


def test_the_implied_cost_is_the_chance_of_error_at_the_threshold():
    fresh = draw(np.random.default_rng(0), 50_000)
    assert guarantees.implied_cost(fresh, 0.2) == pytest.approx(0.5 * 0.8**6, abs=0.02)


@pytest.mark.usefixtures("trained")
def test_the_latest_certificate_is_applied_and_the_model_stays(cli):
    before, plain = contents("run"), cli("predict run new.csv").ok()
    assert "Rule: the model's own" in plain.err
    first = cli("certify run new.csv --max_error 0.1").ok().out
    assert all(part in first for part in ("Certificate 1", "no drift", "=risky"))
    assert "about c = " in cli("certify run --max_rejection 0.1").ok().out
    none = " ".join(cli("certify run --max_error 0.001").ok().out.split())
    assert all(part in none for part in ("none", "more labels", "still applies certificate 2"))

    saved = json.loads(Path("run/certificates/2.json").read_text())
    outcome = cli("predict run new.csv --certified").ok()
    said = pd.read_csv(io.StringIO(outcome.out))
    assert "Rule: certificate 2" in outcome.err
    assert list(said["abstain"]) == list(said["score"] <= saved["threshold"])
    assert 0 < said["abstain"].mean() < 0.12
    assert f"{saved['rejection_ratio']:.2%}" in cli("test run --certified").ok().out
    assert before.items() <= contents("run").items()


@pytest.mark.usefixtures("trained")
def test_what_proves_nothing_is_refused_or_warned_of(cli):
    cli("certify run past.csv --max_error 0.1").refused("has seen 1,200")
    cli("certify run --max_error 2").refused("below 1")
    cli("certify run").refused("--max_error")
    table = customers(600, seed=1)
    table[(table["label"] == "NA") | (table.index < 5)].to_csv("new.csv", index=False)
    assert "always naming 'NA'" in cli("certify run --max_error 0.1 new.csv").ok().err


@pytest.mark.usefixtures("trained")
def test_a_looser_rule_and_a_broken_promise_are_told(cli):
    assert "looser than the run's own rule" in cli("certify run --max_error 0.3").ok().err
    assert "looser" not in cli("certify run --max_rejection 0.9").ok().err
    cli("certify run --max_error 0.15").ok()
    kept = cli("test run new.csv --certified").ok()
    assert "keep the promise of certificate 3" in kept.out
    table = customers(600, seed=1)
    table.assign(amount=table["amount"] * 5).to_csv("drifted.csv", index=False)
    broken = cli("test run drifted.csv --certified").ok()
    assert "have broken the promise of certificate 3" in broken.out
    assert "is broken" in broken.err


@pytest.mark.parametrize(("samples", "limit"), [(40, 0.1), (60, 0.3), (400, 0.3)])
def test_on_noise_no_number_of_labels_is_promised(samples, limit):
    random = np.random.default_rng(0)

    def noise(size):
        return ScoredSamples(random.random(size), random.random(size) < 0.5)

    draws = ((noise(samples), noise(4 * samples)) for _ in range(200))
    needed = [guarantees.labels_for_error(fresh, limit, DELTA, guide) for fresh, guide in draws]
    assert np.mean([each is not None for each in needed]) < 0.03
