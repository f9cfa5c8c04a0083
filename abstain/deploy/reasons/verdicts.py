"""The first sentence of a reason: what was decided, and why."""

from collections.abc import Sequence

import numpy as np

from abstain.decisions.policy import Policy
from abstain.decisions.predictions import Decisions
from abstain.runtime.messages import printable

_CLOSE_ODDS = 2  # between two classes, up to which the choice is a close call
_OPEN_CHANCE = 0.5  # if two classes together have less, no class stands out
BUDGET_SPENT = "It would have gone to review, but the budget is spent."


class Verdicts:
    """Words the decisions on one batch, which must have their `details`.

    Args:
        over_budget: the rows that are answered only because the budget of reviews is spent.
        unfamiliarity: for each row, why it is unfamiliar, or None.
        is_certified: whether the thresholds are a certificate's.
    """

    def __init__(
        self,
        decisions: Decisions,
        amounts: np.ndarray | None,
        over_budget: np.ndarray,
        unfamiliarity: np.ndarray,
        policy: Policy,
        classes: Sequence[str],
        is_certified: bool,
    ) -> None:
        self._decisions = decisions
        self._amounts = amounts
        self._over_budget = over_budget
        self._unfamiliarity = unfamiliarity
        self._policy = policy
        self._is_certified = is_certified
        self._probabilities = decisions.details.get("probabilities")
        self._review_gain = decisions.details.get("review_gain")
        self.names = [printable(name) for name in classes]
        self._rivals = [self._rival(row) for row in range(len(decisions.answer))]

    def classes_at_issue(self, row: int) -> tuple[int, int]:
        """Return a row's answer and its rival. For a row in review, the likelier comes first."""
        answer, rival = self._answer_and_rival(row)
        if self._probabilities is None or not self._decisions.abstain[row]:
            return answer, rival
        chances = self._probabilities[row]
        return (rival, answer) if chances[rival] > chances[answer] else (answer, rival)

    def sentence(self, row: int) -> str:
        unfamiliarity = self._unfamiliarity[row]
        answer = self.names[self._decisions.answer[row]]
        if self._decisions.abstain[row]:
            return f"Sent to review: {unfamiliarity or self._doubt(row)}."
        if unfamiliarity:
            return f"Answered {answer}, though {unfamiliarity}. {BUDGET_SPENT}"
        return f"Answered {answer}: {self._grounds(row)}. {self._why_no_review(row)}".rstrip()

    def _answer_and_rival(self, row: int) -> tuple[int, int]:
        return int(self._decisions.answer[row]), self._rivals[row]

    def _rival(self, row: int) -> int:
        """Return the best guess if that is not the answer, or else the greatest risk to it."""
        decisions = self._decisions
        answer = decisions.answer[row]
        if decisions.best_guess[row] != answer:
            return int(decisions.best_guess[row])
        if self._probabilities is not None and self._policy.costs.mistakes:
            risks = self._probabilities[row] * self._prices_of(row, answer)
            if risks.max() > 0:
                return int(risks.argmax())
        return int(decisions.details["runner_up"][row])

    def _doubt(self, row: int) -> str:
        """Say why the rule sends a familiar row to review."""
        doubt = self._uncertainty(row) + self._stake(row)
        if self._policy.has_expert:
            return f"{doubt}. The expert is expected to do better"
        if self._review_gain is None or self._review_gain[row] >= 0:
            return doubt
        # The probabilities alone would not send it to review.
        if self._is_certified:
            return f"{doubt}. The certificate asks for more certainty"
        return f"{doubt}. The model's confidence score is too low"

    def _uncertainty(self, row: int) -> str:
        pair = list(self.classes_at_issue(row))
        if self._probabilities is None:
            answer, rival = (self.names[label] for label in pair)
            return f"the model leans to {answer} rather than {rival}, but is not sure enough"
        chances = self._probabilities[row]
        likelier, other = (f"{self.names[label]} ({percent(chances[label])})" for label in pair)
        if chances[pair].sum() < _OPEN_CHANCE:
            return f"it may be {likelier} or {other}, but no class stands out"
        if chances[pair[0]] <= _CLOSE_ODDS * chances[pair[1]]:
            return f"{likelier} or {other} is a close call"
        return f"{likelier} is likelier, but {other} cannot be ruled out"

    def _stake(self, row: int) -> str:
        costs = self._policy.costs
        if costs.is_plain:
            return ""
        cheaper, dearer = sorted(self._mistake_prices(row))
        limit = "up to " if cheaper < dearer else ""
        if costs.unit:
            return f", and {limit}{self._money(dearer)} is at stake"
        return f", and a mistake costs {limit}{self._money(dearer)}"

    def _grounds(self, row: int) -> str:
        """Say why a row has got this answer, and not its rival."""
        answer, rival = self._answer_and_rival(row)
        if self._probabilities is None:
            return f"the model is sure enough of it, and its second choice is {self.names[rival]}"
        chance, rival_chance = self._probabilities[row, [answer, rival]]
        grounds = (
            f"its chance is {percent(chance)}, against {percent(rival_chance)} for "
            f"{self.names[rival]}"
        )
        if_wrong, if_rival_wrong = self._mistake_prices(row)
        if rival_chance > chance and if_rival_wrong > if_wrong:
            grounds += (
                f", but wrongly answering {self.names[rival]} would cost "
                f"{self._money(if_rival_wrong)}, and wrongly answering {self.names[answer]} "
                f"{self._money(if_wrong)}"
            )
        return grounds

    def _why_no_review(self, row: int) -> str:
        """Return a sentence on why a doubtful row is answered, or nothing for any other row."""
        if self._over_budget[row]:
            return BUDGET_SPENT
        if self._probabilities is None or self._review_gain is None:
            return ""
        if self._review_gain[row] > 0:
            return "The certificate lets it pass without a review." if self._is_certified else ""
        chance, rival_chance = self._probabilities[row, list(self._answer_and_rival(row))]
        is_close = chance <= _CLOSE_ODDS * rival_chance
        return "A review would cost more than it is expected to save." if is_close else ""

    def _mistake_prices(self, row: int) -> tuple[float, float]:
        """Return the price of the answer if its rival is true, and that of the reverse mistake."""
        costs = self._policy.costs
        if not costs.mistakes:
            return costs.per_mistake, costs.per_mistake
        answer, rival = self._answer_and_rival(row)
        return self._prices_of(row, answer)[rival], self._prices_of(row, rival)[answer]

    def _prices_of(self, row: int, answer: int) -> np.ndarray:
        """Return what this answer costs for each true class."""
        prices = self._policy.prices
        truths = np.arange(prices.answers)
        amounts = None if self._amounts is None else self._amounts[row]
        return prices.paid(truths, np.full(len(truths), answer), amounts)

    def _money(self, price: float) -> str:
        number = f"{price:,.0f}" if price >= 100 else f"{price:.3g}"
        return number + printable(self._policy.costs.unit_suffix)


def percent(chance: float) -> str:
    """Format a probability, so that it is never rounded to 0% or 100%.

    >>> [percent(chance) for chance in (0.0001, 0.004, 0.55, 0.996, 1.0)]
    ['under 0.1%', '0.4%', '55%', '99.6%', 'over 99.9%']
    """
    if chance < 0.001:
        return "under 0.1%"
    if chance > 0.999:
        return "over 99.9%"
    return f"{chance:.0%}" if 0.01 <= chance <= 0.99 else f"{chance:.1%}"
