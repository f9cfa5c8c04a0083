"""What a model means for those who review its doubtful cases, and for each class."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import partial

import torch
from scipy.special import betaincinv

from abstain.decisions import GUARDED
from abstain.decisions.costs import LOSS, Costs, Prices
from abstain.decisions.thresholds import best_threshold
from abstain.metrics.summary import Outputs, rule_metrics
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

ESTIMATES = "as estimated from the positives and the prior"
_COSTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        header, *rows = ([printable(c)[:60] for c in row] for row in (self.header, *self.rows))
        return "\n".join([*textwrap.wrap(self.title, 100), text_table(header, rows)])

    def as_records(self) -> list[dict[str, str]]:
        return [dict(zip(self.header, row, strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Review:
    """A model's workload and mistakes on `shown`, whose rows `kind` names. It chooses on `val`."""

    shown: Outputs
    val: Outputs
    prices: Prices
    kind: str

    @property
    def classes(self) -> list[str]:
        return list(self.prices.classes)

    def summary(self) -> TextTable:
        exact, costs, constant = self.shown.labels.exact, self.prices.costs, self._best_constant()
        always = f"always name {self.classes[constant]!r}"
        rows = []
        for name, outputs in (("this model", self.shown), (always, _naming(self.shown, constant))):
            errors, refused, samples = map(float, outputs.counts())
            shares = share(refused, samples, exact), share(errors, samples, exact)
            rows.append([name, *shares, self._cost(outputs)])
        rows[-1][1] = "0%"
        title = (
            f"Of the {samples:,.0f} {self.kind}, {'with 95% intervals' if exact else ESTIMATES}:"
        )
        heading = f"cost, {LOSS}" if costs.is_plain else f"{costs.heading} a case"
        return TextTable(title, ["", "sent to review", "wrong, not reviewed", heading], rows)

    def other_costs(self) -> TextTable | None:
        """Return what other values of c would give, if the costs are plain and reviews flawless."""
        if not self.prices.costs.is_plain or self.shown.expert is not None:
            return None
        rows, ranking, own = [], self.val.curve(), float(self.prices.costs.review)
        for cost in sorted({*_COSTS, own}):
            threshold = 0.0 if cost == own else best_threshold(ranking, Costs(cost))
            counts = self.shown.counts(threshold)
            shares = counts.rejection_ratio(), counts.errors / counts.samples.double()
            label = f"{cost:g}{' (as trained)' * (cost == own)}"
            cells = (
                f"{float(each):.2%}" for each in (*shares, counts.abstention_loss(Costs(cost)))
            )
            rows.append(
                [
                    label,
                    f"{threshold if threshold > GUARDED / 4 else -math.inf:.3g}".replace(
                        "inf", "∞"
                    ),
                    *cells,
                ]
            )
        title = "If a review had another cost, with the threshold chosen on validation data:"
        header = ["cost", "answer above", "sent to review", "wrong, not reviewed", LOSS]
        return TextTable(title, header, rows)

    def warnings(self) -> list[str]:
        samples, _, missed = _by_class(self.shown, len(self.classes))
        worst = sorted(range(len(samples)), key=lambda k: -missed[k])
        failing = [k for k in worst if 2 * missed[k] > samples[k] and samples[k] < max(samples)]
        if not failing:
            return []
        named = ", ".join(
            f"{self.classes[k]!r} ({missed[k]:.0f} of {samples[k]:.0f})" for k in failing[:5]
        )
        more = f" and {len(failing) - 5} more" * (len(failing) > 5)
        return [
            f"rarer classes are mostly missed without review: {named}{more}. If missing them "
            "costs more than other mistakes, say so with --costs, or bring more examples of them."
        ]

    def _best_constant(self) -> int:
        """Return the class that it is cheapest to name every time, on validation data."""
        if self.prices.costs.mistakes:
            named = (_naming(self.val, label) for label in range(self.prices.answers))
            return int(torch.stack([each.paid(self.prices).sum() for each in named]).argmin())
        sizes = _by_class(self.val, len(self.classes))[0]
        return sizes.index(max(sizes))

    def margin_of(self, outputs: Outputs) -> float:
        """Return half a normal 95% interval of the mean cost, kept wide if few errors were seen."""
        costs, (errors, refused, samples) = self.prices.costs, map(float, outputs.counts())
        worst = costs.price(1, 0)
        squares = errors * worst**2 + refused * costs.price(0, 1) ** 2
        if outputs.priced_by_row(self.prices):
            paid = outputs.paid(self.prices)
            worst, squares = float(paid.max()), float(paid.square().sum())
        mean = rule_metrics(outputs, self.prices)["abstention_loss"]
        return 1.96 * math.sqrt(max(0, (squares + 2 * worst**2) / samples - mean**2) / samples)

    def _cost(self, outputs: Outputs) -> str:
        costs, exact = self.prices.costs, outputs.labels.exact
        errors, refused, samples = map(float, outputs.counts())
        mean = rule_metrics(outputs, self.prices)["abstention_loss"]
        if costs.is_plain and not (exact and refused):
            return share(costs.price(errors, refused), samples, exact)
        if not exact:
            return costs.number(mean)
        low, high = max(0, mean - (half := self.margin_of(outputs))), mean + half
        if costs.is_plain:
            return _with_interval(mean, low, min(1, high))
        return "{} ({}-{})".format(*map(costs.number, (mean, low, high)))


def class_table(outputs: Outputs, classes: list[str]) -> TextTable:
    cell = partial(share, exact=(exact := outputs.labels.exact))
    rows = [
        [name, f"{n:,.0f}", cell(refused, n), cell(missed, n), cell(missed, n - refused)]
        for name, n, refused, missed in zip(classes, *_by_class(outputs, len(classes)), strict=True)
    ]
    header = ["class", "samples", "sent to review", "missed", "error among answers"]
    title = "By true class{}. A sample is missed if it gets a wrong answer."
    if not exact:
        return TextTable(title.format(f", {ESTIMATES}"), header, rows)
    guess, abstain = outputs.decision()
    named, wrong = (
        guess[mask].bincount(minlength=len(classes)).tolist()
        for mask in (~abstain, ~abstain & outputs.wrong)
    )
    rows = [[*row, share(*counts)] for row, *counts in zip(rows, wrong, named, strict=True)]
    last = " The last column is of the answers that name the class."
    return TextTable(title.format("") + last, [*header, "wrong when named"], rows)


def _naming(outputs: Outputs, label: int) -> Outputs:
    return replace(outputs.refusing(False), answer=torch.full_like(outputs.target, label))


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


def _by_class(outputs: Outputs, classes: int) -> list[list[float]]:
    """Return, for each class, the numbers of samples, of those refused, and of those missed."""
    return [
        each.tolist() for each in reversed(outputs.labels.by_class(outputs.decision(), classes))
    ]
