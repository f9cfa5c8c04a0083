"""Runs from another model's scores."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

import abstain
from tests import loans
from tests.conftest import contents, result_of
from tests.loans import LOANS, frame_of

FIT = "fit --config scores --data.path past.csv --data.target label --cost 0.2"
CLASSES = np.array(["cat", "dog", "elk"])


def overconfident(rows=6000, classes=3):
    """A model whose logits are three times too large, beside the true chances."""
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(rows, classes))
    label = CLASSES[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    table = pd.DataFrame(softmax(3 * logits, 1), columns=[f"p_{x}" for x in CLASSES[:classes]])
    return table.assign(label=label), softmax(logits, 1)


def excess(said, truth):
    """The expected L0-1-c over that of Chow's rule, under the true chances."""
    answered = 1 - truth[range(len(truth)), pd.Index(CLASSES).get_indexer(said["best_guess"])]
    return (np.where(said["abstain"], 0.2, answered) - np.minimum(0.2, 1 - truth.max(1))).mean()


def as_logits(table):
    return table.assign(**{name: np.log(table[name]) + 7 for name in table.columns[:-1]})


def as_answers(table):
    chances = table.iloc[:, :-1]
    said = pd.Series(CLASSES[chances.to_numpy().argmax(1)]).str.upper()
    return pd.DataFrame({"said": said, "sure": 100 * chances.max(axis=1), "label": table["label"]})


@pytest.mark.parametrize(
    ("classes", "change", "flags"),
    [
        (3, lambda table: table[["label", "p_elk", "p_cat", "p_dog"]], "--data.scores P_"),
        (3, as_logits, "--data.scores p_ --data.logits true"),
        (3, as_answers, "--data.answer said --data.confidence sure"),
        (2, lambda table: table.drop(columns="p_dog"), "--data.scores p_cat"),
        (2, lambda table: table.drop(columns="p_cat"), "--data.scores p_"),
        (
            2,
            lambda table: table[["p_dog", "label"]].set_axis(["risk", "label"], axis=1),
            "--data.scores risk --data.positive dog",
        ),
    ],
)
def test_each_form_is_calibrated_to_near_the_best_rule(cli, classes, change, flags):
    table, truth = overconfident(classes=classes)
    change(table).to_csv("past.csv", index=False)
    printed = cli(f"{FIT} {flags} --run_dir run").ok().out
    said = frame_of(cli("predict run past.csv"))
    raw = said.assign(abstain=table.iloc[:, :-1].max(axis=1) < 0.8)
    assert excess(said, truth) < 0.002 < 0.02 < excess(raw, truth)
    assert cli("test run").ok().out.startswith(printed.partition("\n\nThe best")[0])
    assert result_of("run")["test"]["samples"] == 3000


@pytest.mark.slow
def test_it_is_an_ordinary_run_and_needs_no_lightning(cli):
    table, _ = overconfident()
    as_answers(table).to_csv("past.csv", index=False)
    arguments = f"{FIT} --data.answer said --data.confidence sure --run_dir run".split()
    code = f"import sys; from abstain.cli.main import main; main({arguments}); print(*sys.modules)"
    loaded = (
        subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    )
    assert not {"lightning", "wandb", "torch._dynamo", "matplotlib", "sklearn"} & set(loaded)
    assert "finished already" in cli("fit --config run/config.yaml --run_dir run").ok().err
    assert "Certificate 1" in cli("certify run --max_error 0.05 --max_error dog=0.1").ok().out
    assert "another model's scores" in cli("report run").ok().out
    session = onnxruntime.InferenceSession(cli("export run --certified").ok().out.strip())
    rows = as_answers(table)[:500]
    inputs = np.column_stack(
        [rows["said"].str.lower().to_numpy()[:, None] == CLASSES, rows["sure"]]
    )
    (refused,) = session.run(["abstain"], {"inputs": inputs.astype("float32")})
    assert list(refused) == list(abstain.load("run", certified=True).predict(rows)["abstain"])
    with pytest.warns(UserWarning, match="unseen"):
        assert (
            abstain.load("run")
            .predict(rows[:1].assign(said="I cannot tell", sure=100))["abstain"]
            .all()
        )


def test_an_overall_promise_that_hides_a_rare_class_is_warned_of(cli):
    random = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(6.5 - 2.5 * random.normal(size=10_000)))
    pd.DataFrame({"p": chance, "label": (random.random(10_000) < chance) * 1}).to_csv("past.csv")
    cli(f"{FIT} --data.scores p --run_dir run").ok()
    assert "hides the rare class '1'" in cli("certify run --max_error 0.03").ok().err
    assert "hides" not in cli("certify run --max_error 0.03 --max_missed 1=0.25").ok().err


