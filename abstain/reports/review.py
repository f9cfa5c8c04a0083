"""What a model means for those who review its doubtful cases, and for each class."""

import math
import textwrap
from dataclasses import dataclass
from functools import partial

import torch
from scipy.special import betaincinv

from abstain.decisions.rule import Costs, Decision
from abstain.decisions.thresholds import best_threshold
from abstain.metrics.summary import Outputs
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


@dataclass(frozen=True)
class Review:
    """A model's workload and mistakes on `shown`, whose rows `kind` names. It chooses on `val`."""

    shown: Outputs
    val: Outputs
    classes: list[str]
    cost: float
    kind: str

    def tables(self) -> list[TextTable]:
        return [self.summary(), class_table(self.shown, self.classes), self.other_costs()]

    def summary(self) -> TextTable:
        labels, sizes = self.shown.labels, _by_class(self.val, len(self.classes))[0]
        commonest, exact = sizes.index(max(sizes)), labels.exact
        always = torch.full_like(labels.target, commonest)
        rules = {
            "this model": self.shown.counts(),
            f"always name {self.classes[commonest]!r}": labels.count(Decision(always, always < 0)),
        }
        rows = []
        for name, counts in rules.items():
            errors, refused, samples = map(float, counts)
            cost = share(Costs(self.cost).price(errors, refused), samples, exact and not refused)
            cost = self._cost(errors, refused, samples) if exact and refused else cost
            rows.append([name, share(refused, samples, exact), share(errors, samples, exact), cost])
        rows[-1][1] = "0%"
        title = (
            f"Of the {samples:,.0f} {self.kind}, {'with 95% intervals' if exact else ESTIMATES}:"
        )
        return TextTable(title, ["", "sent to review", "wrong, not reviewed", "cost, L0-1-c"], rows)

    def other_costs(self) -> TextTable:
        rows, ranking = [], self.val.curve()
        for cost in sorted({*_COSTS, self.cost}):
            threshold = best_threshold(ranking, Costs(cost))
            threshold = 0.0 if cost == self.cost else threshold
            counts = self.shown.counts(threshold)
            shares = counts.rejection_ratio(), counts.errors / counts.samples.double()
            label = f"{cost:g}{' (as trained)' * (cost == self.cost)}"
            cells = (
                f"{float(each):.2%}" for each in (*shares, counts.abstention_loss(Costs(cost)))
            )
            rows.append([label, f"{threshold:.3g}".replace("inf", "∞"), *cells])
        title = "If a review had another cost, with the threshold chosen on validation data:"
        header = ["cost", "answer above", "sent to review", "wrong, not reviewed", "L0-1-c"]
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
            "costs more than other mistakes, lower --cost, or bring more examples of them."
        ]

    def _cost(self, errors: float, refused: float, samples: float) -> str:
        """Format the mean cost with a normal interval, kept wide where few errors were seen."""
        mean = Costs(self.cost).price(errors, refused) / samples
        half = 1.96 * math.sqrt(
            ((errors + 2 + self.cost**2 * refused) / samples - mean**2) / samples
        )
        return _with_interval(mean, max(0, mean - half), min(1, mean + half))


def class_table(outputs: Outputs, classes: list[str]) -> TextTable:
    cell = partial(share, exact=outputs.labels.exact)
    rows = [
        [name, f"{n:,.0f}", cell(refused, n), cell(missed, n), cell(missed, n - refused)]
        for name, n, refused, missed in zip(classes, *_by_class(outputs, len(classes)), strict=True)
    ]
    header = ["class", "samples", "sent to review", "missed", "error among answers"]
    how = "" if outputs.labels.exact else f", {ESTIMATES}"
    return TextTable(
        f"By true class{how}. A sample is missed if it gets a wrong answer.", header, rows
    )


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
