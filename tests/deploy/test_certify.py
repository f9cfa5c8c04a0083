import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import abstain
from abstain.decisions.guarantees import implied_cost
from abstain.decisions.labels_needed import labels_needed
from abstain.decisions.promises import Promise
from benchmarks.certificates import DELTA, RULES, certified, draw, scored, simulate
from tests.conftest import contents
from tests.tables import customers

DRAWS = 250
TOLERATED = binom.ppf(0.999, DRAWS, DELTA) / DRAWS
ERROR = Promise("max_error", 0.02)
REVIEWS = Promise("max_rejection", 0.05)


@pytest.mark.parametrize("samples", [500, 5000])
def test_certificates_hold_and_a_bare_threshold_does_not(samples):
    found = {rule: simulate(rule, samples, DRAWS) for rule in RULES}
    assert found["error, uncorrected"].broken > TOLERATED >= found["error"].broken
    assert found["rejection, uncorrected"].broken > TOLERATED >= found["rejection"].broken
    assert found["error"].coverage > found["error"].best - (0.03 if samples > 1000 else 0.2)
    assert found["rejection"].coverage == pytest.approx(found["rejection"].best, abs=0.02)


def test_a_useless_score_is_certified_no_more_often_than_delta():
    random = np.random.default_rng(0)

    def useless():
        return scored(random.random(2000), random.random(2000) < 0.0201)

    passed = [certified(ERROR, useless(), useless()) for _ in range(DRAWS)]
    assert np.mean([each is not None for each in passed]) <= TOLERATED


def test_the_fewest_labels_are_those_of_the_closed_form():
    def perfect(samples):
        return scored(np.arange(samples, dtype=float), np.zeros(samples, bool))

    assert certified(ERROR, perfect(113), perfect(50)) is None
    assert certified(ERROR, perfect(114), perfect(50)) == -np.inf
    assert labels_needed([ERROR], perfect(50), DELTA) == (114, False)
    assert certified(REVIEWS, perfect(44), perfect(1)) is None
    assert certified(REVIEWS, perfect(45), perfect(1)) < 0
    assert 45 <= labels_needed([REVIEWS], perfect(20), DELTA).labels < 70


def test_the_advised_number_of_labels_works_four_times_in_five():
    random = np.random.default_rng(0)
    passed = []
    for _ in range(60):
        known = draw(random, 400)
        needed = labels_needed([Promise("max_error", 0.01)], known, DELTA)
        if needed and needed.enough:
            passed.append(certified(Promise("max_error", 0.01), draw(random, needed.labels), known))
    assert len(passed) > 30
    assert np.mean([each is not None for each in passed]) >= 0.8


def test_tied_scores_do_not_break_the_budget():
    tied = scored(np.repeat([0.0, 1.0, 2.0], [20, 500, 480]), np.zeros(1000, bool))
    assert 0 < certified(Promise("max_rejection", 0.1), tied, tied) < 1


def test_the_implied_cost_is_the_chance_of_error_at_the_threshold():
    fresh = draw(np.random.default_rng(0), 50_000)
    assert implied_cost(fresh, 0.2) == pytest.approx(0.5 * 0.8**6, abs=0.02)


@pytest.mark.usefixtures("trained")
def test_the_latest_certificate_is_applied_and_the_model_stays(cli):
    before, plain = contents("run"), cli("predict run new.csv").ok()
    assert "Rule: the model's own" in plain.err
    first = cli("certify run new.csv --max_error 0.1").ok().out
    assert all(part in first for part in ("Certificate 1", "no drift", "=risky"))
    assert "about c = " in cli("certify run --max_rejection 0.1").ok().out
    none = " ".join(cli("certify run --max_error 0.001").ok().out.split())
    assert all(part in none for part in ("none", "new labels", "still applies certificate 2"))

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
    tested = abstain.open_run("run").outputs["test"].index
    pd.read_csv("past.csv", dtype=str, keep_default_na=False).drop(tested).to_csv(
        "seen.csv", index=False
    )
    cli("certify run seen.csv --max_error 0.1").refused("has seen 1,200")
    pooled = cli("certify run past.csv new.csv new.csv --max_error 0.2").ok()
    assert "has seen 1,200" in pooled.err
    assert "On the 900 samples" in pooled.out
    cli("certify run --max_error 2").refused("below 1")
    cli("certify run").refused("--max_error")
    table = customers(600, seed=1)
    table[(table["label"] == "NA") | (table.index < 5)].to_csv("new.csv", index=False)
    assert (
        "always naming 'NA'" in cli("certify run --max_error 0.1 new.csv --labels random").ok().err
    )


@pytest.mark.usefixtures("trained")
def test_the_own_rule_stays_if_it_passes_and_a_broken_promise_fails_the_test(cli):
    first = cli("certify run --max_error 0.3").ok().out
    assert "own rule keeps this promise" in first
    assert "replaces" not in first
    own, certain = (cli(f"predict run new.csv {flag}").ok().out for flag in ("", "--certified"))
    assert own == certain
    assert "looser than the run's own" in cli("certify run --max_error 0.3 --to_limit").ok().err
    assert "replaces the run's earlier" in cli("certify run --max_error 0.15 --to_limit").ok().out
    kept = cli("test run new.csv --certified").ok()
    assert "keep the promise of certificate 3" in kept.out
    table = customers(600, seed=1)
    table.assign(amount=table["amount"] * 5).to_csv("drifted.csv", index=False)
    broken = cli("test run drifted.csv --certified --labels random")
    assert broken.status == 1
    assert "have broken the promise of certificate 3" in broken.out
    assert "is broken" in broken.err


@pytest.mark.parametrize(("samples", "limit"), [(40, 0.1), (60, 0.3), (400, 0.3)])
def test_on_noise_no_number_of_labels_is_promised(samples, limit):
    random = np.random.default_rng(0)

    def noise(size):
        return scored(random.random(size), random.random(size) < 0.5)

    promise = Promise("max_error", limit)
    needed = [labels_needed([promise], noise(5 * samples), DELTA) for _ in range(200)]
    assert np.mean([each is not None for each in needed]) < 0.03
