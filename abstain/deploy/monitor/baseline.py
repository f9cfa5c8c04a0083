"""What the monitor compares a batch with. An exported ONNX file carries it too."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from abstain.decisions.drift import error_by_score
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import reported_split
from abstain.decisions.thresholds import Thresholds
from abstain.runs.records import Record
from abstain.runs.run import Run


class Baseline(Record):
    """Summaries of a run's training rows, and of its decisions on held-out rows.

    Args:
        run_id, checksum: the run and its model, which a monitor's state is bound to.
        samples: the number of held-out rows. The next three count among them.
        errors: the wrong answers, or None where the labels are not the true classes.
        scores, error_rates: the points of a curve from a score to the chance of a wrong answer.
        reference: the distribution of each column, if the run has kept it.
    """

    run_id: str
    checksum: str
    samples: int
    abstentions: int
    unfamiliar: int
    errors: int | None = None
    scores: list[float] = Field(default_factory=list)
    error_rates: list[float] = Field(default_factory=list)
    reference: dict[str, Any] | None = None

    @classmethod
    def of(cls, run: Run, thresholds: Thresholds) -> Self:
        """Summarise the run's test split, or else its validation rows, under these thresholds."""
        sample = run.outputs(reported_split(run.result()))
        outcomes = Outcomes.of(sample, run.prices(), thresholds)
        answered = ~outcomes.decisions.abstain
        baseline = cls(
            run_id=run.record().id,
            checksum=run.checksum(),
            samples=len(sample),
            abstentions=int((~answered).sum()),
            unfamiliar=int(sample.predictions.unfamiliar.sum()),
            reference=run.reference(),
        )
        if not (sample.has_true_labels and answered.any()):
            return baseline
        margins = margins_above(thresholds, outcomes)
        scores, error_rates = error_by_score(margins, sample.wrong[answered].astype(float))
        return baseline.replace(
            errors=int(outcomes.tally.errors),
            scores=scores.tolist(),
            error_rates=error_rates.tolist(),
        )

    @property
    def answers(self) -> int:
        return self.samples - self.abstentions


def margins_above(thresholds: Thresholds, outcomes: Outcomes) -> np.ndarray:
    """Return how far each answered row's score lies above its threshold. −∞ counts as 0."""
    answered = ~outcomes.decisions.abstain
    applied = thresholds.for_answers(outcomes.decisions.answer[answered])
    return outcomes.sample.predictions.ranking[answered] - np.where(
        np.isfinite(applied), applied, 0
    )
