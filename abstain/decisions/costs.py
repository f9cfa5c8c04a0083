"""What each action costs, and which answer has the least expected cost."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from abstain.config.costs import checked_costs, read_costs
from abstain.decisions.predictions import softmax
from abstain.runtime.errors import InputError

LOSS = "L0-1-c"
# The classes of a run from answers. It always claims the first, or else asks for a review.
GRADES = ("right answer", "wrong answer")
TIE_BREAK = 1e-12  # of two answers that cost the same, the likelier one is given


@dataclass(frozen=True)
class Costs:
    """The price of a review and of each mistake, in any unit. A right answer costs nothing.

    Args:
        review: the price of sending a case to a person.
        mistake: the price of each mistake that `mistakes` does not list. It is needed unless all
            possible mistakes are listed. If none is listed, the default is 1.
        mistakes: dicts of `truth`, `answer` and `cost`. Classes are spelt as in the data. A cost is
            a number, or depends on a column of amounts, as in
            `{"column": "amount", "times": 0.1, "plus": 5}`. That is `times` (by default 1) times
            the row's amount, plus `plus` (by default 0). The column must hold a number of 0 or more
            in every row, also in new data. It is a feature too, unless you drop it.
        unit: what to print beside a cost, such as "EUR".
        reviewer_error: the probability that a reviewer names a wrong class, each of which is taken
            to be equally likely. That mistake is then paid for too.
        file: where these prices came from, for messages. `Costs.read(path)` sets it.

    Example:
        >>> Costs(review=3, mistake=10, unit="EUR").price(errors=2, abstentions=5)
        35.0
    """

    review: float
    mistake: float | None = None
    mistakes: Sequence[Mapping[str, Any]] = ()
    unit: str | None = None
    reviewer_error: float = 0.0
    file: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.is_plain:
            vars(self).update({"mistakes": (), "unit": None} | checked_costs(vars(self)))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Costs":
        """Read `Costs` from a costs file."""
        return cls(**checked_costs(read_costs(Path(path))))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Costs":
        """Return the costs of a config, or of a run's result."""
        return cls(**stored["costs"]) if stored.get("costs") else cls(stored["cost"])

    def to_dict(self) -> dict[str, Any]:
        return checked_costs(vars(self))

    @property
    def is_plain(self) -> bool:
        """Whether this is the 0-1-c loss itself, which is shown in %."""
        if self.mistake not in (None, 1) or self.mistakes or self.unit or self.reviewer_error:
            return False
        return isinstance(self.review, int | float) and 0 <= self.review <= 1

    @property
    def ratio(self) -> float | None:
        """The price of a review over that of a mistake, if all mistakes have one higher price.

        Such costs are a multiple of the 0-1-c loss, and this is its c.
        """
        if self.mistakes or self.mistake == 0:
            return None
        ratio = float(self.review) / (self.mistake or 1) + self.reviewer_error
        return ratio if 0 < ratio < 1 else None

    @property
    def needs_probabilities(self) -> bool:
        """Whether decisions must follow the expected cost, as no 0-1-c rule suits the prices."""
        return self.ratio is None and not (self.is_plain and self.review == 0)

    @property
    def columns(self) -> list[str]:
        """The names of the columns of amounts on which prices depend."""
        prices = (mistake["cost"] for mistake in self.mistakes)
        return list(dict.fromkeys(x["column"] for x in prices if isinstance(x, Mapping)))

    @property
    def per_mistake(self) -> float:
        """The price of a mistake that is not listed."""
        return 1 if self.mistake is None else self.mistake

    @property
    def per_review(self) -> float:
        """The price of a review with the reviewer's mistakes, if no mistake is listed."""
        return self.review + self.reviewer_error * self.per_mistake

    def price(self, errors: Any, abstentions: Any) -> Any:
        """Return the cost of these counts, shares or masks, if no mistake is listed."""
        return self.per_mistake * errors + self.per_review * abstentions

    @property
    def heading(self) -> str:
        """What a table calls the mean cost."""
        if self.is_plain:
            return LOSS
        return f"cost, {self.unit}" if self.unit else "cost"

    @property
    def unit_suffix(self) -> str:
        """The unit with a space before it, or nothing."""
        return f" {self.unit}" if self.unit else ""

    def number(self, cost: float) -> str:
        """Format a mean cost for a table's cell. The 0-1-c loss is given in %."""
        if self.is_plain:
            return f"{100 * cost:.2f}"
        if 0 < abs(cost) < 0.1:
            return f"{cost:.3g}"
        return f"{cost:,.3f}" if abs(cost) < 10 else f"{cost:,.2f}"

    def with_unit(self, cost: float) -> str:
        return self.number(cost) + ("%" if self.is_plain else self.unit_suffix)

    def __str__(self) -> str:
        if self.is_plain:
            return f"c = {self.review}"
        name = f"{Path(self.file).name}, " if self.file else ""
        return f"{name}a review at {self.review:g}{self.unit_suffix}"


