"""What each outcome costs, and the answer of least expected cost. All that prices calls these."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from abstain.config.costs import checked_costs, read_costs
from abstain.losses.rule import Decision
from abstain.runtime.errors import InputError

LOSS = "L0-1-c"


@dataclass(frozen=True)
class Costs:
    """The price of a review and of each mistake, in any unit. A right answer costs nothing.

    Args:
        review: the price of sending a case to a person.
        mistake: that of any mistake that is not listed. Where none is, it is 1 by default.
        mistakes: dicts of `truth`, `answer` and `cost`. A cost is a number, or goes by a column
            of amounts: `{"column": "amount", "times": 0.1, "plus": 5}`.
        unit: what to print beside a cost, such as "EUR".
        reviewer_error: the chance that a reviewer names a wrong class, which is then paid for too.
        file: where these prices came from, for messages. `Costs.read(path)` sets it.

    Example:
        >>> Costs(review=3, mistake=10, unit="EUR").price(errors=2, abstentions=5)
        35.0
    """

    review: float | Tensor
    mistake: float | None = None
    mistakes: Sequence[Mapping[str, Any]] = ()
    unit: str | None = None
    reviewer_error: float = 0.0
    file: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.is_plain:  # as are those of a stack, whose `review` has a number a member
            vars(self).update({"mistakes": (), "unit": None} | checked_costs(vars(self)))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Costs":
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
        review = self.review
        return isinstance(review, Tensor) or (isinstance(review, int | float) and 0 <= review <= 1)

    @property
    def ratio(self) -> float | None:
        """The c of the 0-1-c loss that this is a multiple of, if there is one."""
        if self.mistakes or self.mistake == 0:
            return None
        ratio = float(self.review) / (self.mistake or 1) + self.reviewer_error
        return ratio if 0 < ratio < 1 else None

    @property
    def decides(self) -> bool:
        """Whether decisions go by expected cost, as no method's own rule suits these prices."""
        return self.ratio is None and not (self.is_plain and self.review == 0)

    @property
    def columns(self) -> list[str]:
        """The columns of amounts."""
        by_row = (each["cost"] for each in self.mistakes if isinstance(each["cost"], Mapping))
        return list(dict.fromkeys(cost["column"] for cost in by_row))

    def price(self, errors: Any, abstentions: Any) -> Any:
        """Return the cost of counts, shares or flags of each, where no mistake is listed."""
        mistake = 1 if self.mistake is None else self.mistake
        return mistake * errors + (self.review + self.reviewer_error * mistake) * abstentions

    @property
    def heading(self) -> str:
        """What a table calls the mean cost."""
        return LOSS if self.is_plain else ", ".join(filter(None, ["cost", self.unit]))

    def number(self, cost: float) -> str:
        """Format a mean cost for a table's cell; that of the 0-1-c loss is in %."""
        if self.is_plain:
            return f"{100 * cost:.2f}"
        return f"{cost:.3g}" if 0 < abs(cost) < 0.1 else f"{cost:,.{3 if abs(cost) < 10 else 2}f}"

    def with_unit(self, cost: float) -> str:
        return self.number(cost) + ("%" if self.is_plain else f" {self.unit}" * bool(self.unit))

    def __str__(self) -> str:
        if self.is_plain:
            return f"c = {self.review}"
        name = f"{Path(self.file).name}, " if self.file else ""
        return f"{name}a review at {self.review:g}" + f" {self.unit}" * bool(self.unit)


def costs_from(cost: float | None, costs: Any) -> Costs | None:
    """Return the costs that a caller has given as a number, or as `Costs`, a dict or a path."""
    if cost is not None and costs is not None:
        raise InputError("--costs takes the place of --cost. Give only one of them.")
    if cost is not None:
        if not 0 <= cost < 1:
            raise InputError(f"cost must be at least 0 and below 1, got {cost}. Or use --costs.")
        return Costs(cost)
    if isinstance(costs, Mapping):
        return Costs(**checked_costs(costs))
    if not isinstance(costs, Costs | str | os.PathLike | None):
        raise InputError(f"costs must be a Costs, a dict or a path, got {costs!r}.")
    return costs if isinstance(costs, Costs | None) else Costs.read(costs)


