"""The result of a calibration check, and its text report."""

import textwrap
from dataclasses import dataclass, field

from abstain.losses.checking.growth import NEAR, Growth


@dataclass(frozen=True)
class CounterExample:
    """Outputs that minimise the conditional risk at `posterior`, but do not follow Chow's rule.

    `prediction` is the class that the model answers, or None if it abstains.
    """

    posterior: tuple[float, ...]
    scores: tuple[float, ...]
    rejector: float
    prediction: int | None


@dataclass(frozen=True)
class Verdict:
    """The result of a check. It is truthy if the method seems calibrated. `str` gives a report.

    For a deferral loss, `experts` holds the expert accuracies that were tried, and `cost` is the
    `fee` plus the error rate of the last expert.
    """

    name: str
    cost: float
    classes: tuple[int, ...]
    posteriors: int
    counter_example: CounterExample | None
    real_cost: tuple[float, float] | None
    convex: bool
    tunes: bool
    growth: Growth = field(repr=False)
    fee: float | None = None
    experts: tuple[float, ...] = ()

    @property
    def calibrated(self) -> bool:
        return self.counter_example is None

    @property
    def growth_rate(self) -> float | None:
        return self.growth.rate() if self.calibrated else None

    def __bool__(self) -> bool:
        return self.calibrated

    def __str__(self) -> str:
        if self.counter_example:
            findings = self._counter_example_lines(self.counter_example)
        else:
            findings = self._calibrated_lines()
        convexity = "It seems convex." if self.convex else "It is not convex."
        if self.experts:
            findings.insert(0, f"With the last expert's mistakes, a deferral costs {self.cost:g}.")
        lines = [self.headline(), "", *findings, convexity, "", self.basis()]
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)

    def headline(self) -> str:
        cost = self.cost if self.fee is None else self.fee
        return f"{self.name} at cost {cost:g}: {'' if self else 'NOT '}calibrated"

    def basis(self) -> str:
        """Return a sentence on which posteriors, class counts and experts were tried."""
        tried = f"{self.posteriors} posteriors with {_joined(self.classes)} classes"
        if self.experts:
            tried += f", and experts of accuracy {' and '.join(map(str, self.experts))}"
        return f"This is numerical evidence, not proof: from {tried}."

    def _calibrated_lines(self) -> list[str]:
        lines = ["At each posterior, the outputs with the least risk follow Chow's rule."]
        rate = self.growth_rate
        if rate is not None:
            lines += [
                f"Growth rate {rate:.2f}: the excess L0-1-c grows as this power of the excess "
                "surrogate risk, so 1 is linear and 0.5 a square root. It was measured for an "
                f"excess L0-1-c from {NEAR[0]} to {NEAR[1]}."
            ]
        return lines

    def _counter_example_lines(self, example: CounterExample) -> list[str]:
        top = max(example.posterior)
        optimal = example.posterior.index(top) if top > 1 - self.cost else None
        lines = [
            f"Counter-example: at the posterior {_listed(example.posterior)}, Chow's rule "
            f"{_decision(optimal)}. But the risk is least at the scores {_listed(example.scores)} "
            f"and the rejector {example.rejector:.4g}, where the model "
            f"{_decision(example.prediction)}.",
            self._real_cost(len(example.posterior)),
        ]
        passed = self.classes[:-1]
        if passed:
            lines += [f"With {_joined(passed)} classes, it seems calibrated."]
        if self.tunes:
            lines += [
                "Its `tune` was not run by this check. In training, `tune` may still find a good "
                "threshold on validation data."
            ]
        return lines

    def _real_cost(self, classes: int) -> str:
        start = f"With {classes} classes, it"
        if self.real_cost is None:
            return (
                f"{start} optimises no cost: no threshold on the likeliest class's probability "
                "explains its decisions."
            )
        low, high = self.real_cost
        if low == 1:
            return f"{start} never abstains, as at a cost of 1."
        if high == 0:
            return f"{start} never answers, as at a cost of 0."
        if low == high:
            return f"{start} really optimises a cost of {low:g}."
        return (
            f"{start} optimises no single cost. It acts as if the cost were {low:g} or {high:g}, "
            "depending on how the less likely classes share their probability."
        )


def _decision(prediction: int | None) -> str:
    return "abstains" if prediction is None else f"answers class {prediction}"


def _joined(counts: tuple[int, ...]) -> str:
    *first, last = map(str, counts)
    return f"{', '.join(first)} and {last}" if first else last


def _listed(values: tuple[float, ...]) -> str:
    return f"({', '.join(f'{value:.4g}' for value in values)})"