def costs_from(cost: float | None, costs: Any) -> Costs | None:
    """Return the costs that a caller has given as a number, or as `Costs`, a dict or a path."""
    if cost is not None and costs is not None:
        raise InputError("--costs takes the place of --cost. Give only one of them.")
    if cost is not None:
        if not 0 <= cost < 1:
            raise InputError(f"cost must be at least 0 and below 1, got {cost}. Or use --costs.")
        return Costs(cost)
    if isinstance(costs, Costs | None):
        return costs
    if isinstance(costs, Mapping):
        return Costs(**checked_costs(costs))
    if isinstance(costs, str | os.PathLike):
        return Costs.read(costs)
    raise InputError(f"costs must be a Costs, a dict or a path, got {costs!r}.")


@dataclass(frozen=True)
class Prices:
    """`Costs` laid out as a table for certain classes.

    The methods take `amounts` of shape [..., A], in the order of `costs.columns`.

    Args:
        classes: the true classes, spelt as in `costs`.
        answers: the model knows only this many of the classes, which come first.
    """

    costs: Costs
    classes: Sequence[str]
    answers: int

    @property
    def are_grades(self) -> bool:
        """Whether the classes only say if another model's answer is right."""
        return tuple(self.classes) == GRADES

    @cached_property
    def table(self) -> np.ndarray:
        """The prices, [1 + A, true class, action]. The last action is a review.

        The first layer holds the fixed prices. Each further layer is multiplied by one amount.
        """
        mistakes = self._mistake_prices()
        wrong_answers = self.answers - (np.arange(len(self.classes)) < self.answers)
        review = self.costs.reviewer_error * mistakes.sum(2) / wrong_answers
        review[0] += self.costs.review
        return np.concatenate([mistakes, review[..., None]], 2)

    def expected(self, probabilities: np.ndarray, amounts: np.ndarray | None) -> np.ndarray:
        """Return [..., K + 1]: the expected cost of each answer, and then that of a review."""
        layers = [probabilities @ layer[: self.answers] for layer in self.table]
        return _total(layers, None if amounts is None else amounts[..., None, :])

    def choose(
        self, log_probabilities: np.ndarray, amounts: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cheapest answer, and how much more than that answer a review would cost."""
        probabilities = softmax(log_probabilities)
        expected = self.expected(probabilities, amounts)
        answer_costs = expected[..., :-1]
        answer = (answer_costs - TIE_BREAK * probabilities).argmin(-1)
        return answer, expected[..., -1] - answer_costs.min(-1)

    def paid(
        self,
        target: np.ndarray,
        prediction: np.ndarray,
        amounts: np.ndarray | None,
        expert: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return what each row costs. A `prediction` of −1 is a review, by any `expert`."""
        paid = _total(list(self.table[:, target, prediction]), amounts)
        if expert is not None:
            paid = paid + self.costs.per_mistake * ((prediction < 0) & (expert != target))
        return paid

    def _mistake_prices(self) -> np.ndarray:
        costs = self.costs
        table = np.zeros((1 + len(costs.columns), len(self.classes), self.answers))
        table[0] = np.nan if costs.mistake is None and costs.mistakes else costs.per_mistake
        np.fill_diagonal(table[0], 0)
        numbers = {name: number for number, name in enumerate(self.classes)}
        for mistake in costs.mistakes:
            truth = numbers.get(mistake["truth"])
            answer = numbers.get(mistake["answer"])
            if truth is None or answer is None or answer >= self.answers:
                continue
            price = mistake["cost"]
            if isinstance(price, Mapping):
                table[0, truth, answer] = price["plus"]
                table[1 + costs.columns.index(price["column"]), truth, answer] = price["times"]
            else:
                table[0, truth, answer] = price

        unpriced = np.argwhere(np.isnan(table[0]))
        if len(unpriced):
            truth_name, answer_name = (self.classes[number] for number in unpriced[0])
            raise InputError(
                f"in {costs.file or 'the costs'}, answering {answer_name!r} where the truth is "
                f"{truth_name!r} has no price. List it, or add `mistake` for all others."
            )
        return table


def _total(layers: list[np.ndarray], amounts: np.ndarray | None) -> np.ndarray:
    """Add to the fixed prices in the first layer each further layer times its amount."""
    total, *per_amount = layers
    for number, layer in enumerate(per_amount):
        assert amounts is not None
        total = total + amounts[..., number] * layer
    return total