@dataclass(frozen=True)
class Prices:
    """Costs for certain classes, spelt as there. A model can name the first `answers` of them.

    `amounts` below are [..., A], in the order of `costs.columns`. All is in float64 on the CPU.
    """

    costs: Costs
    classes: Sequence[str]
    answers: int

    @cached_property
    def table(self) -> Tensor:
        """[1 + A, truth, answer]: the fixed price, and that of each amount. Last comes a review."""
        costs, columns = self.costs, self.costs.columns
        usual = torch.nan if costs.mistake is None and costs.mistakes else costs.price(1, 0)
        table = torch.zeros(1 + len(columns), len(self.classes), self.answers, dtype=torch.float64)
        table[0].fill_(usual).diagonal().zero_()
        places = {name: number for number, name in enumerate(self.classes)}
        for each in costs.mistakes:
            truth, answer, cost = (
                places.get(each["truth"]),
                places.get(each["answer"]),
                each["cost"],
            )
            if truth is None or answer is None or answer >= self.answers:
                continue
            table[0, truth, answer] = cost["plus"] if isinstance(cost, Mapping) else cost
            if isinstance(cost, Mapping):
                table[1 + columns.index(cost["column"]), truth, answer] = cost["times"]
        for truth, answer in table[0].isnan().nonzero()[:1].tolist():
            raise InputError(
                f"in {costs.file or 'the costs'}, answering {self.classes[answer]!r} where the "
                f"truth is {self.classes[truth]!r} has no price. List it, or add `mistake` for all "
                "others."
            )
        others = self.answers - (torch.arange(len(self.classes)) < self.answers).double()
        review = costs.reviewer_error * table.sum(2) / others
        review[0] += costs.review
        return torch.cat([table, review[..., None]], 2)

    def expected(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        """Return [..., K + 1]: the expected cost of each answer, and then of a review."""
        fixed, *by_amount = (probabilities @ each[: self.answers] for each in self.table)
        return _with_amounts(fixed, by_amount, None if amounts is None else amounts.unsqueeze(-2))

    def choose(self, log_probabilities: Tensor, amounts: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the cheapest answer, and as its acceptance, how much more a review would cost."""
        probabilities = log_probabilities.double().softmax(-1)
        expected = self.expected(probabilities, amounts)
        answering = expected[..., :-1]
        answer = (answering - 1e-12 * probabilities).argmin(-1)  # in a tie, the likelier
        return answer, expected[..., -1] - answering.amin(-1)

    def paid(
        self,
        target: Tensor,
        decision: Decision,
        amounts: Tensor | None,
        expert: Tensor | None = None,
    ) -> Tensor:
        """Return what each decision costs, given the true class and any `expert`'s answer."""
        action = torch.where(decision.abstain, self.answers, decision.guess)
        fixed, *by_amount = self.table[:, target, action]
        if expert is not None:
            fixed = fixed + self.costs.price((decision.abstain & (expert != target)).double(), 0)
        return _with_amounts(fixed, by_amount, amounts)


@dataclass(frozen=True)
class RowPrices:
    """Prices with a whole data set's amounts and expert, for samples by row, on any device."""

    prices: Prices
    amounts: Tensor | None
    expert: Tensor | None = None

    def choose(self, log_probabilities: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        answer, acceptance = self.prices.choose(log_probabilities.cpu(), self._amounts(rows))
        return answer.to(rows.device), acceptance.float().to(rows.device)

    def paid(self, target: Tensor, decision: Decision, rows: Tensor) -> Tensor:
        on_cpu = Decision(*(each.cpu() for each in decision))
        return self.prices.paid(target.cpu(), on_cpu, self._amounts(rows), self.answers(rows.cpu()))

    def answers(self, rows: Tensor) -> Tensor | None:
        """Return the expert's answers to these rows, if there is an expert."""
        return None if self.expert is None else self.expert[rows.cpu()].to(rows.device)

    def _amounts(self, rows: Tensor) -> Tensor | None:
        return None if self.amounts is None else self.amounts[rows.cpu()]


def _with_amounts(fixed: Tensor, by_amount: list[Tensor], amounts: Tensor | None) -> Tensor:
    for number, each in enumerate(by_amount):
        assert amounts is not None
        fixed = fixed + amounts[..., number] * each
    return fixed
