"""What the monitor compares a batch with. An exported ONNX file carries it too."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from abstain.decisions.cost_intervals import cost_rate, stake
from abstain.decisions.drift import error_by_score
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.workload import Workload, usual_outcomes
from abstain.runs.records import Record
from abstain.runs.run import Run

ERROR_TAIL = 0.025  # the chance that the true error is above its bound
COST_TAIL = 0.005  # the same for the cost


class Baseline(Record):
    """Summaries of a run's training rows, and of its decisions on held-out rows.

    The error and the cost are None where the labels are not the true classes.

    Args:
        run_id, checksum: the run and its model, which a monitor's state is bound to.
        workload, among_reviewed: of all held-out rows, and of those that go to review.
        group_size: how many of those rows are worth one independent row, if that is known.
        error_bound, cost_bound: the highest true values that those rows allow, if they say.
        stake: the price of a large mistake.
        scores, error_rates: the points of a curve from a score to the chance of a wrong answer.
        reference: the distribution of each column, if the run has kept it.
    """

    run_id: str
    checksum: str
    workload: Workload
    among_reviewed: Workload | None
    group_column: str | None
    group_size: float | None
    error: float | None = None
    error_bound: float | None = None
    cost: float | None = None
    cost_bound: float | None = None
    stake: float = 0.0
    scores: list[float] = Field(default_factory=list)
    error_rates: list[float] = Field(default_factory=list)
    reference: dict[str, Any] | None = None

    @classmethod
    def of(cls, run: Run, thresholds: Thresholds) -> Self:
        """Summarise the run's test split, or else its validation rows, under these thresholds."""
        outcomes = usual_outcomes(run, thresholds)
        outcomes = outcomes.select(outcomes.sample.row_weights > 0)
        sample = outcomes.sample
        answered = ~outcomes.decisions.abstain
        knows_groups = not (sample.doubt and sample.doubt.kind == "groups")
        baseline = cls(
            run_id=run.record().id,
            checksum=run.checksum(),
            workload=Workload.of(outcomes),
            among_reviewed=None if answered.all() else Workload.of(outcomes.select(~answered)),
            group_column=run.group_column(),
            group_size=sample.group_size if knows_groups else None,
            reference=run.reference(),
        )
        if not (sample.has_true_labels and answered.any()):
            return baseline
        margins = margins_above(thresholds, outcomes)
        scores, error_rates = error_by_score(margins, sample.wrong[answered].astype(float))
        baseline = baseline.replace(
            error=outcomes.tally.error_among_answers,
            cost=outcomes.mean_cost(),
            stake=stake(outcomes),
            scores=scores.tolist(),
            error_rates=error_rates.tolist(),
        )
        if not knows_groups:
            return baseline
        _, error_bound = sample.rate(outcomes.mistakes, answered).interval(ERROR_TAIL)
        _, cost_bound = cost_rate(outcomes, baseline.stake).interval(COST_TAIL)
        return baseline.replace(error_bound=error_bound, cost_bound=cost_bound)


def margins_above(thresholds: Thresholds, outcomes: Outcomes) -> np.ndarray:
    """Return each answered row's score minus its threshold, taking a threshold of −∞ as 0."""
    answered = ~outcomes.decisions.abstain
    applied = thresholds.for_answers(outcomes.decisions.answer[answered])
    finite = np.where(np.isfinite(applied), applied, 0)
    return outcomes.sample.predictions.ranking[answered] - finite
