"""Intervals for the mean cost of a case, and for the difference between two rules' costs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from abstain.decisions.outcomes import Outcomes
from abstain.decisions.predictions import softmax
from abstain.decisions.rates import Rate, Share


def cost_interval(outcomes: Outcomes) -> Share:
    """Return the mean cost with its interval."""
    rate = cost_rate(outcomes, stake(outcomes))
    return outcomes.sample.with_interval(outcomes.mean_cost(), rate)


def cost_rate(outcomes: Outcomes, stake: float) -> Rate:
    """Return the costs by independent unit. A mistake that is still unseen may cost `stake`."""
    paid = outcomes.paid()
    return replace(outcomes.sample.rate(paid), highest=max(stake, float(paid.max(initial=0))))


def stake(outcomes: Outcomes) -> float:
    """Return what to allow for a mistake that the sample happens not to show.

    That is the highest price. Amounts have no highest value, but those of all rows are known, and
    only the mistakes are random. So it is then the price of the large mistakes among those that
    the model's probabilities expect.
    """
    costs = outcomes.prices.costs
    if not costs.mistakes:
        with_expert = costs.per_mistake + costs.review * (outcomes.sample.expert is not None)
        fees = outcomes.sample.predictions.fees
        return max(with_expert, costs.per_review) + (0 if fees is None else float(fees.max()))
    answered = ~outcomes.decisions.abstain
    if not (costs.columns and answered.any()):
        return float(outcomes.prices.table[0].max())
    probabilities = softmax(outcomes.sample.predictions.logits)
    chances = (probabilities * outcomes.sample.row_weights[:, None])[answered]
    return _large_value(_cost_by_truth(outcomes)[answered], chances)


def difference_interval(
    old: Outcomes,
    new: Outcomes,
    random: np.ndarray,
    strata: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[float, float]:
    """Return a 95% interval for the new rule's mean cost less the old one's.

    Only rows that the rules decide differently matter, and no label is needed to count those. In
    each stratum, their share is bounded, and so is their mean difference. The bounds are combined.

    Args:
        old, new: the decisions on all rows of a batch, which need not all have a label.
        random: a mask of rows that are a simple random sample of the batch.
        strata: pairs of masks: the stratum's rows, and a fair sample of them that has labels.
    """
    sample = old.sample
    differs = old.decisions.prediction != new.decisions.prediction
    by_truth = _cost_by_truth(new) - _cost_by_truth(old)
    differences = new.paid() - old.paid()
    tail = 0.025 / len(strata)
    bounds = np.zeros(2)
    for rows, labelled in strata:
        shares = sample.select(random).rate((rows & differs)[random]).interval(tail)
        possible = by_truth[rows & differs]
        if not len(possible):
            possible = np.array([-stake(old), stake(old)])
        seen = labelled & differs
        mean = replace(
            sample.select(seen).rate(differences[seen]),
            lowest=min(-_large_value(-possible), differences[seen].min(initial=0)),
            highest=max(_large_value(possible), differences[seen].max(initial=0)),
        )
        products = np.outer(shares, mean.interval(tail))
        bounds += products.min(), products.max()
    return float(bounds[0]), float(bounds[1])


def _cost_by_truth(outcomes: Outcomes) -> np.ndarray:
    """Return [N, K]: what each row's decision would cost, for each class that the model knows."""
    prediction = outcomes.decisions.prediction
    amounts = outcomes.sample.predictions.amounts
    truths = (np.full(len(prediction), label) for label in range(outcomes.prices.answers))
    return np.column_stack([outcomes.prices.paid(truth, prediction, amounts) for truth in truths])


def _large_value(values: np.ndarray, chances: np.ndarray | float = 1.0) -> float:
    """Return the mean of the positive values, each weighted by its share of their variance."""
    positive = values.clip(min=0)
    weights = chances * np.square(positive)
    return float((weights * positive).sum() / weights.sum()) if weights.any() else 0.0
