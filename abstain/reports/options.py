"""What a user may choose about a report, and the metrics that can be its columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from abstain.metrics.summary import METRICS
from abstain.runtime.errors import require, unknown_name

HEADINGS = {
    **METRICS,
    "aurc": "AURC",
    "augrc": "AUGRC",
    "error_without_abstention": "full error",
    "best_threshold": "threshold",
    "excess_risk": "excess",
}
SPREADS = ("ci95", "std")
_AT_COVERAGE = re.compile(r"error@(\d+(?:\.\d+)?)%?")
_TRADED = (
    "misclassification_error",
    "rejection_ratio",
)  # against each other, so neither has a best


@dataclass(frozen=True)
class Column:
    """A metric on a split. error@90 is the error among the surest 90% of the samples."""

    metric: str
    split: str = "test"

    @classmethod
    def named(cls, name: str) -> "Column":
        metric = name.removeprefix("val_").removeprefix("test_")
        if match := _AT_COVERAGE.fullmatch(metric):
            percent = float(match[1])
            require(
                1 < percent <= 100, f"the coverage of {name}", "in %, above 1 up to 100", percent
            )
            metric = f"error@{percent:g}"
        elif metric not in HEADINGS:
            raise unknown_name(
                "column", name, HEADINGS, ", or error@90 for the error at 90% coverage"
            )
        return cls(metric, "val" if name.startswith("val_") else "test")

    @property
    def heading(self) -> str:
        return "val " * (self.split == "val") + HEADINGS.get(self.metric, self.metric)

    @property
    def is_ranked(self) -> bool:
        return self.split == "test" and self.metric not in _TRADED


def coverage_of(metric: str) -> float | None:
    """Return the coverage of a metric such as error@90, as a share."""
    return float(match[1]) / 100 if (match := _AT_COVERAGE.fullmatch(metric)) else None


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `abstain.report` that shape its tables."""

    select: Sequence[str] = ()
    columns: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    spread: str = "ci95"

    def __post_init__(self) -> None:
        require(self.spread in SPREADS, "--spread", " or ".join(SPREADS), self.spread)
        texts = isinstance(self.names, Mapping) and all(
            isinstance(each, str) and each.strip() for pair in self.names.items() for each in pair
        )
        require(texts, "--names", "methods, each with what to call it, as text", self.names)
        self.chosen()

    def chosen(self) -> list[Column]:
        return list(dict.fromkeys(map(Column.named, self.columns or METRICS)))
