"""Getting class scores from a wrapped scikit-learn classifier."""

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
    """Return the fitted estimator and its scores for these rows.

    An estimator that is not fitted yet is cloned and fitted here, and its scores are out-of-fold.
    """
    method = scoring_method(estimator)
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
        scores = cross_val_predict(clone(estimator), X, y, cv=folds, method=method)
        return clone(estimator).fit(X, y), _by_class(scores)
    unknown = set(y.tolist()) - set(estimator.classes_.tolist())
    if unknown:
        raise ValueError(f"y has the class {min(map(repr, unknown))}, which the estimator lacks.")
    return estimator, scores_of(estimator, X)


def scores_of(estimator: Any, X: Any) -> np.ndarray:
    return _by_class(getattr(estimator, scoring_method(estimator))(X))


def _by_class(scores: np.ndarray) -> np.ndarray:
    """Return one column per class. A binary decision function gets zeros for the first class."""
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
