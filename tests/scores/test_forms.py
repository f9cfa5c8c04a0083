"""The forms in which models write their scores, and what goes wrong in them."""

import shutil
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit, softmax

import abstain
from abstain.decisions.thresholds import Thresholds
from abstain.exporting.graph import ModelGraph
from abstain.runtime.errors import AbstainWarning
from abstain.tables.delimited import Hints

CLASSES = np.array(["ant", "bee", "cat", "dog"])
ANSWER = {"answer": "said", "confidence": "sure"}
PREFIX = {"scores": "p_"}
LOGITS = {"scores": "p_", "logits": True}
FOLDERS = (f"run{number}" for number in count())
pytestmark = pytest.mark.filterwarnings(
    "ignore::abstain.runtime.errors.AbstainWarning", "error::RuntimeWarning"
)


def outputs(classes, seed=0, rows=600):
    """An honest model's probabilities, and labels drawn from them.

    With over two classes, a row's least likely class has none, so the top few say everything.
    """
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(rows, classes))
    if classes > 2:
        logits[np.arange(rows), logits.argmin(1)] = -np.inf
    labels = CLASSES[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    return softmax(logits, 1), labels


def by_class(values, prefix="p_"):
    return pd.DataFrame(values, columns=[prefix + name for name in CLASSES[: values.shape[1]]])


def answers(probabilities, written=lambda sure: sure):
    said = CLASSES[probabilities.argmax(1)]
    return pd.DataFrame({"said": said, "sure": written(probabilities.max(1))})


def log(values):
    return np.log(values, out=np.full(values.shape, -np.inf), where=values > 0)


def fit(table, labels, data, **costs):
    table.assign(label=labels).to_csv("past.csv", index=False)
    data = {"path": "past.csv", "target": "label"} | data
    overrides = {f"data.{key}": value for key, value in data.items()}
    costs = costs or {"cost": 0.2}
    return abstain.fit("scores", run_dir=next(FOLDERS), overrides=overrides, **costs)


def forms_by_class(p):
    names = list(CLASSES[: p.shape[1]])
    forms = {
        "probabilities": (by_class(p), PREFIX),
        "in another order": (by_class(p).iloc[:, ::-1], PREFIX),
        "bare": (by_class(p, ""), {"scores": ",".join(names[::-1])}),
        "a list": (by_class(p), {"scores": [f"p_{name}" for name in names]}),
        "per cent": (by_class(100 * p).map("{:.6f}%".format), PREFIX),
        "decimal commas": (by_class(p).map(lambda x: f"{x:.8f}".replace(".", ",")), PREFIX),
        "just outside": (by_class(np.where(p > 0, p * 1.00001, -1e-5)), PREFIX),
        "top few": (by_class(np.where(p > p.min(1, keepdims=True), p, np.nan)), PREFIX),
        "logs": (by_class(log(p)), PREFIX),
        "logs with -9999": (by_class(log(p).clip(min=-9999)), PREFIX),
        "top few logs": (by_class(log(p)).replace(-np.inf, np.nan), PREFIX),
        "logs as logits": (by_class(log(p)), LOGITS),
        "logits": (by_class(log(p) + 7), LOGITS),
        "masked logits": (by_class((log(p) + 7).clip(min=np.finfo("float32").min)), LOGITS),
    }
    if p.shape[1] > 2:
        return forms
    return forms | {
        "first class": (by_class(p)[["p_ant"]], PREFIX),
        "second class": (pd.DataFrame({"risk": p[:, 1]}), {"scores": "risk", "positive": "bee"}),
        "one log": (by_class(log(p))[["p_bee"]], PREFIX),
        "one logit": (by_class(logit(p))[["p_bee"]], LOGITS),
    }


def forms_of_answers(p):
    return {
        "to 1": (answers(p), ANSWER),
        "just above": (answers(p, lambda sure: sure + 1e-5), ANSWER),
        "a log": (answers(p, np.log), ANSWER),
        "capitals": (answers(p).assign(said=lambda table: table["said"].str.upper()), ANSWER),
        **{f"to {top}": (answers(p, lambda x, top=top: top * x), ANSWER) for top in (5, 10, 100)},
    }


@pytest.mark.parametrize("forms", [forms_by_class, forms_of_answers])
@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (3, 1), (4, 2)])
def test_every_form_of_one_models_outputs_gives_the_same_decisions(forms, classes, seed):
    probabilities, labels = outputs(classes, seed)
    new, _ = outputs(classes, seed + 100, rows=200)
    new_forms = forms(new)
    expected = None
    for name, (table, data) in forms(probabilities).items():
        model = fit(table, labels, data).model
        new_table = new_forms[name][0]
        new_table.to_csv("new.csv", index=False)
        for decided in (model.predict(new_table), model.predict("new.csv")):
            expected = decided if expected is None else expected
            columns = ["prediction", "abstain", "best_guess"]
            pd.testing.assert_frame_equal(decided[columns], expected[columns], obj=name)
    assert (expected["abstain"] == (new.max(1) < 0.8)).mean() > 0.85  # Chow's rule


