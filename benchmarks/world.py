"""Made-up cases for `benchmarks.year`, for which every rate and cost is known.

A case is "bad" with the chance `prior`. A model sees x ~ N(±GAP/2, 1), and reports log-odds that
are half as high again as the true ones. In a world with regions, the gap is smaller in some,
and the model does not know that.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import norm

import abstain

GAP = 3.0
REGIONS = {
    "north": (0.5, GAP),
    "east": (0.25, 2.1),
    "south": (0.25, 2.0),
}  # each one's share and gap
_OVERCONFIDENCE = 1.5
_OWN_NOISE = 0.1  # the share of x's variance that the rows of a group do not share
_LOG_AMOUNT = 4.5, 1.3  # its mean and standard deviation
_REVIEW = 0.15
_PRICED_REVIEW = 5.0
_FALSE_ALARM_PRICE = 20.0


def worked_on(
    queue: pd.DataFrame, cases: pd.DataFrame, share: float, random: np.random.Generator
) -> pd.DataFrame:
    """Label a share of a queue from its top, delete half of the other rows, and shuffle it."""
    is_done = np.arange(len(queue)) < share * len(queue)
    labels = queue["case"].map(cases.set_index("case")["label"])
    is_kept = is_done | (random.random(len(queue)) < 0.5)
    labelled = queue.assign(label=labels.where(is_done, ""))
    return labelled[is_kept].sample(frac=1, random_state=random)


class Truth(NamedTuple):
    """A rule's true rates and cost. With regions, `error` and `missed` are the worst region's."""

    error: float
    missed: float
    coverage: float
    cost: float


@dataclass(frozen=True)
class Scenario:
    """How cases arise, and how their labels come back.

    Args:
        promise: the arguments of `abstain.certify`.
        rows: the cases of a month. The first labelled table has twice as many.
        largest_group: each customer has from 1 to so many cases, with one class and similar scores.
        has_amounts: whether missing a bad case costs a log-normal amount.
        audit: the audited share. Only audited and reviewed cases then get a label.
        only_labelled: whether files leave out the cases that get no label.
        is_late: whether the labels of right answers come a month after the others.
        overlaps: whether each file also repeats the month before, in a shuffled order.
        has_id: whether the monitor is told the column that names each case.
        queue_done: if labels come from a reviewers' queue, the share of it that they get through.
    """

    promise: dict[str, Any] = field(default_factory=lambda: {"max_error": 0.02})
    rows: int = 1000
    prior: float = 0.5
    largest_group: int = 1
    has_amounts: bool = False
    audit: float | None = None
    only_labelled: bool = False
    is_late: bool = False
    overlaps: bool = False
    has_id: bool = False
    queue_done: float | None = None

    @property
    def has_regions(self) -> bool:
        return "by" in self.promise

    @property
    def prices(self) -> dict[str, Any]:
        """The argument of `abstain.fit` that gives the costs."""
        if not self.has_amounts:
            return {"cost": _REVIEW}
        mistakes: list[dict[str, Any]] = [
            {"truth": "bad", "answer": "good", "cost": {"column": "amount", "times": 1}},
            {"truth": "good", "answer": "bad", "cost": _FALSE_ALARM_PRICE},
        ]
        return {"costs": abstain.Costs(review=_PRICED_REVIEW, mistakes=mistakes)}

    def draw(self, random: np.random.Generator, rows: int, flipped: float = 0.0) -> pd.DataFrame:
        """Draw cases. A share of the good ones may have turned bad without the model noticing."""
        sizes = random.integers(1, self.largest_group + 1, rows)
        group = np.repeat(np.arange(rows), sizes)[:rows]
        is_bad = (random.random(rows) < self.prior)[group]
        regions = {}
        gap: Any = GAP
        if self.has_regions:
            shares, gaps = np.transpose(list(REGIONS.values()))
            region = random.choice(len(REGIONS), rows, p=shares)[group]
            regions["region"] = np.array(list(REGIONS))[region]
            gap = gaps[region]
        shared = np.sqrt(1 - _OWN_NOISE) * random.normal(size=rows)[group]
        x = gap * (is_bad - 0.5) + shared + np.sqrt(_OWN_NOISE) * random.normal(size=rows)
        is_bad |= (random.random(rows) < flipped)[group]
        first = random.integers(2**40)
        return pd.DataFrame(
            {
                "case": first + np.arange(rows),
                "customer": first + group,
                "p_bad": self._reported(x),
                "amount": random.lognormal(*_LOG_AMOUNT, rows),
                "label": np.where(is_bad, "bad", "good"),
                **regions,
            }
        )

    def truth(self, model: Any) -> Truth:
        """Integrate a model's decisions over all cases."""
        answer = model.predict(self._grid)["prediction"].fillna("").to_numpy(str)
        if not self.has_regions:
            return self._truth_at(GAP, answer)
        shares, gaps = np.transpose(list(REGIONS.values()))
        error, missed, coverage, cost = np.transpose([self._truth_at(x, answer) for x in gaps])
        return Truth(error.max(), missed.max(), shares @ coverage, shares @ cost)

    def _truth_at(self, gap: float, answer: np.ndarray) -> Truth:
        """Integrate the answers on the grid, over cases whose classes lie so far apart."""
        grid = self._grid
        bad = norm.pdf(grid["x"] - gap / 2) * grid["density"]
        bad *= self.prior / bad.sum()
        good = norm.pdf(grid["x"] + gap / 2) * grid["density"]
        good *= (1 - self.prior) / good.sum()
        missed = bad * (answer == "good")
        false_alarms = good * (answer == "bad")
        reviewed = ((bad + good) * (answer == "")).sum()
        errors = missed.sum() + false_alarms.sum()
        cost = errors + _REVIEW * reviewed
        if self.has_amounts:
            cost = missed @ grid["amount"] + _FALSE_ALARM_PRICE * false_alarms.sum()
            cost += _PRICED_REVIEW * reviewed
        error = errors / max(1 - reviewed, 1e-12)
        return Truth(error, missed.sum() / self.prior, 1 - reviewed, cost)

    def is_broken(self, truth: Truth) -> bool:
        if "max_error" in self.promise:
            return bool(truth.error > self.promise["max_error"])
        return bool(truth.missed > self.promise["max_missed"]["bad"])

    def _reported(self, x: np.ndarray) -> np.ndarray:
        return expit(_OVERCONFIDENCE * (GAP * x + logit(self.prior)))

    @cached_property
    def _grid(self) -> pd.DataFrame:
        """A fine grid of cases, each with its x and the density of its amount."""
        deviations = np.linspace(-4, 6, 31) if self.has_amounts else np.zeros(1)
        x, z = (
            a.ravel()
            for a in np.meshgrid(np.linspace(-6, 6, 8000 // len(deviations) + 300), deviations)
        )
        return pd.DataFrame(
            {
                "p_bad": self._reported(x),
                "amount": np.exp(_LOG_AMOUNT[0] + _LOG_AMOUNT[1] * z),
                "x": x,
                "density": norm.pdf(z),
            }
        )
