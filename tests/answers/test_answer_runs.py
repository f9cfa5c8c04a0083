"""Runs from answers, as their users meet them."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit
from scipy.stats import binom

import abstain
from abstain.runtime.errors import AbstainWarning, InputError
from tests.answers.made_up import MODELS, SKILLS, columns_of, fit_chain, functions, replies
from tests.conftest import result_of
from tests.docs.following import ROOT, follow

ONE = "fit --config answers --data.path log.csv --cost 0.2 --run_dir run"
BY_FLAG = f"{ONE} --data.correct mini_right --data.signals"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_chain(tmp_path_factory.mktemp("chain"), replies(3000, seed=0))


@pytest.fixture
def chain(fitted):
    return shutil.copytree(fitted, "chain")


def frame_of(outcome):
    return pd.read_csv(io.StringIO(outcome.ok().out))


def test_signals_of_any_scale_and_direction_give_the_true_chance(cli):
    random = np.random.default_rng(0)
    logit = random.normal(1, 1.5, 4000)
    gap = random.random(4000) < 0.1
    chance = np.where(gap, 0.3, expit(logit))
    log = pd.DataFrame(
        {
            "doubt": np.where(gap, np.nan, np.exp(-5 * logit)),
            "noise": random.random(4000),
            "right": random.random(4000) < chance,
            "reply": "Paris",
        }
    )
    log.to_csv("log.csv", index=False)
    flags = "--data.correct right --data.signals noise,doubt --data.answer reply"
    cli(f"{ONE} {flags} --data.test_size 0").ok()
    decisions = frame_of(cli("predict run log.csv --details --reasons"))
    assert abs(decisions["p_right"] - chance).mean() < 0.025
    assert (decisions["abstain"] == (decisions["p_right"] <= 0.8)).all()
    assert (decisions["prediction"].fillna("") == np.where(decisions["abstain"], "", "Paris")).all()
    assert decisions["reason"][gap].str.contains("Against it: doubt is empty").all()
    _, doubt, noise = result_of("run")["answers"]["signals"]["the model"]
    assert (doubt["signal"], doubt["better"]) == ("doubt", "lower")
    assert doubt["aurc_without"] > noise["aurc_without"] + 0.1
    dearer = abstain.load("run").predict(log, cost=0.4)
    assert (dearer["abstain"] == (decisions["p_right"] <= 0.6)).all()
    cli("export run").refused("no ONNX form")


def test_the_reported_cost_is_that_of_the_decisions(fitted):
    result = result_of(fitted)
    new = replies(500, seed=1)
    new.to_csv("new.csv", index=False)
    decisions = abstain.load(fitted).predict(new)
    wrong = (decisions["prediction"].str.lower() != new["truth"]).to_numpy(bool, na_value=False)
    asked = decisions["asked"].str.get_dummies(",")
    paid = 0.001 * asked["mini"] + 0.004 * asked["mid"] + new["usd"] * asked["large"]
    assert decisions["paid"].to_numpy() == pytest.approx(paid.to_numpy())
    tested = abstain.test(fitted, "new.csv").result["test"]
    assert tested["abstention_loss"] == pytest.approx(
        (wrong + 0.2 * decisions["abstain"] + paid).mean()
    )
    assert tested["always_abstain"]["abstention_loss"] == pytest.approx(0.2)
    alone = min(model["cost"] for model in result["answers"]["alone"])
    assert result["test"]["abstention_loss"] < 0.85 * alone
    assert sum(x["answered"] + x["reviewed"] for x in result["answers"]["stages"]) == pytest.approx(
        1
    )


@pytest.mark.filterwarnings("ignore:.*normal in a first round")
def test_rounds_and_functions_ask_only_what_is_needed(fitted):
    model = abstain.load(fitted)
    full = replies(200, seed=2)
    expected = model.predict(full)
    assert expected["asked"].nunique() > 1
    known = full[["id"]]
    for name in model.models:
        decisions = model.predict(known)
        needed = decisions["next"].notna()
        assert set(decisions["next"][needed]) == {name}
        assert decisions["abstain"][needed].all()
        known = known.join(full.loc[needed, columns_of(name)])
    pd.testing.assert_frame_equal(model.predict(known), expected)

    calls = []
    asked = model.predict(full[["id"]], ask=functions(full, calls))
    pd.testing.assert_frame_equal(asked[expected.columns], expected)
    assert sorted(calls) == sorted(expected["asked"].str.split(",").explode().items())


def test_renamed_columns_are_not_silently_taken_as_not_asked(fitted, cli):
    first, second, _ = abstain.load(fitted).models
    full = replies(50, seed=2)

    def messages_for(table):
        table.to_csv("new.csv", index=False)
        return " ".join(cli(f"predict {fitted} new.csv").ok().err.split())

    renamed = messages_for(full.add_prefix("my "))
    assert f"new.csv has none of the columns of the model '{first}'" in renamed
    assert f"'my {first}_answer' to '{first}_answer'" in renamed
    assert "normal in a first round" in messages_for(full[["id"]])
    first_round = full[["id", *columns_of(first)]]
    assert "warning" not in messages_for(first_round)
    misnamed = first_round.join(full[columns_of(second)].add_suffix("2"))
    assert f"'{second}_sure2' to '{second}_sure'" in messages_for(misnamed)


def test_an_update_of_one_model_compares_the_costs_of_its_decisions(cli):
    replies(600, seed=0).to_csv("log.csv", index=False)
    cli(f"{BY_FLAG} mini_sure").ok()
    drifted = replies(1500, seed=1)
    drifted["mini_sure"] += 3
    drifted.to_csv("new.csv", index=False)
    update = abstain.update("run", "new.csv", "updated", labels="random")
    later = replies(20_000, seed=2)
    later["mini_sure"] += 3
    costs = [
        np.where(abstain.load(run).predict(later)["abstain"], 0.2, later["mini_right"] == "no")
        for run in ("run", "updated")
    ]
    assert update["low"] < (costs[1] - costs[0]).mean() < update["high"] < 0


def test_the_audit_does_not_depend_on_the_chunks(fitted, monkeypatch):
    replies(60, seed=2).to_csv("new.csv", index=False)
    model = abstain.load(fitted)
    whole = model.predict("new.csv", audit=0.3, seed=0)
    monkeypatch.setattr("abstain.tables.files._CHUNK_CELLS", 300)
    pd.testing.assert_frame_equal(model.predict("new.csv", audit=0.3, seed=0), whole)


def test_a_failed_call_moves_the_case_on(fitted):
    def fail(case):
        raise TimeoutError("too slow")

    model = abstain.load(fitted)
    full = replies(40, seed=3)
    first, second, _ = model.models
    with pytest.warns(AbstainWarning, match=f"40 calls to '{first}' failed"):
        decisions = model.predict(full[["id"]], ask=functions(full, []) | {first: fail})
    assert decisions["asked"].str.startswith(f"{first},{second}").all()
    assert not decisions["abstain"].all()
    blank = model.predict(full.assign(**{f"{first}_answer": ""}))
    pd.testing.assert_frame_equal(decisions[blank.columns], blank)
    with pytest.warns(AbstainWarning):
        lost = model.predict(full[["id"]], ask=dict.fromkeys(SKILLS, fail), reasons=True)
    assert lost["abstain"].all()
    assert lost["next"].isna().all()
    assert set(lost["reason"]) == {"Sent to review: there is no usable reply."}
    with pytest.raises(InputError, match="a function for each"):
        model.predict(full, ask={first: fail})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the old run's certificates")
def test_a_queue_goes_out_and_comes_back(chain, cli):
    full = replies(1500, seed=4)
    model = abstain.load(chain)
    decisions = model.predict(full[["id"]], ask=functions(full, []), audit=0.3, queue="queue.xlsx")
    assert set(decisions["asked"][decisions["audit"]]) == {",".join(model.models)}
    assert decisions["prediction"].equals(model.predict(full)["prediction"])
    queue = pd.read_excel("queue.xlsx", dtype=str)
    rows = queue["id"].astype(int)
    suggested = queue["suggestion"].dropna()
    assert suggested.tolist() == decisions["best_guess"][rows[suggested.index]].tolist()
    queue.assign(truth=full["truth"][rows].to_numpy()).to_csv("back.csv", index=False)
    certified = cli("certify chain back.csv --max_error 0.15").ok().out
    assert "Certificate 1" in certified
    assert "By true class" not in certified + cli("report chain").ok().out
    assert "paid" in cli("monitor chain back.csv").ok().out
    update = abstain.update(chain, "back.csv", "updated")
    assert update["low"] < 0 < update["high"]
    assert abs(update["difference"]) < 0.02
    assert abstain.load("updated").predict(full)["score"].ne(decisions["score"]).all()


def test_an_update_follows_a_model_that_has_got_worse(chain):
    drifted = replies(1500, seed=5)
    drifted.loc[::2, ["mini_answer", "mid_answer"]] = "no idea"
    drifted.to_csv("drifted.csv", index=False)
    update = abstain.update(chain, "drifted.csv", "updated", labels="random")
    assert update["high"] < -0.1


def test_free_form_answers_have_a_grade_for_each_model(tmp_path, cli):
    models = {name: x | {"correct": f"{name}_right"} for name, x in MODELS.items()}
    run = fit_chain(tmp_path, replies(1200, seed=0), models, target=None)
    new = replies(300, seed=6)
    decisions = abstain.load(run).predict(new, audit=0.5, seed=0, queue="queue.csv")
    queue = pd.read_csv("queue.csv")
    grades = [f"{name}_right" for name in abstain.load(run).models]
    assert queue.columns[: len(grades)].tolist() == grades
    assert queue[grades].isna().all(axis=None)
    new.to_csv("new.csv", index=False)
    wrong = (decisions["prediction"].str.lower() != new["truth"]).sum()
    assert abstain.test(run, "new.csv").result["test"]["errors"] == wrong > 0


def test_class_probabilities_and_groups(tmp_path):
    random = np.random.default_rng(0)
    truth = random.random(600) < 0.5
    p_yes = expit(random.normal(2 * truth - 1.0, 1) * 2)
    log = pd.DataFrame({"truth": np.where(truth, "yes", "no"), "p_yes": p_yes, "p_no": 1 - p_yes})
    log["question"] = np.arange(600) // 2
    scores = []
    for number, form in enumerate(["p_", {"yes": "p_yes", "no": None}]):
        folder = tmp_path / str(number)
        folder.mkdir()
        run = fit_chain(
            folder, log, {"a": {"probabilities": form, "price": 0}}, group_column="question"
        )
        decisions = abstain.load(run).predict(log)
        assert (decisions["best_guess"] == np.where(p_yes > 0.5, "yes", "no")).all()
        scores.append(decisions["score"].to_numpy())
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert abstain.certify(run, max_error=0.3)["groups"] == 150


def test_unfinished_rounds_are_refused(chain, cli):
    replies(50, seed=7)[["id", "truth"]].to_csv("new.csv", index=False)
    for command in ("certify chain new.csv --max_error 0.1", "predict chain new.csv --queue q.csv"):
        cli(command).refused("row 2 of new.csv needs the model", "has not been asked")
    assert not Path("q.csv").exists()
    cli("predict chain new.csv --audit 10%").refused("the same --seed")
    cli("predict chain new.csv --cost 0.1").refused("Fit it again")


@pytest.mark.parametrize(
    ("change", "flags", "phrases"),
    [
        ({"mini_sure": 1}, "mini_sure", ["log.csv", "'mini_sure' is always 1"]),
        ({"mini_right": "maybe"}, "mini_sure", ["row 2 of", "log.csv", "'mini_right' is 'maybe'"]),
        ({}, "mini_sur", ["mini_sure"]),
        ({}, "mini_sure,mini_right", ["'mini_right' is a label"]),
        ({}, "mini_sure --data.target truth", ["either --data.correct"]),
        ({}, "mini_sure --trainer.max_epochs 3", ["no part in a run from answers"]),
    ],
)
def test_bad_input_for_one_model(cli, change, flags, phrases):
    replies(100, seed=0).assign(**change).to_csv("log.csv", index=False)
    cli(f"{BY_FLAG} {flags}").refused(*phrases)
    assert not Path("run").exists()


def test_a_missing_price(cli):
    log = replies(100, seed=0)
    log.loc[3, "usd"] = np.nan
    log.to_csv("log.csv", index=False)
    command = f"{ONE} --data.target truth --data.models models.yaml"
    Path("models.yaml").write_text(yaml.safe_dump(MODELS))
    cli(command).refused("row 5 of", "log.csv", "its price in 'usd' is missing")
    Path("models.yaml").write_text("mini: {answer: mini_answer}")
    cli(command).refused("the model 'mini' of models.yaml, price is missing")


def test_a_signal_that_gives_the_label_away(cli):
    log = replies(200, seed=0)
    log["rouge"] = np.random.default_rng(0).random(200) - (log["mini_right"] == "yes")
    log.to_csv("log.csv", index=False)
    warnings = cli(f"{BY_FLAG} mini_sure,rouge").ok().err
    assert "'rouge' alone gives away the target" in warnings
    assert "'mini_sure' alone" not in warnings


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this certificate is looser")
def test_certificates_break_no_more_often_than_promised(chain):
    population = replies(60_000, seed=8)
    decisions = abstain.load(chain).predict(population)
    wrong = (decisions["best_guess"].str.lower() != population["truth"]).to_numpy(bool)
    limit = 0.06
    assert wrong.mean() > 1.5 * limit
    errors = []
    for draw in range(60):
        replies(600, seed=100 + draw).to_parquet("sample.parquet")
        found = abstain.certify(
            chain, "sample.parquet", max_error=limit, confidence=0.8, to_limit=True
        )
        if found:
            errors.append(wrong[decisions["score"] > (found["threshold"] or -np.inf)].mean())
    assert len(errors) > 40
    assert sum(error > limit for error in errors) <= binom.ppf(0.99, 60, 0.2)


@pytest.mark.slow
def test_the_tutorial(cli, capsys):
    for name in ("nq_open.csv", "halueval.csv"):
        shutil.copy(ROOT / "examples" / name, ".")
    single, chain, certificate, _ = follow("answers.md", cli)
    assert "gpt35_stated lower" in " ".join(single.split())
    assert "The chain asks deepseek, then o3, then gemini." in chain
    assert certificate.startswith("Certificate 1")
    assert "deepseek,o3,gemini" in capsys.readouterr().out
    assert "Where cases end" in cli("report runs/chain").ok().out
    assert "helps by" in Path("runs/chain/report/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_nothing_imports_torch_or_scikit_learn():
    replies(400, seed=0).to_csv("log.csv", index=False)
    replies(400, seed=1).to_csv("new.csv", index=False)
    Path("models.yaml").write_text(yaml.safe_dump(MODELS))
    commands = [
        f"{ONE} --data.target truth --data.models models.yaml",
        "predict run new.csv --reasons --queue queue.csv",
        "certify run --max_error 0.3",
        "monitor run new.csv",
        "update run new.csv",
    ]
    script = (
        "import sys; from abstain.cli.main import main\n"
        f"assert not any(main(command.split()) for command in {commands})\n"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_segments_of_a_runs_own_rows_come_from_its_log(cli):
    log = replies(600, seed=1)
    log["outcome"] = np.where(log["mini_right"] == "yes", "good", "bad")
    log.loc[::7, "mini_right"] = None  # so the run's rows are not numbered as the file's are
    log.to_csv("log.csv", index=False)
    cli(f"{BY_FLAG} mini_sure").ok()
    segments = abstain.test("run", by="outcome").segments
    assert {x["segment"]: x["error"][0] for x in segments} == {"good": 0, "bad": 1}