@pytest.mark.parametrize(("top", "stray"), [(1, 85), (1, 1.5), (10, 70), (100, -1)])
def test_one_stray_confidence_goes_to_review_and_decides_no_scale(top, stray):
    probabilities, labels = outputs(3)
    table = answers(probabilities, lambda sure: top * sure)
    table.loc[5, "sure"] = stray
    with pytest.warns(AbstainWarning, match="row 7 of .* go to review"):
        model = fit(table, labels, ANSWER).model
    assert model.schema.scores["top"] == top
    assert model.predict(table)["abstain"][5]
    with pytest.raises(ValueError, match=f"from 0 to {top}"):
        model.predict(table.assign(sure=100 * table["sure"]))


@pytest.mark.parametrize("scale", [300, 1e6])
def test_large_logits_keep_their_order_and_decide_as_small_ones_do(scale):
    probabilities, labels = outputs(2)
    logits = logit(probabilities[:, 1])
    decided = []
    for factor in (1, scale):
        table = pd.DataFrame({"p_bee": factor * logits})
        decided.append(fit(table, labels, LOGITS).model.predict(table, details=True))
    small, large = decided
    assert large["p_bee"].corr(pd.Series(logits), method="spearman") > 0.9999
    assert (small["abstain"] == large["abstain"]).mean() > 0.97


def test_columns_named_as_numbered_classes_can_be_listed(cli):
    probabilities, labels = outputs(2)
    table = pd.DataFrame(probabilities).assign(label=(labels == "bee") * 1)
    table.to_csv("past.csv", index=False)
    flags = "--data.path past.csv --data.target label --data.scores 1,0 --cost 0.2"
    assert "probabilities: '0', '1'" in cli(f"fit --config scores {flags}").ok().err


def test_infinite_logits_are_the_surest():
    probabilities, labels = outputs(2)
    table = pd.DataFrame({"p_bee": logit(probabilities[:, 1])})
    model = fit(table, labels, LOGITS).model
    decided = model.predict(pd.DataFrame({"p_bee": ["Infinity", "9", "-9", "-inf"]}), details=True)
    assert list(decided["prediction"]) == ["bee", "bee", "ant", "ant"]
    assert (decided["p_bee"].diff()[1:] < 0).all()


def test_the_top_few_logits_keep_their_answer():
    probabilities, labels = outputs(4)
    logits = log(probabilities) + 7
    table = by_class(np.where(logits >= np.sort(logits)[:, [-2]], logits, np.nan))
    decided = fit(table, labels, LOGITS).model.predict(table)
    answered = ~decided["abstain"]
    assert answered.mean() > 0.3
    assert list(decided["prediction"][answered]) == list(CLASSES[logits.argmax(1)][answered])


