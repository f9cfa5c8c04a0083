"""The cost of an estimator's predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import make_scorer
from sklearn.utils import column_or_1d

from abstain.decisions.costs import Costs
from abstain.deploy.model import Model
from abstain.runtime.errors import require
from abstain.tables.amounts import AmountReader
from abstain.tables.delimited import Hints
from abstain.tables.frames import as_frame, is_frame
from abstain.tables.names import as_text
from abstain.tables.prices import prices_for


def abstention_scorer(cost: float | Costs, abstain_label: Any = None) -> Any:
    """Return a scorer for `scoring=`. It gives the negative mean cost, so higher is better.

    Args:
        cost: the price of an abstention, from 0 to 1, where a wrong answer costs 1. For other
            prices, pass a `Costs` object.
        abstain_label: the prediction that counts as an abstention. None and NaN always count.

    Example:
        >>> from sklearn.dummy import DummyClassifier
        >>> refuser = DummyClassifier().fit([[0]], [-1])
        >>> abstention_scorer(0.1, abstain_label=-1)(refuser, [[0], [0]], [0, 1])
        -0.1
    """
    if isinstance(cost, Costs):
        return _CostScorer(cost, abstain_label)
    require(0 <= cost <= 1, "cost", "between 0 and 1", cost)
    return make_scorer(plain_loss, greater_is_better=False, cost=cost, abstain_label=abstain_label)


def plain_loss(
    y: Any, predictions: Any, cost: float, abstain_label: Any, sample_weight: Any = None
) -> float:
    """Return the mean L0-1-c, in which a mistake costs 1 and an abstention costs `cost`."""
    y, predictions, abstained = _outcomes(y, predictions, abstain_label)
    paid = Costs(cost).price(~abstained & (predictions != y), abstained)
    return float(np.average(paid, weights=sample_weight))


@dataclass(frozen=True)
class _CostScorer:
    costs: Costs
    abstain_label: Any

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        y, predictions, abstained = _outcomes(y, estimator.predict(X), self.abstain_label)
        known = list(estimator.classes_)
        classes = pd.Index(list(dict.fromkeys([*known, *y])))
        prices = prices_for(self.costs, list(as_text(classes.to_series())), len(known))
        answers = classes.get_indexer(pd.Index(np.where(abstained, known[0], predictions)))
        target = classes.get_indexer(pd.Index(y))
        paid = prices.paid(target, np.where(abstained, -1, answers), self._amounts(estimator, X))
        return -float(np.average(paid, weights=sample_weight))

    def _amounts(self, estimator: Any, X: Any) -> np.ndarray | None:
        if not self.costs.columns:
            return None
        frame = as_frame(X) if is_frame(X) else pd.DataFrame(X).add_prefix("x")
        model = getattr(estimator, "model_", None)
        trained = model.schema if isinstance(model, Model) else None
        reader = AmountReader(self.costs.columns, "X", Hints(prefix=""), trained)
        return reader.read(frame, frame.iloc[:, :0], semicolons=False)


def _outcomes(y: Any, predictions: Any, abstain_label: Any) -> tuple[np.ndarray, ...]:
    """Return the labels and the predictions as 1-D arrays, and a mask of the abstentions."""
    y, predictions = (column_or_1d(np.asarray(values, dtype=object)) for values in (y, predictions))
    return y, predictions, pd.isna(predictions) | (predictions == abstain_label)