@pytest.mark.parametrize(
    ("change", "flags", "phrases"),
    [
        (
            lambda t: t.assign(p_cat=t["p_cat"].mask(t.index == 3, 0.5)),
            "--data.scores p_",
            ("row 5 of", "sum to"),
        ),
        (
            lambda t: t.assign(p_cat="high"),
            "--data.scores p_",
            ("row 2,", "no usable score"),
        ),
        (as_logits, "--data.scores p_", ("--data.logits true",)),
        (lambda t: t.drop(columns="p_elk"), "--data.scores p_", ("named p_elk",)),
        (lambda t: t, "--data.scores q_", ("starts with 'q_'",)),
        (lambda t: t, "--data.scores p_cat,p_dog", ("named p_elk",)),
        (lambda t: t, "", ("--data.scores PREFIX",)),
        (lambda t: t, "--data.scores p_ --method mcs", ("method has no part",)),
        (lambda t: t, "--data.scores p_ --cost 2", ("below 1",)),
        (
            lambda t: t.query("label != 'elk'").rename(columns={"p_cat": "s"}),
            "--data.scores s",
            ("--data.positive",),
        ),
    ],
)
def test_bad_scores_get_one_message(cli, change, flags, phrases):
    change(overconfident(100)[0]).to_csv("past.csv", index=False)
    cli(f"{FIT} {flags}").refused(*phrases)
    assert not Path("runs").exists()


def test_groups_and_times_decide_the_split_and_new_rows_are_checked(cli):
    table = overconfident(400)[0].assign(day=np.arange(400)[::-1], who=np.arange(400) // 10)
    table.to_csv("past.csv", index=False)
    cli(f"{FIT} --data.scores p_ --data.time_column day --run_dir timed").ok()
    assert list(abstain.open_run("timed").outputs["test"].index) == list(range(200))
    flags = {
        "data.path": "past.csv",
        "data.target": "label",
        "data.scores": "p_",
        "data.group_column": "who",
    }
    run = abstain.fit("scores", cost=0.2, overrides=flags)
    assert not set(run.outputs["test"].index // 10) & set(run.outputs["val"].index // 10)
    with pytest.raises(ValueError, match="sum to"):
        run.model.predict(table.assign(p_cat=0.5))
    cli("sweep --config scores --cost 0.1 seed=0,1").refused("neither swept")


X, Y = pd.get_dummies(LOANS.drop(columns="class")), LOANS["class"]


def test_a_wrapped_forest_decides_as_its_probabilities_do(cli):
    loans.save()
    forest = RandomForestClassifier(30, random_state=0).fit(X[:400], Y[:400])
    table = LOANS[["amount", "class"]].assign(
        **dict(zip(("p_bad", "p_good"), forest.predict_proba(X).T, strict=True))
    )
    table[400:800].to_csv("past.csv", index=False)
    table.to_csv("all.csv", index=False)
    flags = "--data.path past.csv --data.target class --data.scores p_ --data.test_size 0"
    cli(f"fit --config scores {flags} --costs costs.yaml --run_dir run").ok()
    expected = frame_of(cli("predict run all.csv"))

    model = abstain.AbstainingClassifier(estimator=forest, costs=abstain.Costs.read("costs.yaml"))
    said = model.fit(X[400:800], Y[400:800]).predict(X)
    assert list(pd.Series(said).fillna("")) == list(expected["prediction"].fillna(""))
    assert set(said) == {None, "good", "bad"}
    model.save("saved")
    pd.testing.assert_frame_equal(frame_of(cli("predict saved all.csv")), expected)
    assert sum(map(len, contents("saved").values())) < 40_000
    with pytest.raises(ValueError, match="holds a run already"):
        model.save("saved")


@pytest.mark.parametrize("estimator", [RandomForestClassifier(30, random_state=0), LinearSVC()])
def test_an_unfitted_one_is_calibrated_out_of_fold(estimator):
    """A forest is right on all its own rows, so its own scores would never abstain."""
    scaled = (X - X.mean()) / X.std()
    model = abstain.AbstainingClassifier(0.2, estimator=estimator).fit(scaled[:700], Y[:700])
    assert not hasattr(estimator, "classes_")
    assert model.out_of_fold_["abstention_loss"] == pytest.approx(
        1 - model.score(scaled[700:], Y[700:]), abs=0.03
    )
    assert model.predict_proba(scaled[700:])[:, 0].mean() == pytest.approx(
        (Y == "bad").mean(), abs=0.03
    )


def test_it_takes_whatever_the_estimator_does_and_is_scored_by_costs():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline

    text, target = (
        list(LOANS["checking_account"] + " " + LOANS["savings"]),
        np.where(Y == "bad", "10", "9"),
    )
    costs = abstain.Costs(0.4, 1, [{"truth": 10, "answer": 9, "cost": 5}])
    model = abstain.AbstainingClassifier(
        estimator=make_pipeline(CountVectorizer(), LogisticRegression()), costs=costs
    )
    scores = cross_val_score(
        clone(model), text, target, cv=2, scoring=abstain.abstention_scorer(costs)
    )
    assert -0.45 < scores.mean() < -0.3
    fitted = model.fit(text, target)
    assert fitted.predict_proba(text)[:, list(fitted.classes_).index("10")].mean() == pytest.approx(
        0.3, abs=0.01
    )
    with pytest.raises(ValueError, match="only one"):
        clone(model).set_params(cost=0.3).fit(text, target)
