"""What a model means for those who review its doubtful cases, and for each class."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import partial

import torch
from scipy.special import betaincinv

from abstain.messages import printable
from abstain.metrics.summary import Outputs, best_threshold

ESTIMATES = "as estimated from the positives and the prior"
_COSTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        lines = [[printable(cell)[:60] for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in lines)
        return "\n".join([*textwrap.wrap(self.title, 100), *("   ".join(row) for row in aligned)])


@dataclass(frozen=True)
class Review:
    """`kind` names the rows of `shown`. Whatever is chosen is chosen on `val`."""

    shown: Outputs
    val: Outputs
    classes: list[str]
    cost: float
    kind: str

    def grids(self) -> list[Grid]:
        return [self.summary(), class_grid(self.shown, self.classes), self.other_costs()]

    def summary(self) -> Grid:
        shown, sizes = self.shown, _by_class(self.val, len(self.classes))[0]
        commonest, exact = sizes.index(max(sizes)), shown.weights is None
        same = torch.zeros_like(shown.scores[:1]).scatter(1, torch.tensor([[commonest]]), 1.0)
        naive = replace(shown, scores=same.expand_as(shown.scores))
        rules = {
            "this model": shown.counts(shown.acceptance),
            f"always name {self.classes[commonest]!r}": naive.counts(torch.ones(len(shown.target))),
        }
        rows = []
        for name, counts in rules.items():
            errors, refused, samples = map(float, counts)
            cost = share(errors + self.cost * refused, samples, exact and not refused)
            cost = self._cost(errors, refused, samples) if exact and refused else cost
            rows.append([name, share(refused, samples, exact), share(errors, samples, exact), cost])
        rows[-1][1] = "0%"
        title = (
            f"Of the {samples:,.0f} {self.kind}, {'with 95% intervals' if exact else ESTIMATES}:"
        )
        return Grid(title, ["", "sent to review", "wrong, not reviewed", "cost, L0-1-c"], rows)

    def other_costs(self) -> Grid:
        rows, ranking = [], self.val.curve(self.val.acceptance)
        for cost in sorted({*_COSTS, self.cost}):
            threshold = best_threshold(ranking, cost)
            threshold = 0.0 if cost == self.cost else threshold
            counts = self.shown.counts(self.shown.acceptance > threshold)
            shares = counts.rejection_ratio(), counts.abstention_loss(0)
            label = f"{cost:g}{' (as trained)' * (cost == self.cost)}"
            cells = (f"{float(each):.2%}" for each in (*shares, counts.abstention_loss(cost)))
            rows.append([label, f"{threshold:.3g}".replace("inf", "∞"), *cells])
        title = "If a review had another cost, with the threshold chosen on validation data:"
        header = ["cost", "answer above", "sent to review", "wrong, not reviewed", "L0-1-c"]
        return Grid(title, header, rows)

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
            "costs more than other mistakes, lower --cost, or bring more examples of them."
        ]

    def _cost(self, errors: float, refused: float, samples: float) -> str:
        """With a normal interval, kept wide enough where few errors were seen."""
        mean = (errors + self.cost * refused) / samples
        half = 1.96 * math.sqrt(
            ((errors + 2 + self.cost**2 * refused) / samples - mean**2) / samples
        )
        return _with_interval(mean, max(0, mean - half), min(1, mean + half))


def class_grid(outputs: Outputs, classes: list[str]) -> Grid:
    cell = partial(share, exact=outputs.weights is None)
    rows = [
        [name, f"{n:,.0f}", cell(refused, n), cell(missed, n), cell(missed, n - refused)]
        for name, n, refused, missed in zip(classes, *_by_class(outputs, len(classes)), strict=True)
    ]
    header = ["class", "samples", "sent to review", "missed", "error among answers"]
    how = "" if outputs.weights is None else f", {ESTIMATES}"
    return Grid(f"By true class{how}. A sample is missed if it gets a wrong answer.", header, rows)


def share(events: float, trials: float, exact: bool = True) -> str:
    """Of `exact` counts, with Clopper and Pearson's 95% interval."""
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
    """The numbers of samples, of those refused, and of those missed."""
    answered = outputs.acceptance > 0
    if outputs.weights is None:
        chosen = torch.ones_like(answered), ~answered, answered & outputs.wrong
        return [outputs.target[each].bincount(minlength=classes).tolist() for each in chosen]
    stands_for = outputs.weights * (outputs.target == 0).sum()
    missed = answered[:, None] & (outputs.scores.argmax(1, keepdim=True) != torch.arange(2))
    return [(stands_for * each).sum(0).relu().tolist() for each in (1, ~answered[:, None], missed)]
