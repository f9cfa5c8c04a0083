"""A run in plain words and money, for whoever has to approve it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from abstain.decisions.budget import least_sure
from abstain.decisions.certificate import Certificate
from abstain.decisions.cost_intervals import cost_interval
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import alternatives
from abstain.reports.review import ESTIMATES, Review, TextTable, class_table

CASES = 1000
_BUDGETS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1)
_RULES = {
    "never_abstain": "automate all",
    "always_abstain": "review all",
    "best_threshold": "best plain threshold",
}


@dataclass(frozen=True)
class Totals:
    """What a rule comes to for `CASES` cases."""

    cost: float
    reviews: float
    mistakes: float

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Totals":
        errors, abstentions, samples = outcomes.tally
        cost = CASES * outcomes.mean_cost()
        return cls(cost, CASES * abstentions / samples, CASES * errors / samples)


@dataclass(frozen=True)
class SignOff:
    """The tables and sentences for an approver. `certificate` is the run's latest, if any."""

    review: Review
    certificate: Certificate | None

    @cached_property
    def totals(self) -> dict[str, Totals]:
        """The model's totals, and those of each simpler rule."""
        totals = {"this model": Totals.of(self.review.outcomes)}
        for key, outcomes in alternatives(self.review.outcomes, self.review.val).items():
            totals[_RULES[key]] = Totals.of(outcomes)
        return totals

    @property
    def unit(self) -> str:
        costs = self.review.costs
        return costs.unit or ("mistakes' worth" if costs.is_plain else "units")

    def money(self, cost: float) -> str:
        largest = max(totals.cost for totals in self.totals.values())
        return f"{cost:,.0f}" if largest >= 100 else f"{cost:.3g}"

    def in_short(self) -> list[str]:
        model, automating, reviewing, plain = self.totals.values()
        money = self.money
        sentences = [
            f"Of {CASES:,} cases, this model decides {CASES - model.reviews:,.0f} by itself, "
            f"{model.mistakes:,.0f} of them wrongly, and sends {model.reviews:,.0f} to a person.",
            f"That costs {money(model.cost)} {self.unit}, against {money(automating.cost)} for "
            f"automating all, {money(reviewing.cost)} for reviewing all, and {money(plain.cost)} "
            "for the best plain threshold.",
        ]
        if model.cost >= min(automating.cost, reviewing.cost):
            simpler = "automating" if automating.cost <= reviewing.cost else "reviewing"
            sentences.append(f"So on these samples it saves nothing over {simpler} all.")
        outcomes = self.review.outcomes
        source = f"The figures come from {outcomes.tally.samples:,.0f} {self.review.kind}"
        if not outcomes.sample.has_true_labels:
            return [*sentences, f"{source}, {ESTIMATES}."]
        _, low, high = cost_interval(outcomes)
        if low is None or high is None:
            return [
                *sentences,
                f"{source}, which may not be a fair sample. {outcomes.sample.doubt}",
            ]
        interval = f"between {money(CASES * low)} and {money(CASES * high)}"
        return [*sentences, f"{source}, so with 95% confidence the model's cost is {interval}."]

    def comparison(self) -> TextTable:
        model_cost = self.totals["this model"].cost
        rows = []
        for name, totals in self.totals.items():
            saving = "" if name == "this model" else self.money(totals.cost - model_cost)
            rows.append([name, *self._cells(totals), saving])
        title = (
            f"For {CASES:,} cases. Automating gives the cheapest answer every time. The plain "
            "threshold gives the likeliest class where the model is sure enough, whatever is at "
            "stake."
        )
        return TextTable(title, ["", *self._header, "this model saves"], rows)

    def at_budget(self, share: float) -> Totals:
        """Return the totals if exactly this share of the least sure rows were reviewed."""
        outcomes = self.review.outcomes
        ranking = outcomes.sample.predictions.ranking
        least_sure_first = ranking.argsort(kind="stable")
        rows_stood_for = outcomes.sample.row_weights[least_sure_first].cumsum()
        within_budget = rows_stood_for <= round(share * len(ranking)) + 1e-6
        return Totals.of(outcomes.reviewing(least_sure(ranking, int(within_budget.sum()))))

    def budgets(self) -> TextTable:
        model = self.totals["this model"]
        by_name = {f"{share:.0%}": self.at_budget(share) for share in _BUDGETS}
        by_name[f"{model.reviews / CASES:.1%} (this model)"] = model
        names = sorted(by_name, key=lambda name: by_name[name].reviews)
        rows = [[name, *self._cells(by_name[name])] for name in names]
        title = f"For {CASES:,} cases, if just this share were reviewed, where a review gains most:"
        return TextTable(title, ["reviewed", *self._header], rows)

    def price_list(self) -> list[str]:
        costs = self.review.costs
        unit = costs.unit_suffix
        lines = [f"A review costs {costs.review:g}{unit}."]
        if costs.reviewer_error:
            percent = 100 * costs.reviewer_error
            lines.append(f"A reviewer errs in {percent:g}% of cases, at the same prices.")
        if self.review.outcomes.sample.expert is not None:
            lines.append("The reviewer's own mistakes count in the costs, at the same price.")
        for mistake in costs.mistakes:
            price = _price_in_words(mistake["cost"], unit)
            lines.append(
                f"Answering {mistake['answer']!r} where the truth is {mistake['truth']!r} costs "
                f"{price}."
            )
        if costs.mistake is not None or not costs.mistakes:
            which = "Any other" if costs.mistakes else "A"
            lines.append(f"{which} mistake costs {costs.per_mistake:g}{unit}.")
        return lines

    def on_certificate(self) -> list[str]:
        certificate = self.certificate
        if certificate is None:
            return ["There is none, so the figures here are estimates, not a promise."]
        evidence = certificate.evidence
        reviews = CASES * evidence["rejection_ratio"]
        cost = self.money(CASES * evidence["abstention_loss"])
        return [
            f"Certificate {certificate.number} promises that {certificate.promise}.",
            f"Its rule applies with --certified. On the {evidence['samples']:,} samples of "
            f"{evidence['data']}, it sent {reviews:,.0f} of {CASES:,} cases to review, and cost "
            f"{cost} {self.unit}.",
            certificate.assumption,
        ]

    def certified_classes(self) -> TextTable | None:
        title = "Each class under the certificate's rule:"
        if self.certificate is None or self.certificate.outdated:
            return None
        evidence = self.certificate.evidence
        if "class_shares" in evidence:
            return replace(class_table(evidence["class_shares"]), title=title)
        cells = evidence.get("classes")  # release 0.2.0 stored the table's text, and no counts
        return (
            TextTable(title, list(cells[0]), [list(x.values()) for x in cells]) if cells else None
        )

    @property
    def _header(self) -> list[str]:
        return [f"cost, {self.unit}", "reviews", "wrong, not reviewed"]

    def _cells(self, totals: Totals) -> list[str]:
        return [self.money(totals.cost), f"{totals.reviews:,.0f}", f"{totals.mistakes:,.1f}"]


def _price_in_words(price: float | Mapping[str, Any], unit: str) -> str:
    if not isinstance(price, Mapping):
        return f"{price:g}{unit}"
    fixed = f", plus {price['plus']:g}" if price["plus"] else ""
    return f"{price['times']:g} times {price['column']!r}{fixed}"
