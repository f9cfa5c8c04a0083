"""What a model means for those who review its doubtful cases, and for each class."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaincinv

from abstain.decisions.costs import LOSS, Costs
from abstain.decisions.outcomes import Outcomes, risk_coverage
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

ESTIMATES = "as estimated from the positives and the prior"
_OTHER_COSTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        header, *rows = ([printable(c)[:60] for c in row] for row in (self.header, *self.rows))
        return "\n".join([*textwrap.wrap(self.title, 100), text_table(header, rows)])


@dataclass(frozen=True)
class Review:
    """A model's workload and mistakes on some rows.

    Args:
        val: the validation rows, on which the rules to compare with are chosen.
        kind: what to call the rows, such as "test samples".
    """

    outcomes: Outcomes
    val: LabelledSample
    kind: str

    @property
    def costs(self) -> Costs:
        return self.outcomes.prices.costs

    @property
    def classes(self) -> list[str]:
        return list(self.outcomes.prices.classes)

    def summary(self) -> TextTable:
        """Compare the model with always naming one class."""
        exact = self.outcomes.sample.has_true_labels
        constant = self._best_constant()
        rules = {
            "this model": self.outcomes,
            f"always name {self.classes[constant]!r}": _always_naming(self.outcomes, constant),
        }
        rows = []
        for name, outcomes in rules.items():
            errors, abstentions, samples = outcomes.tally
            reviewed = share(abstentions, samples, exact) if outcomes is self.outcomes else "0%"
            rows.append([name, reviewed, share(errors, samples, exact), _cost_cell(outcomes)])
        caveat = "with 95% intervals" if exact else ESTIMATES
        title = f"Of the {self.outcomes.tally.samples:,.0f} {self.kind}, {caveat}:"
        heading = f"cost, {LOSS}" if self.costs.is_plain else f"{self.costs.heading} a case"
        return TextTable(title, ["", "sent to review", "wrong, not reviewed", heading], rows)

    def other_costs(self) -> TextTable | None:
        """Return what other values of c would give, if the costs are plain and reviews flawless."""
        sample = self.outcomes.sample
        if not self.costs.is_plain or sample.expert is not None:
            return None
        curve = risk_coverage(self.val)
        rows = []
        for cost in sorted({*_OTHER_COSTS, float(self.costs.review)}):
            as_trained = cost == self.costs.review
            threshold = 0.0 if as_trained else curve.best_threshold(Costs(cost))
            tally = Outcomes.of(sample, self.outcomes.prices, Thresholds(threshold)).tally
            rows.append(
                [
                    f"{cost:g} (as trained)" if as_trained else f"{cost:g}",
                    f"{threshold:.3g}".replace("inf", "∞"),
                    f"{tally.rejection_ratio:.2%}",
                    f"{tally.errors / tally.samples:.2%}",
                    f"{tally.mean_cost(Costs(cost)):.2%}",
                ]
            )
        title = "If a review had another cost, with the threshold chosen on validation data:"
        header = ["cost", "answer above", "sent to review", "wrong, not reviewed", LOSS]
        return TextTable(title, header, rows)

    def warnings(self) -> list[str]:
        """Warn if most rows of any rarer class get a wrong answer."""
        missed, _, samples = self.outcomes.by_class()
        most_missed_first = np.argsort(-missed, kind="stable")
        failing = [k for k in most_missed_first if samples[k] < min(2 * missed[k], samples.max())]
        if not failing:
            return []
        named = ", ".join(
            f"{self.classes[k]!r} ({missed[k]:.0f} of {samples[k]:.0f})" for k in failing[:5]
        )
        more = f" and {len(failing) - 5} more" if len(failing) > 5 else ""
        return [
            f"rarer classes are mostly missed without review: {named}{more}. If missing them "
            "costs more than other mistakes, say so with --costs, or bring more examples of them."
        ]

    def _best_constant(self) -> int:
        """Return the class that is cheapest to name every time, on validation data."""
        val = Outcomes.of(self.val, self.outcomes.prices)
        if not self.costs.mistakes:
            return int(val.by_class().samples.argmax())
        costs = [_always_naming(val, label).paid().sum() for label in range(val.prices.answers)]
        return int(np.argmin(costs))


def cost_half_width(outcomes: Outcomes) -> float:
    """Return half a normal 95% interval of the mean cost, kept wide if few errors were seen."""
    costs = outcomes.prices.costs
    errors, abstentions, samples = outcomes.tally
    if outcomes.priced_by_row:
        paid = outcomes.paid()
        worst = float(paid.max())
        sum_of_squares = float(np.square(paid).sum())
    else:
        worst = costs.per_mistake
        sum_of_squares = errors * worst**2 + abstentions * costs.per_review**2
    variance = (sum_of_squares + 2 * worst**2) / samples - outcomes.mean_cost() ** 2
    return 1.96 * math.sqrt(max(0, variance) / samples)


def class_table(counts: list[dict[str, Any]]) -> TextTable:
    """Lay out `Outcomes.class_counts`."""
    exact = "named" in counts[0]
    cell = partial(share, exact=exact)
    rows = []
    for of_class in counts:
        samples = of_class["samples"]
        reviewed = of_class["abstentions"]
        missed = of_class["missed"]
        row = [of_class["class"], f"{samples:,.0f}", cell(reviewed, samples), cell(missed, samples)]
        row.append(cell(missed, samples - reviewed))
        if exact:
            row.append(cell(of_class["named_wrongly"], of_class["named"]))
        rows.append(row)
    header = ["class", "samples", "sent to review", "missed", "error among answers"]
    meaning = "A sample is missed if it gets a wrong answer."
    if not exact:
        return TextTable(f"By true class, {ESTIMATES}. {meaning}", header, rows)
    title = f"By true class. {meaning} The last column is of the answers that name the class."
    return TextTable(title, [*header, "wrong when named"], rows)


def _always_naming(outcomes: Outcomes, label: int) -> Outcomes:
    answer = np.full_like(outcomes.decisions.answer, label)
    return replace(outcomes, decisions=replace(outcomes.decisions.reviewing(False), answer=answer))


def _cost_cell(outcomes: Outcomes) -> str:
    costs = outcomes.prices.costs
    exact = outcomes.sample.has_true_labels
    errors, abstentions, samples = outcomes.tally
    mean = outcomes.mean_cost()
    if costs.is_plain and not (exact and abstentions):
        return share(costs.price(errors, abstentions), samples, exact)
    if not exact:
        return costs.number(mean)
    half_width = cost_half_width(outcomes)
    low = max(0, mean - half_width)
    high = mean + half_width
    if costs.is_plain:
        return _with_interval(mean, low, min(1, high))
    return f"{costs.number(mean)} ({costs.number(low)}-{costs.number(high)})"


def share(events: float, trials: float, exact: bool = True) -> str:
    """Format a share; for `exact` counts, with Clopper and Pearson's 95% interval."""
    if trials <= 0:
        return "-"
    if not exact:
        return f"{min(1, events / trials):.1%}"
    low = betaincinv(events, trials - events + 1, 0.025) if events else 0
    high = betaincinv(events + 1, trials - events, 0.975) if events < trials else 1
    return _with_interval(events / trials, low, high)


def _with_interval(value: float, low: float, high: float) -> str:
    digits = 1 if high > 0.1 else 2
    return f"{value:.{digits}%} ({100 * low:.{digits}f}-{100 * high:.{digits}f})"