@pytest.mark.parametrize(
    ("classes", "write", "data", "phrase"),
    [
        (2, lambda p: by_class(p[:, ::-1]), PREFIX, "'p_ant' is higher in the rows of 'bee'"),
        (4, lambda p: by_class(p[:, [0, 2, 1, 3]]), PREFIX, "'p_bee' is higher .* of 'cat'"),
        (3, lambda p: by_class(-log(p + 0.01)), LOGITS, "distances or losses"),
        (2, lambda p: by_class(1 - p)[["p_bee"]], PREFIX, "the other class"),
        (3, lambda p: answers(p, lambda sure: 1 - sure), ANSWER, "an uncertainty"),
        (3, lambda p: answers(p[:, [1, 0, 2]]), ANSWER, "says 'ant' more often"),
    ],
)
def test_swapped_or_inverted_columns_are_warned_of(classes, write, data, phrase):
    probabilities, labels = outputs(classes, rows=1000)
    with pytest.warns(AbstainWarning, match=phrase):
        fit(write(probabilities), labels, data)


def test_right_or_useless_columns_get_no_warning():
    probabilities, labels = outputs(4)
    with warnings.catch_warnings(action="error", category=AbstainWarning):
        for p in (probabilities, probabilities[::-1]):
            fit(by_class(p), labels, PREFIX)
            fit(answers(p), labels, ANSWER)


FAILING = [
    (answers, ANSWER),
    (lambda p: answers(p, np.log), ANSWER),
    (by_class, PREFIX),
    (lambda p: by_class(300 * log(p) + 7), LOGITS),
    (lambda p: by_class(p)[["p_bee"]], PREFIX),
]


def with_failures(table):
    table = table.astype(object)
    table.iloc[0] = None
    table.iloc[1] = "Error 429"
    table.iloc[2, -1] = "timeout"
    return table


@pytest.mark.parametrize(("write", "data"), FAILING)
def test_a_failed_request_goes_to_review_under_any_cost(write, data):
    probabilities, labels = outputs(2)
    table = write(probabilities)
    run = fit(with_failures(table), labels, data, cost=0.9)
    assert sum(run.result[split].get("unfamiliar", 0) for split in ("val", "test")) == 3
    with_failures(table).to_csv("new.csv", index_label="case")
    for cost in (None, 0.99):
        decided = run.model.predict("new.csv", cost=cost, details=True)
        assert list(decided.index[decided["abstain"]]) == [0, 1, 2]
        assert set(decided["review_gain"].nlargest(3).index) == {0, 1, 2}
    assert run.model.predict(table[:1].map(lambda _: None))["abstain"].all()


def test_many_failures_marked_as_minus_one_do_not_stop_the_batch():
    probabilities, labels = outputs(3)
    table = answers(probabilities)
    model = fit(table, labels, ANSWER, cost=0.9).model
    table.loc[:399, "sure"] = -1
    assert list(model.predict(table)["abstain"]) == list(table["sure"] < 0)


def test_a_stored_run_reviews_a_failed_request_and_its_old_onnx_file_refuses_it():
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1-deployed.zip", ".")
    table = with_failures(pd.read_csv("later.csv")[["p_high", "p_low", "p_mid"]])
    assert abstain.load("scores").predict(table, cost=0.9)["abstain"].sum() == 3
    with pytest.raises(ValueError, match="Export it again"):
        abstain.load("scores.onnx").predict(table)


def biased_answers():
    """A model that says "ant" far too often, so that calibration would prefer "bee"."""
    probabilities, labels = outputs(3)
    table = answers(probabilities)
    table.loc[(labels == "bee") & (table.index % 5 > 0), ["said", "sure"]] = ["ant", 0.1]
    return table, labels


