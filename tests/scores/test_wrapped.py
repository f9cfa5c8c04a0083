"""Wrapping other libraries' classifiers, with their usual arguments."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from abstain import AbstainingClassifier

NAMES = np.array(["c", "a", "b"])
WEIGHTS = {"a": 5, "b": 1, "c": 1}
CATBOOST = {"iterations": 20, "depth": 2, "verbose": 0, "allow_writing_files": False}
CATBOOST |= {"thread_count": 1, "learning_rate": 0.3}
pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def blobs(rows, seed, classes=3):
    random = np.random.default_rng(seed)
    target = random.integers(classes, size=rows)
    inputs = 2.5 * np.eye(classes)[target] + random.normal(size=(rows, classes))
    return pd.DataFrame(inputs).add_prefix("x"), target


def assert_keeps_its_promise(model, inputs, target, most):
    cost = 1 - model.score(inputs, target)
    assert cost < most
    assert model.out_of_fold_["abstention_loss"] == pytest.approx(cost, abs=0.035)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight=WEIGHTS),
        RidgeClassifier(class_weight=WEIGHTS),
        SVC(class_weight=WEIGHTS, decision_function_shape="ovo"),
        make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")),
        GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2),
        SGDClassifier(random_state=0),
        GaussianNB(),
        LinearDiscriminantAnalysis(),
        KNeighborsClassifier(15),
        RandomForestClassifier(10, min_samples_leaf=5, class_weight=WEIGHTS, random_state=0),
        HistGradientBoostingClassifier(max_iter=10, class_weight="balanced"),
        LGBMClassifier(n_estimators=10, class_weight=WEIGHTS, verbose=-1, n_jobs=1),
        CatBoostClassifier(**CATBOOST, class_weights=WEIGHTS, cat_features=["kind"]),
        CatBoostClassifier(**CATBOOST, class_names=["b", "c", "a"]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_common_classifier_costs_what_it_promises(estimator):
    inputs, target = blobs(1400, seed=0)
    inputs["kind"] = np.arange(1400) % 2
    model = AbstainingClassifier(0.2, estimator=estimator).fit(inputs[:400], NAMES[target[:400]])
    assert_keeps_its_promise(model, inputs[400:], NAMES[target[400:]], most=0.09)


def test_a_class_weight_falls_on_its_class_in_the_folds():
    inputs, target = blobs(2000, seed=0, classes=2)
    estimator = LogisticRegression(class_weight={1: 30})
    model = AbstainingClassifier(0.2, estimator=estimator).fit(inputs[:500], target[:500] + 1)
    assert_keeps_its_promise(model, inputs[500:], target[500:] + 1, most=0.045)


def test_a_fitted_pairwise_model_keeps_its_answers():
    inputs, target = blobs(600, seed=0, classes=4)
    svc = SVC(decision_function_shape="ovo").fit(inputs[:300], target[:300])
    model = AbstainingClassifier(estimator=FrozenEstimator(svc)).fit(inputs[300:], target[300:])
    assert (model.predict_proba(inputs).argmax(1) == svc.predict(inputs)).mean() > 0.95


def test_a_precomputed_kernel_and_a_class_of_one_row():
    inputs, target = blobs(200, seed=0, classes=2)
    target[0] = -1
    kernel = inputs.to_numpy() @ inputs.to_numpy().T
    model = AbstainingClassifier(0.3, estimator=SVC(kernel="precomputed"))
    with pytest.warns(UserWarning, match="least populated"):
        assert model.fit(kernel, target).score(kernel, target) > 0.85


def visits(patients, each, seed):
    """A patient's visits are nearly equal and follow one another. The labels are random."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), each)
    inputs = random.normal(size=(patients, 2))[patient] + 1e-4 * random.random((len(patient), 2))
    table = pd.DataFrame(inputs, columns=["a", "b"]).assign(p_id=patient)
    return table, random.integers(2, size=patients)[patient]


@pytest.mark.parametrize("setting", [None, "data.group_column", "data.time_column"])
def test_rows_that_belong_together_share_a_fold(setting):
    table, target = visits(150, 5, seed=0)
    columns = make_column_transformer(("passthrough", ["a", "b"]))
    estimator = make_pipeline(columns, KNeighborsClassifier(1))
    model = AbstainingClassifier(estimator=estimator, settings=setting and {setting: "p_id"})
    model.fit(table, target, groups=None if setting else table["p_id"])
    assert model.out_of_fold_["never_abstain"]["abstention_loss"] > 0.3
    assert_keeps_its_promise(model, *visits(300, 1, seed=1), most=0.11)


def test_the_recipe_takes_groups_too():
    table, target = visits(60, 5, seed=0)
    settings = {"trainer.max_epochs": 1, "data.folds": 2, "model.trees": 5, "model.boosting": 0}
    model = AbstainingClassifier(settings=settings)
    model.fit(table[["a", "b"]], target, groups=table["p_id"])
    assert model.out_of_fold_["never_abstain"]["abstention_loss"] > 0.2
    assert len(model.predict(table[["a", "b"]])) == 300
