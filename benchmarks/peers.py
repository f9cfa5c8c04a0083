"""Other libraries' classifiers with a threshold, as a practitioner would set them up."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import RiskCoverage

_MOST_SVM_ROWS = 10_000


class _Thirds:
    """Stratified folds that, unlike scikit-learn's own, calibration accepts with a rare class."""

    def split(self, inputs: Any, target: Any, groups: Any = None) -> Any:
        return StratifiedKFold(3, shuffle=True, random_state=0).split(inputs, target)

    def get_n_splits(self, *args: Any, **kwargs: Any) -> int:
        return 3


def make_peers(seed: int) -> dict[str, Any]:
    """scikit-learn's, with their defaults, but for enough iterations to converge."""
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(random_state=seed),
        "boosting": HistGradientBoostingClassifier(random_state=seed),
        "SVM": CalibratedClassifierCV(SVC(), cv=_Thirds(), ensemble=False),
        "MLP": MLPClassifier(max_iter=300, random_state=seed),
    }
    return {name: make_pipeline(_preprocessing(), model) for name, model in models.items()}


def _preprocessing() -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=categories
    )


def peer_names(rows: int) -> list[str]:
    names = [*make_peers(0), "LightGBM", "CatBoost"]
    return [name for name in names if name != "SVM" or rows <= _MOST_SVM_ROWS]


def _make(name: str, inputs: pd.DataFrame, seed: int) -> Any:
    """The boosters have their defaults, and their own handling of categories and gaps."""
    if name == "LightGBM":
        return LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)
    if name == "CatBoost":
        categories = inputs.select_dtypes("category").columns.tolist()
        quiet = {"verbose": False, "allow_writing_files": False}
        return CatBoostClassifier(
            cat_features=categories, random_seed=seed, thread_count=1, **quiet
        )
    return make_peers(seed)[name]


def losses_of(
    held: np.ndarray, known: np.ndarray, chances: np.ndarray, target: np.ndarray, cost: float
) -> dict[str, float]:
    """The L0-1-c of `chances` under Chow's threshold, and one tuned on the `held`-out chances."""
    curve = RiskCoverage.of_rows(held.max(1), held.argmax(1) != known)
    wrong, rules = chances.argmax(1) != target, {"Chow": 1 - cost}
    rules["tuned"] = curve.best_threshold(Costs(cost))
    return {k: float(np.where(chances.max(1) > x, wrong, cost).mean()) for k, x in rules.items()}


def peer_losses(
    name: str, table: pd.DataFrame, test: np.ndarray, cost: float, seed: int
) -> dict[str, float]:
    """A peer's test L0-1-c under each threshold. It trains on all the other rows."""
    inputs, (target, classes) = table.drop(columns="class"), pd.factorize(table["class"], sort=True)
    if name in ("LightGBM", "CatBoost"):
        words = inputs.select_dtypes(exclude="number")
        inputs[words.columns] = words.fillna("").astype("category")

    def chances(learnt: np.ndarray, scored: np.ndarray) -> np.ndarray:
        found = np.zeros((len(scored), len(classes)))
        peer = _make(name, inputs, seed).fit(inputs.iloc[learnt], target[learnt])
        found[:, peer.classes_] = peer.predict_proba(inputs.iloc[scored])
        return found

    train, held = np.setdiff1d(np.arange(len(table)), test), np.zeros((len(table), len(classes)))
    with warnings.catch_warnings(action="ignore"):
        for fold in StratifiedKFold(3, shuffle=True, random_state=seed).split(train, target[train]):
            held[train[fold[1]]] = chances(train[fold[0]], train[fold[1]])
        losses = losses_of(held[train], target[train], chances(train, test), target[test], cost)
    return {f"{name}, {rule}": loss for rule, loss in losses.items()}
