"""Looking for changes in a batch: in its decisions, among its reviews, and in its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from abstain.decisions import drift
from abstain.decisions.outcomes import Outcomes
from abstain.deploy.model import Model
from abstain.deploy.monitor.baseline import Baseline, margins_above
from abstain.deploy.monitor.findings import Check, Findings
from abstain.deploy.workload import Workload
from abstain.tables.columns import Column
from abstain.tables.rates import levels
from abstain.tables.spread import describe_columns

_LEVEL = 0.01  # the chance of any false alarm from these checks in one batch
_OTHER_CHECKS = 5  # besides the columns: four rates, and a limit on reviews
_CLASSES_TESTED = 5  # those whose shares have changed most
_REVIEWS = "sent to review"


@dataclass(frozen=True)
class Comparison:
    """Compares a simple random sample of a batch with a model's baseline.

    Args:
        outcomes: the decisions on that sample, without copies.
    """

    model: Model
    baseline: Baseline
    outcomes: Outcomes
    findings: Findings

    @property
    def level(self) -> float:
        """The significance level of each check."""
        return _LEVEL / (_OTHER_CHECKS + len(self._columns))

    def check_review_rate(self) -> None:
        after = self._observed(self.outcomes)
        self._check_rate(_REVIEWS, self.baseline.workload.reviewed, after.reviewed, after.size)

    def check_review_counts(self, reviews: int, rows: int) -> None:
        """Do the same from the counts of a whole batch, of which the file holds only a part."""
        size = max(1, round(rows / self._group_sizes[0]))
        self._check_rate(_REVIEWS, self.baseline.workload.reviewed, reviews / rows, size)

    def check_decisions(self) -> None:
        """Compare the shares of unfamiliar rows and of each answer, and estimate the error."""
        before = self._usual(self.baseline.workload)
        after = self._observed(self.outcomes)
        if self.model.guard_limits:
            self._check_rate("unfamiliar", before.unfamiliar, after.unfamiliar, after.size)
        self._check_classes("answered {!r}", before, before.answers, after, after.answers)
        self._estimate_error()

    def check_reviews(self, reviewed: Outcomes) -> None:
        """Compare the true classes of a fair sample of the reviewed rows with the usual ones."""
        if self.baseline.among_reviewed is None:
            return
        before = self._usual(self.baseline.among_reviewed)
        after = self._observed(reviewed)
        if before.true_classes and after.true_classes:
            name = "{!r} among reviewed"
            self._check_classes(name, before, before.true_classes, after, after.true_classes)

    def check_columns(self, features: np.ndarray | None) -> None:
        reference = self.baseline.reference
        columns = self._columns
        if not (reference and columns):
            if self.model.schema.columns:
                self.findings.notes.append(
                    "The columns are not compared, because this run has stored no histograms of "
                    "its training rows. Train it again to get them."
                )
            return
        assert features is not None
        before = reference["columns"]
        after = describe_columns(features, columns, reference)["columns"]
        checks = [self._check_column(x, before[x["name"]], after[x["name"]]) for x in columns]
        self.findings.checks += sorted(checks, key=lambda check: -(check.shift or 0))
        self.findings.notes.append(
            "'Moved' is the share of rows that would have to change for a column to look as it did "
            f"in training. An alarm needs at least {drift.LEAST_SHIFT:.0%}, and more than chance "
            "explains."
        )

    @property
    def _columns(self) -> list[Column]:
        """The columns that can be compared with the training rows."""
        return self.model.schema.columns or [] if self.baseline.reference else []

    @property
    def _group_sizes(self) -> tuple[float, float]:
        """The rows that are worth one, before and now. If one is unknown, the other stands in."""
        sample = self.outcomes.sample
        before = self.baseline.group_size
        now = None if self.baseline.group_column and sample.group is None else sample.group_size
        return before or now or 1.0, now or before or 1.0

    def _usual(self, workload: Workload) -> Workload:
        if self.baseline.group_size is None:
            return workload.in_groups_of(self._group_sizes[0])
        return workload

    def _observed(self, outcomes: Outcomes) -> Workload:
        workload = Workload.of(outcomes)
        if outcomes.sample.group is None:
            return workload.in_groups_of(self._group_sizes[1])
        return workload

    def _check_rate(self, name: str, expected: float, found: float, size: int) -> None:
        """Add a check of a share that was `found` among `size` independent rows."""
        before = self._usual(self.baseline.workload).counts(expected)
        change = drift.rate_change(before, (round(found * size), size), self.level)
        self.findings.checks.append(Check("rate", name, expected, found, _status(change)))

    def _check_classes(
        self,
        name: str,
        before: Workload,
        expected: Sequence[float],
        after: Workload,
        found: Sequence[float],
    ) -> None:
        """Add a check of the class whose share has changed most, or most alarmingly."""
        classes = self.model.classes
        level = self.level / len(classes)
        moves = abs(np.subtract(found[: len(classes)], expected[: len(classes)]))
        changes = {
            label: drift.rate_change(
                before.counts(expected[label]), after.counts(found[label]), level
            )
            for label in np.argsort(-moves, kind="stable")[:_CLASSES_TESTED]
        }
        label = max(changes, key=lambda label: changes[label].alarming)
        status = _status(changes[label])
        check = Check("classes", name.format(classes[label]), expected[label], found[label], status)
        self.findings.checks.append(check)

    def _estimate_error(self) -> None:
        baseline = self.baseline
        margins = margins_above(self.model.policy.thresholds, self.outcomes)
        if baseline.error is None or not len(margins):
            return
        estimate = float(np.interp(margins, baseline.scores, baseline.error_rates).mean())
        self.findings.checks.append(
            Check("estimate", "error, estimated", baseline.error, estimate, "estimate")
        )
        self.findings.notes.append(
            "The estimated error uses no labels. It assumes that answers with a given score are "
            "wrong as often as they were on held-out rows, so the true error may be higher."
        )

    def _check_column(self, column: Column, before: dict[str, Any], after: dict[str, Any]) -> Check:
        """Compare a column's two distributions, and pick the figure that shows the change best."""
        old_size, new_size = self._group_sizes
        old_counts = np.array(before["counts"]) / old_size
        new_counts = np.array(after["counts"]) / new_size
        kind = column["kind"]
        change = drift.shift_between(old_counts, new_counts, kind != "category", self.level)
        shares = np.stack([old_counts / old_counts.sum(), new_counts / new_counts.sum()])
        moves = abs(shares[1] - shares[0])
        most_moved = int(moves.argmax())
        due_to_gaps = moves[-1] >= change.size - 1e-12 > 0

        if kind == "text" and not due_to_gaps:
            measure = "share of n-grams unknown"
            expected, found = before["mean"], after["mean"]
        elif kind == "number" and not due_to_gaps:
            measure = "mean" if before["median"] == after["median"] else "median"
            expected, found = before[measure], after[measure]
        elif kind == "category" and most_moved < len(old_counts) - 1:
            measure = f"share of {levels(column)[most_moved]!r}"
            expected, found = shares[:, most_moved].tolist()
        else:
            measure = "share empty or unseen" if kind == "category" else "share empty"
            expected, found = shares[:, -1].tolist()
        return Check(
            "column", column["name"], expected, found, _status(change), change.size, measure
        )


def _status(change: drift.Change) -> str:
    if change.alarming:
        return "alarm"
    if change.large:
        return "may be chance"
    return "small" if change.real else "ok"