@pytest.mark.parametrize("cost", [None, 0.9])
def test_a_given_answer_is_never_replaced(cost):
    table, labels = biased_answers()
    decided = fit(table, labels, ANSWER, cost=0.6).model.predict(table, cost=cost, details=True)
    assert ((decided["p_bee"] > 0.5) & (table["said"] == "ant")).any()
    assert list(decided["best_guess"]) == list(table["said"])
    answered = ~decided["abstain"]
    assert list(decided["prediction"][answered]) == list(table["said"][answered])
    chances = np.array([row[f"p_{row['best_guess']}"] for _, row in decided.iterrows()])
    assert list(answered) == list(chances > 1 - (cost or 0.6))


def test_an_answer_that_is_no_class_goes_to_review():
    probabilities, labels = outputs(3)
    model = fit(answers(probabilities), labels, ANSWER, cost=0.9).model
    assert model.predict(pd.DataFrame({"said": ["dog"], "sure": [1.0]}))["abstain"].all()


@pytest.mark.parametrize(("write", "data"), [FAILING[0], FAILING[3]])
def test_the_uncalibrated_answer_and_ranking_do_not_depend_on_the_labels(write, data):
    probabilities, labels = outputs(3)
    table = with_failures(write(probabilities))
    decided = []
    for targets in (labels, labels[::-1]):
        model = fit(table, targets, data).model
        (batch,) = model.reader(Hints()).batches(table)
        final = model.policy.adjust(model.score(batch))
        decided.append(Thresholds(uncalibrated=True).decide(final))
    assert list(decided[0].answer) == list(decided[1].answer)
    assert decided[0].score == pytest.approx(decided[1].score, abs=2e-4)


@pytest.mark.parametrize("other_costs", [None, abstain.Costs(0.7)])
@pytest.mark.parametrize(("write", "data"), [*FAILING, (None, ANSWER)])
def test_the_torch_copy_decides_as_the_model_does(write, data, other_costs):
    probabilities, labels = outputs(2)
    table, labels = (write(probabilities), labels) if write else biased_answers()
    table = with_failures(table)
    model = fit(table, labels, data).model.with_costs(other_costs)
    (batch,) = model.reader(Hints()).batches(table)
    decisions = model.decide(batch, details=True)
    for name, values in ModelGraph(model)(torch.tensor(batch.inputs)).items():
        expected = decisions.details.get(name, getattr(decisions, name, None))
        np.testing.assert_allclose(values.double(), expected, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(("write", "data"), [FAILING[1], FAILING[3]])
def test_an_onnx_file_reviews_failed_requests_too(write, data):
    probabilities, labels = outputs(3)
    table = with_failures(write(probabilities))
    run = fit(table, labels, data)
    models = run.model, abstain.load(abstain.export(run, "model.onnx"))
    decided = [model.predict(table, details=True) for model in models]
    pd.testing.assert_frame_equal(*decided, rtol=1e-3, atol=1e-3)


def test_the_best_guess_is_the_given_answer_also_where_the_labels_lack_it():
    probabilities, labels = outputs(3)
    model = fit(answers(probabilities), labels, ANSWER).model
    decided = model.predict(pd.DataFrame({"Said": ["dog", "ANT", None], "sure": 1.0}))
    assert list(decided["best_guess"].fillna("")) == ["dog", "ant", ""]


def test_the_saved_outputs_keep_the_given_answer():
    table, labels = biased_answers()
    saved = fit(table, labels, ANSWER).outputs["test"]
    assert list(saved["best_guess"]) == list(table["said"][saved.index])


def test_a_certificate_on_all_labels_counts_failed_requests_as_reviews(cli):
    probabilities, labels = outputs(2)
    table = by_class(probabilities)
    table[:240] = np.nan
    run = fit(table, labels, PREFIX)
    assert "Certificate: none" in cli(f"certify {run.folder} --max_rejection 0.3").out
    assert "Certificate 1" in cli(f"certify {run.folder} --max_error 0.2").ok().out
