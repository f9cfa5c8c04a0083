"""scikit-learn's classifiers with a threshold, as a practitioner would set them up."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Labels
from abstain.decisions.thresholds import best_threshold


class _Thirds:
    """Stratified folds that, unlike scikit-learn's own, calibration accepts with a rare class."""

    def split(self, inputs: Any, target: Any, groups: Any = None) -> Any:
        return StratifiedKFold(3, shuffle=True, random_state=0).split(inputs, target)

    def get_n_splits(self, *args: Any, **kwargs: Any) -> int:
        return 3


def make_peers(seed: int) -> dict[str, Any]:
    """With their defaults, but for enough iterations to converge."""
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


def peer_losses(table: pd.DataFrame, test: np.ndarray, cost: float, seed: int) -> dict[str, float]:
    """The test L0-1-c of each peer under each threshold. They train on all the other rows."""
    inputs, target = table.drop(columns="class"), pd.factorize(table["class"], sort=True)[0]
    train, losses = np.setdiff1d(np.arange(len(table)), test), {}
    known, folds = (
        (inputs.iloc[train], target[train]),
        StratifiedKFold(3, shuffle=True, random_state=seed),
    )
    for name, peer in make_peers(seed).items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            held = cross_val_predict(peer, *known, cv=folds, method="predict_proba")
            chances = peer.fit(*known).predict_proba(inputs.iloc[test])
        missed = torch.from_numpy(peer.classes_[held.argmax(1)] != target[train])
        tuned = best_threshold(
            Labels(torch.zeros_like(missed)).curve(missed, torch.from_numpy(held.max(1))),
            Costs(cost),
        )
        wrong = peer.classes_[chances.argmax(1)] != target[test]
        for rule, threshold in (("Chow", 1 - cost), ("tuned", tuned)):
            losses[f"{name}, {rule}"] = np.where(chances.max(1) > threshold, wrong, cost).mean()
    return losses
