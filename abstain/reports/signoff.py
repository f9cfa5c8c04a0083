"""A run in plain words and money, for whoever has to approve it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from abstain.decisions.budget import least_sure
from abstain.metrics.summary import Outputs, alternatives, rule_metrics
from abstain.reports.review import ESTIMATES, Review, TextTable

CASES = 1000
_BUDGETS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1)
_RULES = {
    "never_abstain": "automate all",
    "always_abstain": "review all",
    "best_threshold": "best plain threshold",
}


@dataclass(frozen=True)
class Outcome:
    """What a rule comes to for `CASES` cases."""

    cost: float
    reviews: float
    mistakes: float


@dataclass(frozen=True)
class SignOff:
    """`certificate` is the run's latest, if it has one."""

    review: Review
    certificate: dict[str, Any] | None

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        review = self.review
        others = alternatives(review.shown, review.val, review.prices)
        rules = {"this model": review.shown, **{_RULES[key]: each for key, each in others.items()}}
        return {name: self._outcome(outputs) for name, outputs in rules.items()}

    @property
    def unit(self) -> str:
        costs = self.review.prices.costs
        return costs.unit or ("mistakes' worth" if costs.is_plain else "units")

    def money(self, cost: float) -> str:
        largest = max(each.cost for each in self.outcomes.values())
        return f"{cost:,.0f}" if largest >= 100 else f"{cost:.3g}"

    def in_short(self) -> list[str]:
        ours, *others = self.outcomes.values()
        (automating, reviewing, plain), money = (each.cost for each in others), self.money
        sentences = [
            f"Of {CASES:,} cases, this model decides {CASES - ours.reviews:,.0f} by itself, "
            f"{ours.mistakes:,.0f} of them wrongly, and sends {ours.reviews:,.0f} to a person.",
            f"That costs {money(ours.cost)} {self.unit}, against {money(automating)} for "
            f"automating all, {money(reviewing)} for reviewing all, and {money(plain)} for the "
            "best plain threshold.",
        ]
        if ours.cost >= min(automating, reviewing):
            simpler = "automating" if automating <= reviewing else "reviewing"
            sentences.append(f"So on these samples it saves nothing over {simpler} all.")
        review = self.review
        source = f"The figures come from {float(review.shown.counts().samples):,.0f} {review.kind}"
        if not review.shown.labels.exact:
            return [*sentences, f"{source}, {ESTIMATES}."]
        margin = money(CASES * review.margin_of(review.shown))
        return [*sentences, f"{source}, so the model's cost may be off by up to {margin}."]

    def comparison(self) -> TextTable:
        ours = self.outcomes["this model"].cost
        rows = [
            [name, *self._cells(each), self.money(each.cost - ours) if number else ""]
            for number, (name, each) in enumerate(self.outcomes.items())
        ]
        title = (
            f"For {CASES:,} cases. Automating gives the cheapest answer every time. The plain "
            "threshold gives the likeliest class where the model is sure enough, whatever is at "
            "stake."
        )
        return TextTable(title, ["", *self._header, "this model saves"], rows)

    def at_budget(self, share: float) -> Outcome:
        shown = self.review.shown
        chosen = least_sure(shown.acceptance.numpy(), round(share * len(shown.target)))
        return self._outcome(shown.refusing(torch.from_numpy(chosen)))

    def budgets(self) -> TextTable:
        outcomes = [(f"{share:.0%}", self.at_budget(share)) for share in _BUDGETS]
        ours = self.outcomes["this model"]
        outcomes.append((f"{ours.reviews / CASES:.1%} (this model)", ours))
        rows = [
            [name, *self._cells(x)]
            for name, x in sorted(outcomes, key=lambda pair: pair[1].reviews)
        ]
        title = f"For {CASES:,} cases, if just this share were reviewed, where a review gains most:"
        return TextTable(title, ["reviewed", *self._header], rows)

    def price_list(self) -> list[str]:
        costs = self.review.prices.costs
        unit = f" {costs.unit}" * bool(costs.unit)
        lines = [f"A review costs {costs.review:g}{unit}."]
        if costs.reviewer_error:
            lines += [
                f"A reviewer errs in {100 * costs.reviewer_error:g}% of cases, at the same prices."
            ]
        if self.review.shown.expert is not None:
            lines += ["The reviewer's own mistakes count in the costs, at the same price."]
        for each in costs.mistakes:
            price = _spelt(cost) if isinstance(cost := each["cost"], Mapping) else f"{cost:g}{unit}"
            lines += [
                f"Answering {each['answer']!r} where the truth is {each['truth']!r} costs {price}."
            ]
        if costs.mistake is not None or not costs.mistakes:
            which = "Any other" if costs.mistakes else "A"
            lines += [f"{which} mistake costs {costs.price(1, 0):g}{unit}."]
        return lines

    def on_certificate(self) -> list[str]:
        if not (found := self.certificate):
            return ["There is none, so the figures here are estimates, not a promise."]
        return [
            f"Certificate {found['number']} promises that {found['promise']}.",
            f"Its rule applies with --certified. On the {found['samples']:,} samples of "
            f"{found['data']}, it sent {CASES * found['rejection_ratio']:,.0f} of {CASES:,} cases "
            f"to review, and cost {self.money(CASES * found['abstention_loss'])} {self.unit}.",
            found["assumption"],
        ]

    def certified_classes(self) -> TextTable | None:
        if not (records := (self.certificate or {}).get("classes")):
            return None
        rows = [list(each.values()) for each in records]
        return TextTable("Each class under the certificate's rule:", list(records[0]), rows)

    @property
    def _header(self) -> list[str]:
        return [f"cost, {self.unit}", "reviews", "wrong, not reviewed"]

    def _cells(self, outcome: Outcome) -> list[str]:
        return [self.money(outcome.cost), f"{outcome.reviews:,.0f}", f"{outcome.mistakes:,.1f}"]

    def _outcome(self, outputs: Outputs) -> Outcome:
        errors, refused, samples = map(float, outputs.counts())
        cost = rule_metrics(outputs, self.review.prices)["abstention_loss"]
        return Outcome(CASES * cost, CASES * refused / samples, CASES * errors / samples)


def _spelt(cost: Mapping[str, Any]) -> str:
    return f"{cost['times']:g} times {cost['column']!r}" + f", plus {cost['plus']:g}" * bool(
        cost["plus"]
    )
