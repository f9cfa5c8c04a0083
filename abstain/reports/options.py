"""The options of a report, and the metrics that can be its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from abstain.decisions.costs import LOSS
from abstain.decisions.measures import output_metric
from abstain.decisions.summary import DEFERRAL_METRICS, METRICS
from abstain.runtime.errors import InputError, require, unknown_name

HEADINGS = {
    **METRICS,
    "aurc": "AURC",
    "augrc": "AUGRC",
    "auroc": "AUROC",
    "ece": "ECE",
    "nll": "NLL",
    "balanced_loss": f"balanced {LOSS}",
    "balanced_error": "balanced error",
    "error_without_abstention": "full error",
    "best_threshold": "threshold",
    "excess_risk": "excess",
    **DEFERRAL_METRICS,
    "always_abstain": "expert",
}
SPREADS = ("ci95", "std")
# No row is marked as best in these columns. The error and coverage metrics trade off against each
# other, and the expert's loss does not belong to any model.
_UNRANKED = (
    "misclassification_error",
    "balanced_error",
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
        metric = output_metric(metric) or metric
        if metric not in HEADINGS and not output_metric(metric):
            raise unknown_name("column", name, [*HEADINGS, "error@90", "coverage@5"])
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


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `abstain.report` that shape its tables and its page.

    Two fields come from the runs, not the user. `shifts` names their extra test sets, and
    `deferral` says whether all of them defer to an expert. Only the reproduction of the paper turns
    off `corrected`, for Holm's correction, and `summarised`, for the table over all data sets.
    """

    select: Sequence[str] = ()
    columns: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    spread: str = "ci95"
    samples: bool = False
    against: str | None = None
    published: bool = False
    defaults: bool = False
    corrected: bool = True
    summarised: bool = True
    by: str | None = None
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
        names_a_method = isinstance(self.against, str) and bool(self.against.strip())
        require(self.against is None or names_a_method, "--against", "one method", self.against)
        ranked = [column for column in self.chosen() if column.is_ranked]
        if self.against and not ranked:
            raise InputError(
                "--against needs a test metric that can be better or worse by itself. Add one, "
                "such as abstention_loss, to --columns."
            )

    def compared_metrics(self) -> list[str]:
        """Return the metrics in which rows are tested: those of the ranked columns, or the loss."""
        metrics = [column.metric for column in self.chosen() if column.is_ranked]
        return metrics or ["abstention_loss"]

    def chosen(self) -> list[Column]:
        """Return the columns that the user asked for, or else the default columns."""
        defaults = (
            ["abstention_loss", *DEFERRAL_METRICS, "always_abstain"] if self.deferral else METRICS
        )
        shifted = (f"{name}/abstention_loss" for name in self.shifts)
        return list(dict.fromkeys(map(Column.named, self.columns or [*defaults, *shifted])))
