"""The reviewers' queue of a run from answers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from abstain.deploy.answers.reader import ReplyReader
from abstain.deploy.queue.cases import Cases
from abstain.deploy.queue.outgoing import OutgoingQueue
from abstain.runtime.errors import AbstainWarning
from abstain.tables import marks


class AnswersQueue(OutgoingQueue):
    """Suggests the model's answer. A reviewer writes the right one, or grades each model's."""

    reader: ReplyReader

    @property
    def _label_columns(self) -> list[str]:
        grade_columns = [model.correct for model in self.reader.scorer.models if model.correct]
        return grade_columns or [self._target]

    @property
    def _choices(self) -> list[str]:
        return [] if self.reader.scorer.record.has_target else ["yes", "no"]

    def _advice(self, queued: pd.DataFrame, cases: Cases) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said once already
            decisions = self.model.predict(cases.cells, **self._cell_hints)
        answers = decisions["best_guess"].fillna("").to_numpy(object)
        suggestions = np.where(queued["audited"], "", answers)
        return super()._advice(queued, cases) | {marks.SUGGESTION: suggestions}
