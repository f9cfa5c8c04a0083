"""Finding the columns that may leave their range, because no decision depends on them.

A column such as a price index follows time. A guard on it would soon refuse every row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from abstain.decisions.policy import Policy
from abstain.decisions.predictions import Decisions
from abstain.decisions.sample import LabelledSample
from abstain.deploy.scorers import Scorer
from abstain.tables.columns import Column, spans

# How far beyond its range to move a column, in widths of it. Further out, a value is no trend.
_MARGINS = (1, 2, 4, 10)
_MOST_COLUMNS = 20
_PROBED_ROWS = 300
_BINS = 5
_LEAST_ASSOCIATION = 0.01  # Pearson's χ² per row, beyond what chance gives
_MOST_CHANGED_ANSWERS = 0.01  # as a share of the rows
_MOST_CHANGED_REVIEWS = 0.1  # the share of the rows that would enter or leave the review


def harmless_features(
    columns: Sequence[Column],
    known: np.ndarray,
    val: LabelledSample,
    raw_inputs: Callable[[np.ndarray], np.ndarray],
    scorer: Scorer,
    policy: Policy,
) -> dict[int, float]:
    """Return how far each number with no bearing on the label can move without changing answers.

    Args:
        known: the features of all training and validation rows.
        raw_inputs: returns the scorer's inputs for some of the data's rows.
    """
    candidates = _without_bearing(columns, val)
    if not candidates:
        return {}
    probed = val.select(np.random.default_rng(0).permutation(len(val))[:_PROBED_ROWS])
    inputs = raw_inputs(probed.index)

    def decide(rows: np.ndarray) -> Decisions:
        return policy.decide(replace(scorer.score(rows), amounts=probed.predictions.amounts))

    def changes_little(feature: int, value: float) -> bool:
        moved = inputs.copy()
        moved[:, feature] = value
        after = decide(moved)
        changed_answers = ~after.abstain & (after.answer != before.answer)
        changed_reviews = before.abstain != after.abstain
        return bool(
            changed_answers.mean() <= _MOST_CHANGED_ANSWERS
            and changed_reviews.mean() <= _MOST_CHANGED_REVIEWS
        )

    before = decide(inputs)
    margins: dict[int, float] = {}
    for feature in candidates:
        values = known[:, feature]
        for margin in _MARGINS:
            step = margin * np.ptp(values)
            if not all(
                changes_little(feature, x) for x in (values.min() - step, values.max() + step)
            ):
                break
            margins[feature] = margin
    return margins


def _without_bearing(columns: Sequence[Column], val: LabelledSample) -> list[int]:
    """Return the features of the numbers that say least about the label, if they say nothing."""
    features = val.predictions.features
    assert features is not None
    numbers = [
        span.start
        for column, span in spans(columns)
        if column["kind"] == "number" and column["parts"]
    ]
    associations = {x: _association(features[:, x], val.target) for x in numbers}
    unrelated = [x for x in numbers if associations[x] < _LEAST_ASSOCIATION]
    return sorted(unrelated, key=associations.__getitem__)[:_MOST_COLUMNS]


def _association(values: np.ndarray, target: np.ndarray) -> float:
    """Return the χ² per row between a number's quantiles and the class. Chance gives 0."""
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS))
    places = edges.searchsorted(values, "left") + edges.searchsorted(values, "right")
    bins = np.unique(places, return_inverse=True)[1]
    classes = np.unique(target, return_inverse=True)[1]
    counts = np.zeros((bins.max() + 1, classes.max() + 1))
    np.add.at(counts, (bins, classes), 1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(values)
    statistic = float((np.square(counts - expected) / expected).sum())
    freedom = bins.max() * classes.max()
    is_real = freedom and chdtrc(freedom, statistic) < 0.001
    return (statistic - freedom) / len(values) if is_real else 0.0
