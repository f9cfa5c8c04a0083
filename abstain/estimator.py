"""The `table` recipe as a scikit-learn estimator."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_object_dtype
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from abstain.config.imports import named_modules
from abstain.data.names import as_text
from abstain.data.tabular.delimited import Hints
from abstain.data.tabular.files import column_names
from abstain.decisions.rule import Costs, decide
from abstain.deploy.inputs import InputReader
from abstain.deploy.trained import load
from abstain.metrics.functional import check_cost
from abstain.runs.reader import Run
from abstain.runtime.process import isolated

_QUIET: dict[str, Any] = {"wandb.enabled": False, "trainer.enable_progress_bar": False}


class AbstainingClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that abstains where a review is cheaper than an answer.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        abstain_label: what `predict` gives for an abstention.
        random_state: decides the folds, the first weights and the batches.
        settings: flags of `abstain fit --config table`, such as `{"data.folds": 3}`.

    Example:
        >>> X = np.arange(-50.0, 50.0).reshape(-1, 1)
        >>> model = AbstainingClassifier(settings={"trainer.max_epochs": 2, "data.folds": 2})
        >>> model.fit(X, X[:, 0] > 0).predict([[-40], [40]]).tolist()
        [False, True]
    """

    def __init__(
        self,
        cost: float = 0.1,
        *,
        abstain_label: Any = None,
        random_state: Any = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.cost, self.abstain_label = cost, abstain_label
        self.random_state, self.settings = random_state, settings

    def fit(self, X: Any, y: Any) -> "AbstainingClassifier":
        """Train on all rows. `out_of_fold_` then holds the metrics to expect."""
        from abstain.training.fit import find_run, fit

        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        if pd.isna(y).any():
            raise ValueError("y has missing labels. Leave those rows out.")
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if self.abstain_label in classes.tolist():
            raise ValueError(f"abstain_label {self.abstain_label!r} is a class. Choose another.")

        target = "y" + "_" * max(map(len, frame.columns))
        with tempfile.TemporaryDirectory() as name:
            path, folder = Path(name, "X"), Path(name, "run")
            frame.assign(**{target: numbers}).to_parquet(path, index=False)
            flags = {"data.path": str(path), "data.target": target, "data.test_size": 0}
            flags |= {**(self.settings or {}), "cost": float(self.cost), "seed": self._seed()}
            with isolated():
                fit(*find_run("table", _QUIET | flags, folder))
            self.out_of_fold_ = Run(folder).result()["val"]
            trusted = list(named_modules(flags))  # as the caller has named them
            self.model_, self.classes_ = load(folder, trust=trusted), classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        scores, acceptance = self._outputs(X)
        label = np.array([self.abstain_label])
        alike = label.dtype.kind == self.classes_.dtype.kind
        choices = np.concatenate([self.classes_, label], dtype=None if alike else object)
        return choices[decide(scores, acceptance).prediction.numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        scores, _ = self._outputs(X)
        temperature = getattr(self.model_.model.surrogate, "temperature", 1.0)
        return (scores.double() / temperature).softmax(1).numpy()

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's acceptance: positive where it answers, and the higher the surer."""
        return self._outputs(X)[1].numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return 1 − L0-1-c, which for a model that never abstains is its accuracy."""
        return 1 - _loss(y, self.predict(X), self.cost, self.abstain_label, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _outputs(self, X: Any) -> tuple[torch.Tensor, torch.Tensor]:
        check_is_fitted(self, "model_")
        parts = InputReader(self.model_.schema, Hints(prefix="")).parts(self._frame(X, reset=False))
        scores, acceptance = zip(*(self.model_.outputs(part.inputs) for part in parts), strict=True)
        return torch.cat(scores), torch.cat(acceptance)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = X.toarray() if issparse(X) else X
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(X.shape[1])])
        frame = pd.DataFrame(X).set_axis(column_names(list(names), "X"), axis=1).infer_objects()
        frame = frame.reset_index(drop=True)
        return frame.assign(
            **{k: as_text(frame[k]) for k in frame.columns if is_object_dtype(frame[k])}
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int((self.random_state or np.random).randint(2**31))


def abstention_scorer(cost: float, abstain_label: Any = None) -> Any:
    """Return a scorer of −L0-1-c for `scoring=`, since to scikit-learn higher is better.

    Args:
        cost: the price of an abstention, from 0 to 1.
        abstain_label: the prediction that counts as one. None and NaN always do.

    Example:
        >>> from sklearn.dummy import DummyClassifier
        >>> refuser = DummyClassifier().fit([[0]], [-1])
        >>> abstention_scorer(0.1, abstain_label=-1)(refuser, [[0], [0]], [0, 1])
        -0.1
    """
    check_cost(cost)
    return make_scorer(_loss, greater_is_better=False, cost=cost, abstain_label=abstain_label)


def _loss(
    y: Any, predictions: Any, cost: float, abstain_label: Any, sample_weight: Any = None
) -> float:
    y, predictions = (column_or_1d(np.asarray(each, dtype=object)) for each in (y, predictions))
    refused = pd.isna(predictions) | (predictions == abstain_label)
    return float(
        np.average(Costs(cost).price(~refused & (predictions != y), refused), weights=sample_weight)
    )
