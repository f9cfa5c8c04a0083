"""What a rule does with some rows, as shares that can be compared between samples."""

from typing import Self

import numpy as np

from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import reported_split
from abstain.decisions.thresholds import Thresholds
from abstain.runs.records import Record
from abstain.runs.run import Run


class Workload(Record):
    """Shares of all rows. Only `true_classes` needs labels.

    Args:
        size: the number of independent rows that the sample is worth.
        answers: the share that is answered with each class.
        true_classes: the share of each class among the labelled rows, if their labels are true.
    """

    size: int
    reviewed: float
    unfamiliar: float
    answers: list[float]
    true_classes: list[float] | None

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        sample = outcomes.sample
        decisions = outcomes.decisions
        classes = outcomes.prices.answers
        shares = sample.row_weights / len(sample)
        true_classes = None
        if sample.has_true_labels and shares[sample.labelled].any():
            totals = np.bincount(sample.target[sample.labelled], shares[sample.labelled], classes)
            true_classes = (totals / totals.sum()).tolist()
        return cls(
            size=sample.effective_size,
            reviewed=float(np.average(decisions.abstain, weights=sample.row_weights)),
            unfamiliar=float(np.average(decisions.unfamiliar, weights=sample.row_weights)),
            answers=np.bincount(decisions.answer, shares * ~decisions.abstain, classes).tolist(),
            true_classes=true_classes,
        )

    def in_groups_of(self, rows: float) -> Self:
        """Return the same shares, for a sample in which so many rows are worth one."""
        return self.model_copy(update={"size": max(1, round(self.size / rows))})

    def counts(self, share: float) -> tuple[int, int]:
        """Return a share as a number of independent rows, with the number of all of them."""
        return round(share * self.size), self.size

    def action_counts(self) -> np.ndarray:
        """Return the number of independent rows for each answer, and then for a review."""
        return np.ceil(np.array([*self.answers, self.reviewed]) * self.size - 1e-6).astype(int)


def usual_outcomes(run: Run, thresholds: Thresholds | None = None) -> Outcomes:
    """Return the decisions on the run's test split, or else on its validation rows."""
    return Outcomes.of(run.outputs(reported_split(run.result())), run.prices(), thresholds)
