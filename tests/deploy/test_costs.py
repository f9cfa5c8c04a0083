"""Runs with real costs, from `fit` to ONNX."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import abstain
from abstain.runs.run import Run
from abstain.tables.columns import encode
from tests import loans
from tests.conftest import assert_same_numbers, result_of
from tests.loans import LOANS, by_hand, frame_of
from tests.saved import saved_outputs

TABLE = (
    "--config table --data.path loans.csv --data.target class --trainer.max_epochs 3 "
    "--data.folds 2 --model.trees 5"
)


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture
def run(cli, made):
    loans.save()
    if not made:
        cli(f"fit {TABLE} --costs costs.yaml --run_dir first").ok()
        made.append(Path("first").absolute())
    shutil.copytree(made[0], "run")
    return abstain.open_run("run")


def test_the_result_is_what_the_decisions_cost_by_hand(cli, run):
    test, result = run.outputs["test"], run.result["test"]
    rows, said = (
        LOANS.iloc[test.index],
        frame_of(cli("predict run loans.csv --details")).iloc[test.index],
    )
    assert result["abstention_loss"] == pytest.approx(by_hand(rows, said["prediction"]))
    assert result["always_abstain"]["abstention_loss"] == 100
    automated = frame_of(cli("predict run loans.csv --budget 0")).iloc[test.index]["prediction"]
    assert result["never_abstain"]["abstention_loss"] == pytest.approx(by_hand(rows, automated))
    assert result["abstention_loss"] < min(100, by_hand(rows, automated))

    lending, refusing = (
        said["p_bad"] * 0.5 * rows["amount"],
        said["p_good"] * (0.1 * rows["amount"] + 20),
    )
    assert list(automated) == list(np.where(lending < refusing, "good", "bad"))
    assert list(said["expected_cost"]) == pytest.approx(list(np.minimum(lending, refusing)))
    gains = np.where(said["reason"].isna(), said["expected_cost"] - 100, 2.0**100)
    assert list(said["review_gain"]) == pytest.approx(list(gains))
    assert list(said["abstain"]) == list(said["review_gain"] >= 0)
    assert (
        list(said["best_guess"])
        == list(np.where(said["p_bad"] > 0.5, "bad", "good"))
        != list(automated)
    )
    assert (said["runner_up"] != said["best_guess"]).all()
    shown = f"{result['abstention_loss']:.2f}"
    assert shown in cli("test run").ok().out
    rows.to_csv("held.csv", index=False)
    assert shown in cli("test run held.csv").ok().out


def test_a_budget_keeps_the_largest_gains(cli, run):
    free = frame_of(cli("predict run loans.csv --details"))
    for budget in ("50", "5%"):
        queue = frame_of(cli(f"predict run loans.csv --budget {budget}"))
        assert list(queue.columns) == ["prediction", "abstain", "score", "best_guess"]
        assert set(queue.index[queue["abstain"]]) == set(free["review_gain"].nlargest(50).index)
    assert list(run.model.predict(LOANS, budget="100%")["abstain"]) == list(free["abstain"])
    cli("predict run loans.csv --budget 0.05").refused("such as 5%")


@pytest.mark.slow
def test_predict_the_estimator_and_onnx_agree(cli):
    loans.save()
    settings = {"trainer.max_epochs": 2, "data.folds": 2, "model.trees": 5, "data.drop": "amount"}
    model = abstain.AbstainingClassifier(costs="costs.yaml", settings=settings, abstain_label="")
    known, new = LOANS[:600], LOANS[600:]
    expected = model.fit(known.drop(columns="class"), known["class"]).predict(
        new.drop(columns="class")
    )
    assert set(expected) == {"", "good", "bad"}
    assert model.score(new.drop(columns="class"), new["class"]) == pytest.approx(
        -by_hand(new, expected)
    )
    model.save("run")
    new.to_csv("new.csv", index=False)
    assert list(frame_of(cli("predict run new.csv"))["prediction"].fillna("")) == list(expected)

    cli("certify run new.csv --max_missed bad=0.05 --max_error bad=0.7").ok()
    for certified in (False, True):
        session = onnxruntime.InferenceSession(abstain.export("run", certified=certified))
        about = json.loads(session.get_modelmeta().custom_metadata_map["abstain"])
        inputs = {
            "inputs": encode(new, about["columns"]),
            "amounts": new[about["amounts"]].to_numpy(float),
        }
        prediction, guess = session.run(["prediction", "best_guess"], inputs)
        ours, names = abstain.load("run", certified).predict(new), np.array([*about["classes"], ""])
        assert list(names[prediction]) == list(ours["prediction"].fillna(""))
        assert list(names[guess]) == list(ours["best_guess"])


@pytest.mark.parametrize("method", ["mcs", "chow"])
def test_one_price_for_all_mistakes_gives_the_numbers_of_a_plain_cost(cli, method):
    command = f"fit --config vehicle --method {method} --trainer.max_epochs 12"
    cli(f"{command} --cost 0.25 --run_dir plain").ok()
    Path("one.yaml").write_text("review: 0.25")
    cli(f"{command} --costs one.yaml --run_dir one").ok()
    assert_same_numbers("plain", "one")
    Path("eight.yaml").write_text("review: 1\nmistake: 8\nreviewer_error: 12.5%\nunit: EUR")
    assert "cost, EUR" in cli(f"{command} --costs eight.yaml --run_dir eight").ok().out
    weights = [Path(run, "model/weights.safetensors").read_bytes() for run in ("eight", "plain")]
    assert weights[0] == weights[1]
    assert result_of("eight")["test"]["abstention_loss"] == pytest.approx(
        8 * result_of("plain")["test"]["abstention_loss"]
    )


def test_a_sweep_selects_and_reports_by_the_costs(cli):
    Path("vans.yaml").write_text(
        "review: 2\nmistake: 10\nmistakes: [{truth: van, answer: bus, cost: 90}]"
    )
    common = "--config vehicle --method chow --costs vans.yaml --trainer.max_epochs 6"
    common += " --trainer.precision 64"
    assert "stack" in cli(f"sweep {common} seed=0,1 costs.review=1,2 --sweep_dir sweep").ok().err
    cli(f"fit {common} --seed 1 --run_dir alone").ok()
    alone, results = abstain.open_run("alone"), pd.read_csv("sweep/results.csv")
    assert results["test_abstention_loss"].iloc[-1] == pytest.approx(
        alone.result["test"]["abstention_loss"], rel=1e-4
    )
    costs = alone.history["val_abstention_loss"]
    assert costs[alone.result["selected_epochs"][0]] == costs.min() > 0.5
    table = cli("report sweep").ok().out
    assert "vans.yaml, a review at 1" in table
    assert f"{results.groupby('costs.review')['test_abstention_loss'].mean()[2]:.3f} ±" in table
    assert "L0-1-c" not in table
    assert Path("sweep/report/vehicle-cost.pdf").exists()
    assert "finished already" in cli("fit --config alone/config.yaml --run_dir alone").ok().err


def test_deciding_again_needs_no_training(cli, run):
    cli(f"fit {TABLE} --cost 0.2 --model.random_forest true --run_dir plain").ok()
    again = frame_of(cli("predict plain loans.csv --costs costs.yaml"))
    trained = frame_of(cli("predict run loans.csv"))
    familiar = (again["score"] > -1e9) & (trained["score"] > -1e9)  # a guard depends on its costs
    assert familiar.mean() > 0.99
    pd.testing.assert_frame_equal(again[familiar], trained[familiar], atol=0.05)
    for folder in ("plain", "run"):
        said = frame_of(cli(f"predict {folder} loans.csv --cost 0.3 --details"))
        assert list(said["abstain"]) == list(said[["p_bad", "p_good"]].max(axis=1) <= 0.7)
        held = said.iloc[run.outputs["test"].index]
        loss = np.where(
            held["abstain"], 0.3, held["prediction"] != LOANS["class"][held.index]
        ).mean()
        assert f"{loss:.2%}" in cli(f"test {folder} --cost 0.3").ok().out.splitlines()[3]
    cli("test plain --costs costs.yaml").refused("'amount'", "INPUT")
    assert "cost, DM" in cli("test plain loans.csv --costs costs.yaml").ok().out
    cli("fit --config vehicle --trainer.max_epochs 1 --run_dir mcs").ok()
    cli("test mcs --cost 0.3").refused("mcs gives no probabilities")


def test_nothing_voids_a_certificate(cli, run):
    assert "at most 10% of the samples of 'bad'" in cli("certify run --max_missed BAD=0.1").ok().out
    for command in (
        "predict run loans.csv --cost 0.1",
        "predict run loans.csv --budget 9",
        "test run --costs costs.yaml",
    ):
        cli(f"{command} --certified").refused("void")
    said = run.certified_model.predict(LOANS).iloc[run.outputs["test"].index]
    missed = (
        (said["prediction"] == "good").fillna(False) & (LOANS["class"][said.index] == "bad")
    ).sum()
    assert missed <= 2  # three of the 60 would not show it
    assert "keep the promise" in cli("test run --certified").ok().out
    assert "promises that at most 10%" in cli("report run").ok().out
    cli("certify run --max_rejection 0.5").ok()
    assert frame_of(cli("predict run loans.csv --certified --budget 9"))["abstain"].sum() == 9
    assert "new labels" in cli("certify run --max_missed bad=0.001").ok().out
    cli("certify run --max_missed bda=0.1").refused("Did you mean bad")
    cli("certify run --max_missed 0.1").refused("needs a class")


def test_bad_costs_and_amounts_get_one_message_and_nothing_is_written(cli, run):
    cli(f"fit {TABLE} --costs costs.yaml --cost 0.1").refused("only one")
    cli(f"fit {TABLE} --costs costs.yaml --method acs").refused(
        "theory of acs knows only the 0-1-c"
    )
    cli("fit --config vehicle --method chow --costs costs.yaml").refused("--config table")
    cli(f"fit {TABLE} --costs nowhere.yaml").refused("nowhere.yaml")
    for change, phrases in (
        (
            lambda t: t.assign(amount=t["amount"].mask(t.index == 5, -3)),
            ("row 7 of", "'amount' is -3"),
        ),
        (lambda t: t.assign(amount=t["amount"].mask(t.index == 9)), ("row 11 of", "is empty")),
        (lambda t: t.rename(columns={"amount": "amounts"}), ("'amount'", "loans.csv")),
    ):
        change(LOANS).to_csv("loans.csv", index=False)
        cli(f"fit {TABLE} --costs costs.yaml").refused(*phrases)
        cli("predict run loans.csv").refused(*phrases)
    assert not Path("runs").exists()


def test_the_page_opens_with_money(cli, run):
    cli("report run").ok()
    page, test = Path("run/report/report.html").read_text(), run.result["test"]
    for loss in (test, test["never_abstain"], test["always_abstain"], test["best_threshold"]):
        assert f"{1000 * loss['abstention_loss']:,.0f}" in page.partition("<h3>")[0]
    curve = pd.read_csv("run/report/review-budget.csv")["value"]
    assert (curve[0], curve[100]) == pytest.approx(
        (1000 * test["never_abstain"]["abstention_loss"], 100_000)
    )
    assert torch.equal(
        saved_outputs(Run(run.folder), "test").amounts[:, 0],
        torch.tensor(LOANS["amount"][run.outputs["test"].index].to_numpy(float)),
    )
