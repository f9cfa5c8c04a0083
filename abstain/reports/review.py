"""What a model means for those who review its doubtful cases, and for each class."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abstain.decisions.cost_intervals import cost_interval
from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Outcomes, risk_coverage
from abstain.decisions.rates import Share
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.text_tables import TextTable, cost_heading, format_cost, format_share
from abstain.runtime.messages import pluralize

ESTIMATES = "as estimated from the positives and the prior"
_OTHER_COSTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_CLASS_SHARES = {
    "reviewed": "share of its cases sent to review",
    "missed": "share of its cases answered wrongly",
    "error": "share of its answered cases that are wrong",
    "named_wrongly": "share of the answers naming it that are wrong",
}
CLASS_HEADER = ["true class", "cases", *_CLASS_SHARES.values()]
_WORKLOAD = ["share of all cases sent to review", "share of all cases answered wrongly"]


@dataclass(frozen=True)
class Review:
    """A model's workload and mistakes on some rows.

    Args:
        val: the validation rows, on which the rules to compare with are chosen.
        kind: what to call the rows, such as "test samples".
        subject: what to call the model, which is "chain" for a chain of models.
    """

    outcomes: Outcomes
    val: LabelledSample
    kind: str
    subject: str = "model"

    @property
    def costs(self) -> Costs:
        return self.outcomes.prices.costs

    @property
    def classes(self) -> list[str]:
        return list(self.outcomes.prices.classes)

    @property
    def name(self) -> str:
        """The name of its own row in a table."""
        return f"this {self.subject}"

    def summary(self) -> TextTable:
        """Compare the model with always naming one class."""
        sample = self.outcomes.sample
        constant = self._best_constant()
        rules = {self.name: self.outcomes}
        if self.outcomes.prices.are_grades:
            rules["pass on every answer"] = self.outcomes.reviewing(False)
        else:
            name = f"always name {self.classes[constant]!r}"
            rules[name] = _always_naming(self.outcomes, constant)
        rows = []
        for name, outcomes in rules.items():
            reviewed, wrong = _workload(outcomes)
            reviewed_cell = format_share(reviewed) if outcomes is self.outcomes else "0%"
            rows.append([name, reviewed_cell, format_share(wrong), _cost_cell(outcomes)])
        counted = f"{self.outcomes.tally.samples:,.0f} {self.kind}"
        title = f"Of the {counted}{describe_sampling(sample)}:"
        return TextTable(title, ["", *_WORKLOAD, cost_heading(self.costs)], rows)

    def other_costs(self) -> TextTable | None:
        """Return what other values of c would give, if the costs are plain and reviews flawless."""
        sample = self.outcomes.sample
        if not self.costs.is_plain or self.outcomes.priced_by_row:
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
        header = [
            "cost of a review",
            "answer above the score",
            *_WORKLOAD,
            cost_heading(self.costs),
        ]
        return TextTable(title, header, rows)

    def warnings(self) -> list[str]:
        """Return warnings that the rows may not be a fair sample, or a rare class is missed."""
        doubt = self.outcomes.sample.doubt
        on_doubt = [f"these figures may not hold for all rows. {doubt}"] if doubt else []
        return on_doubt + self._missed_classes()

    def _missed_classes(self) -> list[str]:
        missed, _, samples = self.outcomes.by_class()
        most_missed_first = np.argsort(-missed, kind="stable")
        failing = [k for k in most_missed_first if samples[k] < min(2 * missed[k], samples.max())]
        if not failing or self.outcomes.prices.are_grades:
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
        costs = [_always_naming(val, label).mean_cost() for label in range(val.prices.answers)]
        return int(np.argmin(costs))


def describe_sampling(sample: LabelledSample) -> str:
    """Return what a table's title says of its rows and intervals, after it has named the rows."""
    if not sample.has_true_labels:
        return f", {ESTIMATES}"
    if sample.doubt:
        return ", which may not be a fair sample and so give no intervals"
    groups = "" if sample.group is None else f" in {pluralize(sample.units.max() + 1, 'group')}"
    weighted = "" if sample.sampling_weight is None else ", weighted to stand for all rows"
    return f"{groups}{weighted}, with 95% intervals"


def class_tables(outcomes: Outcomes) -> list[TextTable]:
    """Return the table of the classes. Graded answers have no real classes, and so no table."""
    return [] if outcomes.prices.are_grades else [class_table(outcomes.class_shares())]


def class_table(class_shares: list[dict[str, Any]]) -> TextTable:
    """Lay out `Outcomes.class_shares`."""
    keys = [key for key in _CLASS_SHARES if key in class_shares[0]]
    title = "By true class:" if "named_wrongly" in keys else f"By true class, {ESTIMATES}:"
    rows = [
        [x["class"], f"{x['samples']:,.0f}", *(format_share(x[key]) for key in keys)]
        for x in class_shares
    ]
    return TextTable(title, CLASS_HEADER[: 2 + len(keys)], rows)


def _always_naming(outcomes: Outcomes, label: int) -> Outcomes:
    answer = np.full_like(outcomes.decisions.answer, label)
    return replace(outcomes, decisions=replace(outcomes.decisions.reviewing(False), answer=answer))


def _workload(outcomes: Outcomes) -> tuple[Share | None, Share | None]:
    """Return the shares of all rows that go to review, and that get a wrong answer."""
    sample = outcomes.sample
    if sample.has_true_labels:
        return sample.share(outcomes.decisions.abstain), sample.share(outcomes.mistakes)
    errors, abstentions, samples = outcomes.tally
    return Share(abstentions / samples), Share(errors / samples)


def _cost_cell(outcomes: Outcomes) -> str:
    costs = outcomes.prices.costs
    has_true_labels = outcomes.sample.has_true_labels
    cost = cost_interval(outcomes) if has_true_labels else Share(outcomes.mean_cost())
    return format_cost(cost, costs)
