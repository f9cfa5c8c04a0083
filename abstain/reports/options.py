"""The options of a report, and the metrics that can be its columns."""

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
# No row is marked as best in these columns. The error and coverage metrics trade off against each
# other, and the expert's loss does not belong to any model.
_UNRANKED = (
    "misclassification_error",
    "rejection_ratio",
    "coverage",
    "expert_error",
    "always_abstain",
)


@dataclass(frozen=True)
class Column:
    """A column of the table: one metric on one split.

    The metric error@90 is the error among the 90% most confident samples. A metric on an extra test
    set is prefixed with that set's name, as in noise-3/aurc.
    """

    metric: str
    split: str = "test"

    @classmethod
    def named(cls, name: str) -> "Column":
        """Parse a column name such as aurc, val_abstention_loss, error@90 or noise-3/aurc."""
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
        return f"val {heading}" if self.split == "val" else heading

    @property
    def is_ranked(self) -> bool:
        return self.split == "test" and split_metric(self.metric)[1] not in _UNRANKED


def split_metric(metric: str) -> tuple[str, str]:
    """Split "noise-3/aurc" into the extra test set's name, which may be empty, and the metric."""
    shift, _, name = metric.rpartition("/")
    return shift, name


def coverage_of(metric: str) -> float | None:
    """Return the coverage of a metric such as error@90, as a share."""
    match = _AT_COVERAGE.fullmatch(metric)
    return float(match[1]) / 100 if match else None


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `abstain.report` that shape its tables and its page.

    Two fields come from the runs, not the user. `shifts` names their extra test sets, and
    `deferral` says whether all of them defer to an expert.
    """

    select: Sequence[str] = ()
    columns: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    spread: str = "ci95"
    samples: bool = False
    shifts: Sequence[str] = ()
    deferral: bool = False

    def __post_init__(self) -> None:
        require(self.spread in SPREADS, "--spread", " or ".join(SPREADS), self.spread)
        names_are_text = isinstance(self.names, Mapping) and all(
            isinstance(text, str) and text.strip() for pair in self.names.items() for text in pair
        )
        require(
            names_are_text, "--names", "methods, each with what to call it, as text", self.names
        )
        self.chosen()

    def chosen(self) -> list[Column]:
        """Return the columns that the user asked for, or else the default columns."""
        defaults = (
            ["abstention_loss", *DEFERRAL_METRICS, "always_abstain"] if self.deferral else METRICS
        )
        shifted = (f"{name}/abstention_loss" for name in self.shifts)
        return list(dict.fromkeys(map(Column.named, self.columns or [*defaults, *shifted])))
