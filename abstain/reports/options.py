"""What a user may choose about a report, and the metrics that can be its columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from abstain.decisions.summary import DEFERRAL_METRICS, METRICS
from abstain.runtime.errors import require, unknown_name

HEADINGS = {
    **METRICS,
    "aurc": "AURC",
    "augrc": "AUGRC",
    "error_without_abstention": "full error",
    "best_threshold": "threshold",
    "excess_risk": "excess",
    **DEFERRAL_METRICS,
    "always_abstain": "expert",
}
SPREADS = ("ci95", "std")
_AT_COVERAGE = re.compile(r"error@(\d+(?:\.\d+)?)%?")
# These trade against each other, so that none has a best; and the expert's loss is no model's.
_UNRANKED = (
    "misclassification_error",
    "rejection_ratio",
    "coverage",
    "expert_error",
    "always_abstain",
)


@dataclass(frozen=True)
class Column:
    """A metric on a split. error@90 is the error among the surest 90% of the samples.

    On a further test set, the metric has that set's name in front, as noise-3/aurc has.
    """

    metric: str
    split: str = "test"

    @classmethod
    def named(cls, name: str) -> "Column":
        shift, slash, metric = name.rpartition("/")
        metric = metric if shift else metric.removeprefix("val_").removeprefix("test_")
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
        return cls(
            shift + slash + metric, "val" if name.startswith("val_") and not shift else "test"
        )

    @property
    def heading(self) -> str:
        shift, metric = split_metric(self.metric)
        heading = HEADINGS.get(metric, metric)
        if shift:
            return shift if metric == "abstention_loss" else f"{shift} {heading}"
        return "val " * (self.split == "val") + heading

    @property
    def is_ranked(self) -> bool:
        return self.split == "test" and split_metric(self.metric)[1] not in _UNRANKED


def split_metric(metric: str) -> tuple[str, str]:
    """Return the name of a metric's further test set, which may be empty, and its own name."""
    shift, _, own = metric.rpartition("/")
    return shift, own


def coverage_of(metric: str) -> float | None:
    """Return the coverage of a metric such as error@90, as a share."""
    return float(match[1]) / 100 if (match := _AT_COVERAGE.fullmatch(metric)) else None


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `abstain.report` that shape its tables.

    The last two come from the runs: their further test sets, and whether all have an expert.
    """

    select: Sequence[str] = ()
    columns: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    spread: str = "ci95"
    shifts: Sequence[str] = ()
    deferral: bool = False

    def __post_init__(self) -> None:
        require(self.spread in SPREADS, "--spread", " or ".join(SPREADS), self.spread)
        texts = isinstance(self.names, Mapping) and all(
            isinstance(each, str) and each.strip() for pair in self.names.items() for each in pair
        )
        require(texts, "--names", "methods, each with what to call it, as text", self.names)
        self.chosen()

    def chosen(self) -> list[Column]:
        usual = (
            ["abstention_loss", *DEFERRAL_METRICS, "always_abstain"] if self.deferral else METRICS
        )
        shifted = (f"{name}/abstention_loss" for name in self.shifts)
        return list(dict.fromkeys(map(Column.named, self.columns or [*usual, *shifted])))
