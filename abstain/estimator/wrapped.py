"""Getting class scores from a wrapped scikit-learn classifier."""

from copy import deepcopy
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from abstain.tables import splits

_FOLDS = 5
# Where a search, a stack and a feature selector keep the classifier that gives their scores.
_INNER_ESTIMATORS = ("best_estimator_", "final_estimator_", "estimator_")


def scoring_method(estimator: Any) -> str:
    for name in ("predict_proba", "decision_function"):
        if hasattr(estimator, name):
            return name
    raise ValueError(
        "estimator must be a scikit-learn classifier with predict_proba or decision_function, got "
        f"{type(estimator).__name__}."
    )


def fitted_with_scores(
    estimator: Any,
    X: Any,
    y: np.ndarray,
    seed: int,
    groups: np.ndarray | None,
    times: np.ndarray | None,
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the fitted estimator, the positions of the rows that it has scored, and their scores.

    An estimator that is not fitted yet is copied and fitted here, and its scores are out-of-fold.
    With `times`, each fold learns from earlier rows, so the earliest rows get no scores.
    """
    scoring_method(estimator)
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        folds = _folds(y, seed, groups, times)
        # `clone` refuses a CatBoost model that has a list among its arguments.
        fitted = deepcopy(estimator).fit(X, y)
        rows = np.concatenate([held_out for _, held_out in folds])
        scores = np.concatenate([_fold_scores(estimator, X, y, x, fitted.classes_) for x in folds])
        return fitted, np.sort(rows), scores[rows.argsort()]
    unknown = set(y.tolist()) - set(estimator.classes_.tolist())
    if unknown:
        raise ValueError(f"y has the class {min(map(repr, unknown))}, which the estimator lacks.")
    return estimator, np.arange(len(y)), scores_of(estimator, X)


def scores_of(estimator: Any, X: Any) -> np.ndarray:
    """Return a column for each of the estimator's `classes_`."""
    method = scoring_method(estimator)
    scores = np.asarray(getattr(estimator, method)(X), np.float64)
    classes = len(estimator.classes_)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    elif method == "decision_function" and _scores_pairs(estimator):
        scores = _margins_over_rivals(scores, classes)
    if scores.shape[1:] != (classes,):
        raise ValueError(
            f"the estimator's {method} gives {scores.shape[1]} columns for {classes} classes. It "
            "must give one for each class."
        )
    return scores


def _folds(
    y: np.ndarray, seed: int, groups: np.ndarray | None, times: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the positions of each fold's training rows and held-out rows."""
    scheme = splits.SplitScheme(seed, _FOLDS, 0, 0)
    if times is not None:
        _, masks = splits.in_time(scheme, times)
    elif groups is not None:
        _, masks = splits.stratified(scheme, pd.factorize(y)[0], pd.factorize(groups)[0])
    else:
        return list(StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(y, y))
    folds = [(np.flatnonzero(train), np.flatnonzero(held_out)) for train, held_out in masks]
    folds = [(train, held_out) for train, held_out in folds if len(train) and len(held_out)]
    if len(folds) < 2:
        raise ValueError("X has too few distinct groups or times to split it into folds.")
    return folds


def _fold_scores(
    estimator: Any, X: Any, y: np.ndarray, fold: tuple[np.ndarray, np.ndarray], classes: np.ndarray
) -> np.ndarray:
    """Fit a copy on a fold's training rows, and score the others, in the order of `classes`.

    `cross_val_predict` would renumber the labels, which arguments such as `class_weight` name.
    """
    train, held_out = fold
    (inputs,) = indexable(X)
    if get_tags(estimator).input_tags.pairwise:  # a precomputed kernel, with a column for each row
        inputs = _safe_indexing(inputs, train, axis=1)
    fitted = deepcopy(estimator).fit(_safe_indexing(inputs, train), y[train])
    impossible = 0.0 if scoring_method(fitted) == "predict_proba" else -np.inf
    scores = np.full((len(held_out), len(classes)), impossible)
    columns = pd.Index(classes).get_indexer(fitted.classes_)
    scores[:, columns] = scores_of(fitted, _safe_indexing(inputs, held_out))
    return scores


def _scores_pairs(estimator: Any) -> bool:
    """Return whether the decision function has a column for each pair of classes."""
    if isinstance(estimator, FrozenEstimator):
        return _scores_pairs(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return _scores_pairs(estimator[-1])
    for name in _INNER_ESTIMATORS:
        if hasattr(estimator, name):
            return _scores_pairs(getattr(estimator, name))
    return getattr(estimator, "decision_function_shape", None) == "ovo"


def _margins_over_rivals(pairwise: np.ndarray, classes: int) -> np.ndarray:
    """Score each class by its closest contest. A pair's value is positive if its first one wins."""
    margins = np.full((len(pairwise), classes), np.inf)
    for values, (first, second) in zip(pairwise.T, combinations(range(classes), 2), strict=True):
        margins[:, first] = np.minimum(margins[:, first], values)
        margins[:, second] = np.minimum(margins[:, second], -values)
    return margins
