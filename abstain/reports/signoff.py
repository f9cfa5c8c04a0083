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
from abstain.deploy.text_tables import TextTable, segment_tables
from abstain.reports.review import CLASS_HEADER, ESTIMATES, Review, class_table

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
    """The tables and sentences for an approver, on the rule that will be deployed.

    Args:
        own: the review of the run's own rule.
        certificate: the run's latest, if any. Its rule is then the one that is deployed.
    """

    own: Review
    certificate: Certificate | None

    @cached_property
    def review(self) -> Review:
        """The review of the deployed rule, on the same rows."""
        if self.certificate is None:
            return self.own
        outcomes = self.own.outcomes
        thresholds = self.certificate.thresholds(outcomes.prices.classes)
        return replace(self.own, outcomes=Outcomes.of(outcomes.sample, outcomes.prices, thresholds))

    @cached_property
    def totals(self) -> dict[str, Totals]:
        """The model's totals, those of each simpler rule, and of its own if that differs."""
        totals = {self.review.name: Totals.of(self.review.outcomes)}
        for key, outcomes in alternatives(self.own.outcomes, self.own.val).items():
            totals[_RULES[key]] = Totals.of(outcomes)
        deployed = self.review.outcomes.decisions.prediction
        if (deployed != self.own.outcomes.decisions.prediction).any():
            totals[self._uncertified_name] = Totals.of(self.own.outcomes)
        return totals

    @property
    def unit(self) -> str:
        costs = self.review.costs
        return costs.unit or ("mistakes' worth" if costs.is_plain else "units")

    def money(self, cost: float) -> str:
        largest = max(totals.cost for totals in self.totals.values())
        return f"{cost:,.0f}" if largest >= 100 else f"{cost:.3g}"

    def in_short(self) -> list[str]:
        model, automating, reviewing, plain, *_ = self.totals.values()
        money = self.money
        opening = "Under its certificate's rule, of" if self.certificate else "Of"
        sentences = [
            f"{opening} {CASES:,} cases, {self.review.name} decides "
            f"{CASES - model.reviews:,.0f} by itself, {model.mistakes:,.0f} of them wrongly, and "
            f"sends {model.reviews:,.0f} to a person.",
            f"That costs {money(model.cost)} {self.unit}, against {money(automating.cost)} for "
            f"automating all, {money(reviewing.cost)} for reviewing all, and {money(plain.cost)} "
            "for the best plain threshold.",
        ]
        if model.cost >= min(automating.cost, reviewing.cost):
            simpler = "automating" if automating.cost <= reviewing.cost else "reviewing"
            sentences.append(f"So on these samples it saves nothing over {simpler} all.")
        if self._uncertified_name in self.totals:
            own = self.totals[self._uncertified_name]
            sentences.append(
                f"Without the certificate it would send {own.reviews:,.0f} to a person, and cost "
                f"{money(own.cost)}."
            )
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
        cost = f"the {self.review.subject}'s cost"
        return [*sentences, f"{source}, so with 95% confidence {cost} is {interval}."]

    def comparison(self) -> TextTable:
        own_name = self.review.name
        model_cost = self.totals[own_name].cost
        rows = []
        for name, totals in self.totals.items():
            saving = "" if name == own_name else self.money(totals.cost - model_cost)
            rows.append([name, *self._cells(totals), saving])
        title = (
            f"For {CASES:,} cases. Automating gives the cheapest answer every time. The plain "
            "threshold gives the likeliest class where the model is sure enough, whatever is at "
            "stake."
        )
        if self.review.outcomes.prices.are_grades:
            title = (
                f"For {CASES:,} cases. Automating passes on every answer. The plain threshold is "
                "on an answer's chance of being right, and is chosen on validation data."
            )
        return TextTable(title, ["", *self._header, f"saved by {own_name}, {self.unit}"], rows)

    def at_budget(self, share: float) -> Totals:
        """Return the totals if exactly this share of the least sure rows were reviewed."""
        outcomes = self.review.outcomes
        ranking = outcomes.sample.predictions.ranking
        least_sure_first = ranking.argsort(kind="stable")
        rows_stood_for = outcomes.sample.row_weights[least_sure_first].cumsum()
        within_budget = rows_stood_for <= round(share * len(ranking)) + 1e-6
        return Totals.of(outcomes.reviewing(least_sure(ranking, int(within_budget.sum()))))

    def budgets(self) -> TextTable:
        model = self.totals[self.review.name]
        by_name = {f"{share:.0%}": self.at_budget(share) for share in _BUDGETS}
        by_name[f"{model.reviews / CASES:.1%} ({self.review.name})"] = model
        names = sorted(by_name, key=lambda name: by_name[name].reviews)
        rows = [[name, *self._cells(by_name[name])] for name in names]
        title = (
            f"For {CASES:,} cases, if a fixed share were reviewed, starting with the cases in "
            "which a review saves most:"
        )
        return TextTable(title, ["share reviewed", *self._header], rows)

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

    def deployed_rule(self) -> str:
        """Say which rule is up for approval, and what it promises."""
        certificate = self.certificate
        if certificate is None:
            return (
                "This is the run's own rule. It has no certificate, so the figures here are "
                "estimates, and not a promise."
            )
        if certificate.outdated:
            return f"This is the rule of certificate {certificate.number}. {certificate.assumption}"
        return (
            f"This is the rule of certificate {certificate.number}, which promises that "
            f"{certificate.promise}. It applies only where the {self.review.subject} is run with "
            "--certified."
        )

    def on_certificate(self) -> list[str]:
        certificate = self.certificate
        if certificate is None:
            return []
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
        """Return each class's figures on the certificate's samples, unless they are those shown."""
        if self.certificate is None or self.certificate.outdated:
            return None
        if self.review.outcomes.prices.are_grades:
            return None
        title = "By true class, on the certificate's samples:"
        evidence = self.certificate.evidence
        if "class_shares" in evidence:
            table = replace(class_table(evidence["class_shares"]), title=title)
            shown = class_table(self.review.outcomes.class_shares())
            return None if table.rows == shown.rows else table
        cells = evidence.get("classes")  # release 0.2.0 stored the table's text, and no counts
        return TextTable(title, CLASS_HEADER, [list(x.values()) for x in cells]) if cells else None

    def certified_segments(self) -> list[TextTable]:
        certificate = self.certificate
        if certificate is None or not certificate.by:
            return []
        figures = certificate.evidence["segment_figures"]
        source = ", on the certificate's samples"
        return segment_tables(certificate.by, figures, self.review.outcomes.prices, source)

    @property
    def _uncertified_name(self) -> str:
        return f"{self.review.name} without its certificate"

    @property
    def _header(self) -> list[str]:
        return [f"cost, {self.unit}", "cases sent to review", "cases answered wrongly"]

    def _cells(self, totals: Totals) -> list[str]:
        return [self.money(totals.cost), f"{totals.reviews:,.0f}", f"{totals.mistakes:,.1f}"]


def _price_in_words(price: float | Mapping[str, Any], unit: str) -> str:
    if not isinstance(price, Mapping):
        return f"{price:g}{unit}"
    fixed = f", plus {price['plus']:g}" if price["plus"] else ""
    return f"{price['times']:g} times {price['column']!r}{fixed}"
