"""Another scikit-learn classifier, as a source of scores."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.utils.validation import check_is_fitted

_FOLDS = 5


def scoring_method(estimator: Any) -> str:
    for name in ("predict_proba", "decision_function"):
        if hasattr(estimator, name):
            return name
    raise ValueError(
        "estimator must be a scikit-learn classifier with predict_proba or decision_function, got "
        f"{type(estimator).__name__}."
    )


def fitted_with_scores(estimator: Any, X: Any, y: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
    """Return the fitted estimator and scores for these rows: out of fold, if it is fitted here."""
    method = scoring_method(estimator)
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
        scores = cross_val_predict(clone(estimator), X, y, cv=folds, method=method)
        return clone(estimator).fit(X, y), _by_class(scores)
    if unknown := set(y.tolist()) - set(estimator.classes_.tolist()):
        raise ValueError(f"y has the class {min(map(repr, unknown))}, which the estimator lacks.")
    return estimator, scores_of(estimator, X)


def scores_of(estimator: Any, X: Any) -> np.ndarray:
    return _by_class(getattr(estimator, scoring_method(estimator))(X))


def _by_class(scores: np.ndarray) -> np.ndarray:
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
