"""How each segment of the rows fares, such as each region, and which one stands out.

A segment's figures come from the whole sample with a mask. Selecting its rows first would hide how
large a group or a sampling weight may be, and so make the intervals too narrow.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abstain.decisions.cost_intervals import stake
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.rates import Share

LEVEL = 0.05  # the chance that any segment stands out by luck alone


def segment_figures(outcomes: Outcomes, large_mistake: float | None = None) -> list[dict[str, Any]]:
    """Return the figures of each segment of the sample, as JSON values. A share may be None.

    `reviewed` is a share of all its rows. `error` is among its labelled answers, and `cost` the
    mean of its labelled rows. Each entry of `classes` has the shares of a true class's rows that
    are `reviewed`, and `missed` by a wrong answer. Where some of a segment's labels are blank, the
    figures that need them have no interval.

    Args:
        large_mistake: the price to allow for a mistake that a segment happens not to show. By
            default it follows from the model's probabilities.
    """
    sample = outcomes.sample
    assert sample.segment is not None
    reviewed = outcomes.decisions.abstain
    mistakes = outcomes.mistakes
    figures = []
    for name in np.unique(sample.segment):
        in_segment = sample.segment == name
        labelled = in_segment & sample.labelled
        shares = {
            "error": sample.share(mistakes, labelled & ~reviewed),
            "cost": _mean_cost(outcomes, labelled, large_mistake),
        }
        classes = []
        is_complete = bool(sample.labelled[in_segment].all())
        for label in np.unique(sample.target[labelled]):
            rows = labelled & (sample.target == label)
            of_class = {
                "reviewed": sample.share(reviewed, rows),
                "missed": sample.share(mistakes, rows),
            }
            counted = {"class": outcomes.prices.classes[label], "samples": int(rows.sum())}
            classes.append(counted | _with_intervals_if(is_complete, of_class))
        figures.append(
            {
                "segment": str(name),
                "samples": int(in_segment.sum()),
                "labelled": int(labelled.sum()),
                "reviewed": sample.share(reviewed, in_segment),
                **_with_intervals_if(is_complete, shares),
                "classes": classes,
            }
        )
    return figures


def _with_intervals_if(are_valid: bool, shares: dict[str, Share | None]) -> dict[str, Any]:
    if are_valid:
        return shares
    return {name: share and Share(share.value) for name, share in shares.items()}


def _mean_cost(outcomes: Outcomes, rows: np.ndarray, large_mistake: float | None) -> Share | None:
    sample = outcomes.sample
    if not sample.row_weights[rows].any():
        return None
    of_rows = outcomes.select(rows)
    paid = np.zeros(len(sample))
    paid[rows] = of_rows.paid()
    if large_mistake is None:
        large_mistake = stake(of_rows)
    rate = replace(sample.rate(paid, rows), highest=max(large_mistake, float(paid.max())))
    return sample.with_interval(float(np.average(paid, weights=sample.row_weights * rows)), rate)


class Standout(NamedTuple):
    """A value of a column whose rows get wrong answers more often than the other rows do.

    Args:
        label: the true class among whose rows that is so, or None for all rows.
        inside, outside: the share that gets a wrong answer, with that value and without it.
    """

    column: str
    value: str
    label: int | None
    inside: float
    outside: float


class _Comparison(NamedTuple):
    column: str
    value: str
    label: int | None
    p_value: float


def standouts(
    outcomes: Outcomes, columns: Mapping[str, np.ndarray], fewest_units: int
) -> tuple[list[Standout], int]:
    """Return the clearest standout of each column, clearest first, and the number of comparisons.

    Each value is compared with all others by Fisher's exact test, at a level that is divided by the
    number of comparisons (Bonferroni). That test takes rows as independent. So with groups, copies
    or weights, the two shares' intervals must not overlap either.

    Args:
        columns: each row's value in each column.
        fewest_units: a value is compared only where so many rows, or groups, have it.
    """
    sample = outcomes.sample
    mistakes = outcomes.mistakes
    comparisons = [
        comparison
        for column, values in columns.items()
        for comparison in _comparisons(outcomes, column, values, fewest_units)
    ]
    level = LEVEL / max(1, len(comparisons))
    clearest: dict[str, Standout] = {}
    for column, value, label, p_value in sorted(comparisons, key=lambda x: x.p_value):
        if p_value > level or column in clearest:
            continue
        rows = _rows_of(outcomes, label)
        inside = sample.rate(mistakes, rows & (columns[column] == value))
        outside = sample.rate(mistakes, rows & (columns[column] != value))
        if sample.is_simple or inside.interval(level / 2)[0] > outside.interval(level / 2)[1]:
            shares = inside.estimate or 0.0, outside.estimate or 0.0
            clearest[column] = Standout(column, value, label, *shares)
    return list(clearest.values()), len(comparisons)


def _rows_of(outcomes: Outcomes, label: int | None) -> np.ndarray:
    sample = outcomes.sample
    return sample.labelled if label is None else sample.target == label


def _compared_classes(outcomes: Outcomes) -> list[int | None]:
    """Return the true classes within which values are compared. None stands for all rows."""
    if outcomes.prices.are_grades:
        return [None]
    sample = outcomes.sample
    labels: list[int | None] = np.unique(sample.target[sample.labelled]).tolist()
    return labels if len(labels) <= 2 else [None, *labels]


def _comparisons(
    outcomes: Outcomes, column: str, values: np.ndarray, fewest_units: int
) -> Iterator[_Comparison]:
    """Test each value within each of `_compared_classes`."""
    from scipy.stats import hypergeom  # imported here, as the import is slow

    sample = outcomes.sample
    mistakes = outcomes.mistakes
    names, codes = np.unique(values, return_inverse=True)
    for label in _compared_classes(outcomes):
        rows = _rows_of(outcomes, label)
        sizes = np.bincount(codes[rows], minlength=len(names))
        errors = np.bincount(codes[rows & mistakes], minlength=len(names))
        pairs = np.unique(sample.units[rows] * len(names) + codes[rows])
        units = np.bincount(pairs % len(names), minlength=len(names))
        compared = (units >= fewest_units) & (sizes < sizes.sum())
        p_values = hypergeom.sf(errors[compared] - 1, sizes.sum(), errors.sum(), sizes[compared])
        for name, p_value in zip(names[compared], p_values, strict=True):
            yield _Comparison(column, str(name), label, float(p_value))
