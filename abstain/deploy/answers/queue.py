"""The reviewers' queue of a run from answers."""

import numpy as np
import pandas as pd

from abstain.deploy.answers.reader import ReplyReader
from abstain.deploy.queue.outgoing import OutgoingQueue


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

    def _suggestions(self, queued: pd.DataFrame, explained: pd.DataFrame) -> np.ndarray:
        return explained["best_guess"].fillna("").to_numpy(object)
