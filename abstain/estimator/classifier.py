"""The `table` recipe, or a rule on any classifier's scores, as a scikit-learn estimator."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from abstain.decisions.costs import Costs, costs_from
from abstain.decisions.predictions import Predictions, softmax
from abstain.estimator import tables, wrapped
from abstain.estimator.fitting import fit_recipe, fit_rule
from abstain.estimator.scoring import abstention_scorer, plain_loss
from abstain.runtime.errors import replace_flags, reworded
from abstain.runtime.messages import silence
from abstain.tables.delimited import Hints
from abstain.tables.files import column_names
from abstain.tables.frames import as_frame, is_frame
from abstain.tables.names import find_column

_DEFAULT_COST = 0.1
_SCORE_PREFIX = "p_"


class AbstainingClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that abstains where a review is cheaper than an answer.

    By default it trains the `table` recipe. X may be an array, or a pandas, polars or pyarrow
    table. With `estimator`, it instead calibrates the `predict_proba` or `decision_function` of
    another classifier, such as one from scikit-learn, CatBoost or LightGBM.

    It works with `clone`, `Pipeline` and pickle. A pickle opens only in the same version of
    abstain, so use `save` for a model that must last.

    With an `abstain_label` of the classes' type, it passes scikit-learn's estimator checks, except
    `check_sample_weight_equivalence_on_dense_data` and
    `check_sample_weight_equivalence_on_sparse_data`. Those two fail because folds and batches are
    random. With the label None, the checks that do arithmetic on predictions fail too.

    Args:
        cost: the price of an abstention, above 0 and below 1. A wrong answer costs 1.
        costs: a `Costs` object or the path of a costs file, to use instead of `cost`. Any amounts
            that the costs depend on are read from columns of X.
        estimator: a classifier to use instead of the `table` recipe. It gets X and the labels
            unchanged, so `class_weight` keeps its meaning. If it is not yet fitted, its scores come
            from five-fold cross-validation, and it is then fitted on all rows. If it is already
            fitted, it is kept as it is, and must not have seen the rows passed to `fit`. Wrap a
            fitted one in `FrozenEstimator` so that `clone` keeps it fitted. For an SVC with a score
            for each pair of classes, a class gets its margin over its closest rival.
        abstain_label: what `predict` returns for an abstention. scikit-learn's metrics reject None,
            so to use them, choose a value of the classes' type, such as -1 or "review".
        random_state: seeds the folds, the initial weights and the batches.
        settings: values for keys of the config `table`, such as `{"data.folds": 3}`. With
            `estimator`, they are keys of the config `scores`. The folds respect "data.group_column"
            and "data.time_column". With a time column, each fold learns from earlier rows, and the
            later half of the rows is used for calibration.

    Attributes:
        classes_: the classes, in the order of the columns of `predict_proba`.
        out_of_fold_: the metrics to expect on new rows, like those under "val" in result.json.

    Example:
        >>> X = np.linspace(-50, 50, 100).reshape(-1, 1)
        >>> model = AbstainingClassifier(settings={"trainer.max_epochs": 2, "data.folds": 2})
        >>> model.fit(X, X[:, 0] > 0).predict([[-40], [40]]).tolist()
        [False, True]
    """

    def __init__(
        self,
        cost: float = _DEFAULT_COST,
        *,
        costs: Costs | str | os.PathLike[str] | None = None,
        estimator: Any = None,
        abstain_label: Any = None,
        random_state: Any = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.cost = cost
        self.costs = costs
        self.estimator = estimator
        self.abstain_label = abstain_label
        self.random_state = random_state
        self.settings = settings

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> "AbstainingClassifier":
        """Train on all rows, and return the classifier. Nothing is written to disk.

        If several threads train the `table` recipe, they take turns.

        Args:
            X: the features.
            y: the labels.
            sample_weight: each row is repeated in proportion to its weight, up to ten times as many
                rows in all. The copies of a row share a fold. It cannot be used with `estimator`.
            groups: rows with the same value share a fold. Unlike a group column in X, these values
                are hidden from a wrapped `estimator`.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        costs = None
        with reworded(_for_python):
            if self.costs:
                explicit_cost = None if self.cost == _DEFAULT_COST else self.cost
                costs = costs_from(explicit_cost, self.costs)
        settings = dict(self.settings or {})
        amounts = costs.columns if costs else []
        frame = self._frame(X, reset=True, needed=[*amounts, *tables.split_columns(settings)])
        if groups is not None:
            frame, settings = tables.with_groups(frame, groups, settings)
        target = tables.target_name(y, frame)
        y = column_or_1d(y, warn=True)
        check_consistent_length(frame, y)
        if pd.isna(y).any():
            raise ValueError("y has missing labels. Leave those rows out.")
        check_classification_targets(y)
        if self.abstain_label in np.unique(y).tolist():
            raise ValueError(f"abstain_label {self.abstain_label!r} is a class. Choose another.")

        seed = self._seed()
        rows = tables.resampled(sample_weight, len(y), seed)
        classes = np.unique(y[rows])
        if len(classes) < 2:
            raise ValueError(
                f"y holds only one class, {classes.tolist()}. At least two are needed."
            )
        if self.estimator is not None:
            if sample_weight is not None:
                raise ValueError(
                    "sample_weight cannot be used with estimator. Fit the estimator with the "
                    "weights yourself, and then call fit with other rows."
                )
            frame = tables.with_plain_types(frame)
            with reworded(_for_python):
                groups = tables.split_values(frame, settings, tables.GROUP_KEY)
                times = tables.split_values(frame, settings, tables.TIME_KEY)
            self.estimator_, rows, scores = wrapped.fitted_with_scores(
                self.estimator, X, y, seed, groups, times
            )
            classes = self.estimator_.classes_
        self._names = tables.label_names(classes, settings)
        labels = np.array(self._names)[pd.Index(classes).get_indexer(pd.Index(y[rows]))]
        if self.estimator is None:
            table, settings = self._for_recipe(frame, rows, settings)
        else:
            table = frame.iloc[rows].assign(**self._score_columns(scores))
            logits = wrapped.scoring_method(self.estimator_) != "predict_proba"
            settings = {"data.scores": _SCORE_PREFIX, "data.logits": logits, **settings}
        settings = {"data.target": target, "data.test_size": 0, **settings, "seed": seed}
        settings |= {"costs": costs.to_dict()} if costs else {"cost": float(self.cost)}
        self._train(table.assign(**{target: labels}), settings)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class, or `abstain_label` where the classifier abstains."""
        predictions = self._predictions(X)
        prediction = self.model_.policy.thresholds.decide(predictions).prediction
        label = np.array([self.abstain_label])
        same_kind = label.dtype.kind == self.classes_.dtype.kind
        classes = self.classes_[[self._names.index(name) for name in self._run_classes()]]
        choices = np.concatenate([classes, label], dtype=None if same_kind else object)
        return choices[prediction]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probability of each class, in the order of `classes_`."""
        predictions = self._predictions(X)
        logits = (
            predictions.logits
            if predictions.log_probabilities is None
            else predictions.log_probabilities
        )
        return softmax(logits)[:, [self._run_classes().index(name) for name in self._names]]

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's acceptance score. It is positive for an answer, and higher if surer."""
        return self._predictions(X).score.astype(np.float64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return 1 − L0-1-c, or minus the mean cost if `costs` is set.

        1 − L0-1-c equals the accuracy if the classifier never abstains.
        """
        if self.costs:
            check_is_fitted(self, "model_")
            return float(
                abstention_scorer(self.model_.costs, self.abstain_label)(self, X, y, sample_weight)
            )
        return 1 - plain_loss(y, self.predict(X), self.cost, self.abstain_label, sample_weight)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Save the fitted model as a run folder, and return its path. The run has no test split.

        With a wrapped `estimator`, the run holds only the calibration and the decision rule. It
        takes that estimator's scores as its input, in columns named `p_CLASS`.
        """
        check_is_fitted(self, "model_")
        with reworded(lambda message: message.replace("--run_dir", "save")):
            self._files.save(Path(folder))
        return Path(folder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags

    def _for_recipe(
        self, frame: pd.DataFrame, rows: np.ndarray, settings: dict[str, Any]
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        table = tables.with_plain_types(frame).iloc[rows]
        # This name is longer than every column's name, so it cannot clash with one.
        row_column = "y" + "_" * max(map(len, frame.columns)) + "row"
        grouped = bool(tables.split_columns(settings))
        if len(rows) > len(set(rows)) and not grouped:  # keep all copies of a row in one fold
            table = table.assign(**{row_column: rows})
            settings = settings | {"data.group_column": row_column}
        declared = tables.declared_categories(frame)
        if declared:
            settings = settings | {"data.types": declared | settings.get("data.types", {})}
        return table, settings

    def _train(self, table: pd.DataFrame, flags: dict[str, Any]) -> None:
        fit = fit_recipe if self.estimator is None else fit_rule
        with silence(), reworded(_for_python):
            self.model_, self.out_of_fold_, self._files = fit(table, flags)

    def _score_columns(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {
            _SCORE_PREFIX + name: column for name, column in zip(self._names, scores.T, strict=True)
        }

    def _run_classes(self) -> list[str]:
        """Return the class names in the run's order.

        A positive-unlabelled (PU) run renames its two classes, so the original names are used.
        """
        classes = self.model_.classes
        return classes if set(classes) == set(self._names) else self._names

    def _predictions(self, X: Any) -> Predictions:
        """Return the model's final predictions."""
        check_is_fitted(self, "model_")
        model = self.model_
        frame = self._frame(X, reset=False, needed=model.costs.columns)
        if self.estimator is not None:
            frame = frame.assign(**self._score_columns(wrapped.scores_of(self.estimator_, X)))
        batches = model.reader(Hints(prefix="")).batches(frame)
        return Predictions.concatenate(
            [model.policy.adjust(model.score(batch)) for batch in batches]
        )

    def _frame(self, X: Any, reset: bool, needed: list[str]) -> pd.DataFrame:
        """Return X as a DataFrame.

        A wrapped estimator may accept any kind of X, so then only the `needed` columns are kept.
        """
        if self.estimator is not None and not needed:
            validate_data(self, X, reset=reset, skip_check_array=True)
            return pd.DataFrame(index=range(X.shape[0] if hasattr(X, "shape") else len(X)))
        if is_frame(X):
            X = as_frame(X)
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = X.toarray() if issparse(X) else X
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(X.shape[1])])
        frame = pd.DataFrame(X).set_axis(column_names(list(names), "X"), axis=1).infer_objects()
        if self.estimator is not None:
            kept = {find_column(name, frame.columns, "X") for name in needed}
            frame = frame[[name for name in frame.columns if name in kept]]
        return frame.reset_index(drop=True)

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int((self.random_state or np.random).randint(2**31))


def _for_python(message: str) -> str:
    """Replace the command-line flags in an error message with the estimator's parameter names."""
    parameters = {"cost": "cost", "costs": "costs", "seed": "random_state"}
    return replace_flags(message, lambda key: parameters.get(key, f"the setting {key}"))
