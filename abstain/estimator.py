"""The `table` recipe as a scikit-learn estimator."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_object_dtype
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from abstain.config.imports import named_modules
from abstain.data.names import as_text, sort_classes
from abstain.data.tabular.delimited import Hints
from abstain.data.tabular.files import column_names
from abstain.data.tabular.frames import as_frame, is_frame
from abstain.data.tabular.kinds import kind_of
from abstain.data.tabular.parser import holds_numbers
from abstain.decisions.rule import Costs, decide
from abstain.deploy.inputs import InputReader
from abstain.deploy.trained import load
from abstain.metrics.functional import check_cost
from abstain.runs.reader import Run
from abstain.runtime.errors import replace_flags, reworded
from abstain.runtime.messages import silence
from abstain.runtime.process import isolated

_QUIET: dict[str, Any] = {"wandb.enabled": False, "trainer.enable_progress_bar": False}
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_MOST_COPIES = 10


class AbstainingClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that abstains where a review is cheaper than an answer.

    Args:
        cost: the price of an abstention, above 0 and below 1.
        abstain_label: what `predict` gives for an abstention. scikit-learn's own metrics refuse
            None, so for those give a value of the classes' type, such as -1 or "review".
        random_state: decides the folds, the first weights and the batches.
        settings: keys of the config `table`, such as `{"data.folds": 3}`.

    Example:
        >>> X = np.linspace(-50, 50, 100).reshape(-1, 1)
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "AbstainingClassifier":
        """Train on all rows. `out_of_fold_` then holds the metrics to expect.

        Rows are repeated in proportion to `sample_weight`, with all copies in one fold.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        if pd.isna(y).any():
            raise ValueError("y has missing labels. Leave those rows out.")
        check_classification_targets(y)
        if self.abstain_label in np.unique(y).tolist():
            raise ValueError(f"abstain_label {self.abstain_label!r} is a class. Choose another.")

        settings, seed = dict(self.settings or {}), self._seed()
        rows = _resampled(sample_weight, len(y), seed)
        classes, numbers = np.unique(y[rows], return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes.tolist()}. Bring at least two.")
        target = "y" + "_" * max(map(len, frame.columns))
        table = _storable(frame).iloc[rows].assign(**{target: _labels(classes, settings)[numbers]})
        grouped = "data.group_column" in settings or "data.time_column" in settings
        if len(rows) > len(set(rows)) and not grouped:
            settings["data.group_column"] = f"{target}row"
            table[f"{target}row"] = rows
        if declared := _categories(frame):
            settings["data.types"] = declared | settings.get("data.types", {})
        settings = {"data.target": target, "data.test_size": 0, **settings, "seed": seed}
        self._train(table, settings | {"cost": float(self.cost)})
        self.classes_ = classes
        return self

    def _train(self, table: pd.DataFrame, flags: dict[str, Any]) -> None:
        from abstain.config.resolve import users_keys
        from abstain.training.fit import find_run, fit

        with tempfile.TemporaryDirectory() as name, isolated(), silence():
            path, folder = Path(name, "X"), Path(name, "run")
            table.to_parquet(path, index=False)
            flags = {"data.path": str(path), **flags}
            with reworded(lambda message: _for_python(message.replace(str(path), "X"))):
                fit(*find_run("table", _QUIET | flags, folder), asked=users_keys("table", flags))
            self.out_of_fold_ = Run(folder).result()["val"]
            self.model_ = load(folder, trust=list(named_modules(flags)))  # as the caller named them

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
        tags.input_tags.sparse = True
        return tags

    def _outputs(self, X: Any) -> tuple[torch.Tensor, torch.Tensor]:
        check_is_fitted(self, "model_")
        parts = InputReader(self.model_.schema, Hints(prefix="")).parts(self._frame(X, reset=False))
        scores, acceptance = zip(*(self.model_.outputs(part.inputs) for part in parts), strict=True)
        return torch.cat(scores), torch.cat(acceptance)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if is_frame(X):
            X = as_frame(X)
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = X.toarray() if issparse(X) else X
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(X.shape[1])])
        frame = pd.DataFrame(X).set_axis(column_names(list(names), "X"), axis=1).infer_objects()
        return frame.reset_index(drop=True)

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int((self.random_state or np.random).randint(2**31))


def _storable(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with the types that Parquet gives back unchanged; others become text."""

    def stored(values: pd.Series) -> pd.Series:
        if is_object_dtype(values) and infer_dtype(values) in _NUMBERS:
            return values.astype("Float64")
        if holds_numbers(values):
            return values.astype("float64")
        return values if is_datetime64_any_dtype(values) else as_text(values)

    return pd.DataFrame({name: stored(values) for name, values in frame.items()})


def _categories(frame: pd.DataFrame) -> dict[str, str]:
    """Declare the categorical columns whose values would pass for numbers or dates."""
    return {
        str(name): "category"
        for name, values in frame.items()
        if isinstance(values.dtype, pd.CategoricalDtype) and kind_of(values) != "category"
    }


def _labels(classes: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """Return the classes' names, for messages, if a table keeps their order; else their numbers."""
    names = as_text(pd.Series(classes))
    kept = all(names) and list(names) == sort_classes(list(set(names)))
    by_number = any(key.partition(".")[0] == "pu" for key in settings)
    return names.to_numpy() if kept and not by_number else np.arange(len(classes))


def _resampled(weights: Any, rows: int, seed: int) -> np.ndarray:
    """Return row numbers, each about as often as its weight says, up to ten times as many."""
    if weights is None:
        return np.arange(rows)
    weights = np.asarray(weights, dtype=np.float64)
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"sample_weight must be {rows} finite numbers that are not negative.")
    if not weights.any():
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    scaled = weights * min(1 / weights[weights > 0].min(), _MOST_COPIES / weights.mean())
    ends = np.floor(scaled.round(9).cumsum() + np.random.default_rng(seed).random())
    return np.repeat(np.arange(rows), np.diff(ends, prepend=0).astype(int))


def _for_python(message: str) -> str:
    own = {"cost": "cost", "seed": "random_state"}
    return replace_flags(message, lambda key: own.get(key, f"the setting {key}"))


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
