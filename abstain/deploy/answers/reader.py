"""Reading new replies for a run from answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.decisions.answers.chain import Route
from abstain.decisions.answers.replies import Replies
from abstain.decisions.costs import GRADES
from abstain.deploy.answers.absent import describe_absence
from abstain.deploy.answers.scorer import AnswersScorer, reply_hashes
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.runtime.errors import InputError, warn
from abstain.tables.files import TableFile
from abstain.tables.model_logs import ReplyTable
from abstain.tables.names import select
from abstain.tables.nested import with_parts
from abstain.tables.parser import ColumnParser
from abstain.tables.replies import ReplyCells


@dataclass(frozen=True)
class RoutedReplies:
    """The `inputs` of a batch: each model's replies, and the cases' route through them."""

    replies: Sequence[Replies]
    route: Route
    cells: ReplyCells


@dataclass(frozen=True)
class ReplyReader(InputReader):
    """Reads a table of replies, and follows each case along the chain.

    If the target is among the `optional` columns, the rows are to be judged. Then each case must
    have reached its end, and that column gets the grade of its answer, as one of `GRADES`.
    """

    scorer: AnswersScorer = field(kw_only=True)

    def open_table(self, data: Any) -> Any:
        if not isinstance(data, str | Path):
            return ReplyTable(super().open_table(data))
        expected = [*self._reply_columns, *self.ids, self.schema.target or ""]
        return ReplyTable(TableFile(Path(data), expected, self.hints, self.keep_empty))

    def batches(self, data: Any) -> Iterator[InputBatch]:
        table = self.open_table(data)
        parser = ColumnParser(table.name, self.hints, self.schema)
        grade_columns = [model.correct for model in self.scorer.models if model.correct]
        others = [*self.ids, *self.optional, *grade_columns]
        described = [{"name": name} for name in self._reply_columns]
        checked_models = 0
        for nested_chunk in table.chunks():
            chunk = with_parts(nested_chunk, table.name, described, others)
            if self.needs_labels:
                select(chunk, grade_columns or [self.schema.target or ""], table.name)
            routed = self._routed(ReplyCells(chunk, parser, table.semicolons))
            needed_models = int((routed.route.depth + routed.route.waiting).max(initial=0))
            if needed_models > checked_models:
                self._warn_of_absence(routed.cells, range(checked_models, needed_models))
                checked_models = needed_models
            extras = self._extras(chunk) if self.optional else None
            if extras is not None and self.schema.target in self.optional:
                self.require_ended(routed, routed.route.waiting, routed.route.depth)
                if self.schema.target in extras:
                    extras = extras.assign(**{str(self.schema.target): self._labels(routed)})
            yield InputBatch(
                routed,
                chunk.index,
                ids=select(chunk, self.ids, table.name) if self.ids else None,
                hashes=reply_hashes(routed.replies) if self.hashed else None,
                extras=extras,
            )
        parser.warn_of_unused_hints()

    def grades(self, routed: RoutedReplies) -> np.ndarray:
        """Return [N, models], as `ReplyCells.grades` does."""
        target = self.schema.target if self.scorer.record.has_target else None
        return routed.cells.grades(self.scorer.models, routed.replies, target)

    def require_ended(self, routed: RoutedReplies, waiting: np.ndarray, stage: np.ndarray) -> None:
        """Refuse the first of the `waiting` rows, which needs the model of its `stage`."""
        if waiting.any():
            row = int(waiting.argmax())
            raise InputError(
                f"{routed.cells.place(row)} needs the model "
                f"{self.scorer.models[stage[row]].name!r}, which has not been asked. Add the "
                "replies that `abstain predict` names in its column `next`, until that is empty."
            )

    @property
    def _reply_columns(self) -> list[str]:
        return [name for model in self.scorer.models for name in model.reply_columns]

    def _routed(self, cells: ReplyCells) -> RoutedReplies:
        models = self.scorer.models
        replies = [cells.replies(model) for model in models]
        if not self.scorer.record.is_chain:  # which has no rounds, so an empty row has failed
            if not all(map(cells.has, self._reply_columns)):
                select(cells.cells, self._reply_columns, cells.parser.source)
            replies = [replace(replies[0], asked=np.ones_like(replies[0].asked))]
        route = self.scorer.chain.route(replies)
        for stage, model in enumerate(models):
            cells.require_prices(model, replies[stage], route.depth > stage)
        return RoutedReplies(replies, route, cells)

    def _warn_of_absence(self, cells: ReplyCells, stages: range) -> None:
        for stage in stages:
            message = describe_absence(cells, self.scorer.models[stage], self.scorer.models)
            if message:
                warn(message)

    def _labels(self, routed: RoutedReplies) -> Any:
        grades = self.grades(routed)
        # A case with no answer takes the grade of the first model, which has failed.
        grade = grades[np.arange(len(grades)), routed.route.model.clip(min=0)]
        return pd.array(np.select([grade == 1, grade == 0], list(GRADES), ""), "string")
