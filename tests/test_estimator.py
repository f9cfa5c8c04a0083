import os
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from abstain import AbstainingClassifier, abstention_scorer
from abstain.runtime.errors import AbstainWarning
from tests.tables import customers

QUICK = {"trainer.max_epochs": 3, "data.folds": 2, "model.backbone.hidden": [16]}
QUICK |= {"lr_scheduler.max_lr": 0.03, "model.trees": 5}
pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def test_a_frame_of_every_kind_and_no_trace_left(capsys):
    train, new = customers(), customers(seed=1)
    labels, truth = train.pop("label"), new.pop("label")
    before = dict(os.environ), torch.get_rng_state().tolist()
    model = AbstainingClassifier(0.15, settings=QUICK).fit(train, labels)
    assert (dict(os.environ), torch.get_rng_state().tolist()) == before
    assert capsys.readouterr() == ("", "")
    assert not list(Path().iterdir())

    said = pickle.loads(pickle.dumps(model)).predict(new)
    assert list(said) == list(clone(model).fit(train, labels).predict(new))
    assert set(said) == {None, "007", "NA", "=risky"}
    loss = np.mean([0.15 if a is None else a != b for a, b in zip(said, truth, strict=True)])
    assert loss < 0.13
    assert model.score(new, truth) == pytest.approx(1 - loss)
    assert abstention_scorer(0.15)(model, new, truth) == pytest.approx(-loss)
    answered = model.score_samples(new) > 0
    assert list(model.classes_[model.predict_proba(new).argmax(1)][answered]) == list(
        said[answered]
    )


def test_in_a_pipeline_under_cross_validation():
    inputs, target = load_iris(return_X_y=True)
    model = make_pipeline(StandardScaler(), AbstainingClassifier(abstain_label=-1, settings=QUICK))
    scorer = abstention_scorer(0.1, abstain_label=-1)
    scores = cross_val_score(model, inputs, 5 * target, cv=2, scoring=scorer, error_score="raise")
    assert -0.07 < scores.mean() < 0


def test_misuse():
    inputs, target = load_iris(return_X_y=True)
    with pytest.raises(NotFittedError):
        AbstainingClassifier().predict(inputs)
    with pytest.raises(ValueError, match="is a class"):
        AbstainingClassifier(abstain_label=0).fit(inputs, target)
    with pytest.raises(ValueError, match="cost must be"):
        AbstainingClassifier(cost=2).fit(inputs, target)


def test_every_dtype_keeps_its_meaning():
    level = np.arange(120) % 4
    hours = pd.to_timedelta(level, "h")
    frame = pd.DataFrame(
        {
            "cut": pd.cut(level, 4),
            "coded": pd.Categorical(10 * level),
            "interval": pd.arrays.IntervalArray.from_arrays(level, level + 1),
            "flag": pd.array(level > 1, "boolean"),
            "period": pd.period_range("2020-01", periods=4, freq="M")[level],
            "zoned": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + hours,
            "day": (pd.Timestamp("2020-01-01") + 24 * hours).date,
            "duration": hours,
            "time": (pd.Timestamp("2020-01-01") + hours).time,
            "sparse": pd.arrays.SparseArray(level),
            "nullable": pd.array(level, "Int8"),
            "half": np.float16(level),
            "decimal": [Decimal(int(each)) / 8 for each in level],
            "arrow": pd.array(level, "int64[pyarrow]"),
        }
    )
    model = AbstainingClassifier(settings=QUICK).fit(frame, level)
    kinds = [column["kind"] for column in model.model_.schema.columns]
    assert kinds == ["category"] * 4 + ["date"] * 3 + ["number"] * 7
    with warnings.catch_warnings(action="error", category=AbstainWarning):
        assert model.predict(frame).tolist() == level.tolist()


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.table])
def test_other_libraries_tables(convert):
    table = customers(100)
    labels = table.pop("label")
    ours, theirs = (
        AbstainingClassifier(settings=QUICK).fit(x, labels) for x in (table, convert(table))
    )
    assert list(theirs.score_samples(convert(table))) == list(ours.score_samples(table))


def test_fits_in_threads_and_under_no_grad_equal_fits_in_turn():
    inputs, target = load_iris(return_X_y=True)

    @torch.no_grad()
    def scores(seed):
        model = AbstainingClassifier(random_state=seed, settings=QUICK)
        return model.fit(inputs, target).score_samples(inputs).tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(scores, range(3))) == list(map(scores, range(3)))


def test_weights_move_the_probabilities_as_bayes_says():
    inputs, target = np.random.default_rng(0).random((600, 1)), np.arange(600) % 2
    model = AbstainingClassifier(settings=QUICK).fit(inputs, target, np.where(target, 0.3, 0.1))
    assert model.predict_proba(inputs)[:, 1].mean() == pytest.approx(0.75, abs=0.05)
    assert model.out_of_fold_["never_abstain"]["abstention_loss"] > 0.2


def test_messages_speak_of_classes_by_name_and_of_no_flag():
    inputs, target = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[target]
    with pytest.warns(match="'virginica' can hardly be learnt"):
        AbstainingClassifier(settings=QUICK).fit(inputs[:103], names[:103])
    with pytest.raises(ValueError, match=r"^[^-/]* lower the setting data\.folds[^-/]*$"):
        AbstainingClassifier().fit(inputs[48:52], names[48:52])


def test_scikit_learns_metrics_work_with_a_label_of_the_classes_type():
    inputs, target = load_iris(return_X_y=True)
    model = AbstainingClassifier(abstain_label=-1, settings=QUICK).fit(inputs, target)
    assert confusion_matrix(target, model.predict(inputs), labels=[0, 1, 2, -1]).sum() == 150


@pytest.mark.slow
def test_scikit_learns_own_checks():
    """Its exceptions are those that its docstring lists."""
    settings = QUICK | {"trainer.max_epochs": 2}
    checks = check_estimator(
        AbstainingClassifier(0.9, abstain_label=-9, settings=settings), on_fail=None
    )
    failed = {
        each["check_name"]: each["exception"] for each in checks if each["status"] == "failed"
    }
    assert set(failed) == set(re.findall(r"`(check_\w+)`", AbstainingClassifier.__doc__)), failed
