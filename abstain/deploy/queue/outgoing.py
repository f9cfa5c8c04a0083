"""Making the queue from a batch's decisions."""

import secrets
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from abstain.decisions.predictions import Decisions
from abstain.decisions.queues import queue_order
from abstain.deploy.inputs import InputReader
from abstain.deploy.queue.cases import Cases
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.tables import marks
from abstain.tables.names import find_column, normalize_name, positions
from abstain.tables.queue_file import (
    as_csv,
    as_workbook,
    is_workbook,
    require_new_queue,
    write_new_queue,
)
from abstain.tables.tickets import format_tickets

if TYPE_CHECKING:
    from abstain.deploy.model import Model

_AUDIT_REASON = "drawn at random for the audit"


class OutgoingQueue:
    """Collects the decisions on a table, a batch at a time, and then writes the rows for people.

    Args:
        reader: the one with which the model reads the table.
        rule: what the column `rule` calls the rule that decides.
    """

    def __init__(self, path: Path, model: "Model", reader: InputReader, rule: str) -> None:
        if not model.schema.columns:
            raise InputError("--queue is for a model that takes a table. Use --details here.")
        if model.origin is None:
            raise InputError(
                "this model does not say which run it is from, and a queue must. Open the run's "
                "folder, or export it again."
            )
        require_new_queue(path)
        self.path = path
        self.model = model
        self.origin = model.origin
        self.reader = reader
        self.rule = rule
        self._batches: list[pd.DataFrame] = []

    def add(self, decisions: Decisions, audited: np.ndarray | None) -> None:
        """Take the next rows' decisions, which must have been made with details."""
        columns = {
            "answer": decisions.answer,
            "score": decisions.score,
            "reviewed": decisions.abstain,
            "audited": np.zeros_like(decisions.abstain) if audited is None else audited,
        }
        self._batches.append(pd.DataFrame(columns))

    def write(self, data: Any, random: np.random.Generator | None) -> None:
        """Write the file. `random` is the generator that has drawn the audit, if there is one."""
        batch = pd.concat(self._batches, ignore_index=True)
        order = queue_order(
            batch["score"].to_numpy(),
            batch["reviewed"].to_numpy(),
            batch["audited"].to_numpy(),
            np.random.default_rng(random),
        )
        queued = batch.iloc[order].reset_index(drop=True)
        cases = Cases.read(self.reader, data, order)
        advice = self._advice(queued, cases)
        record = self._record(queued, cases, len(batch))
        if is_workbook(self.path):
            table = self._arranged(cases.with_numbers(), advice, record)
            content = as_workbook(table, self._target, self._choices)
        else:
            table = self._arranged(cases.cells, advice, record)
            content = as_csv(table, ";" if cases.semicolons else ",")
        write_new_queue(self.path, content)

    @property
    def _target(self) -> str:
        return self.model.schema.target or "label"

    @property
    def _label_columns(self) -> list[str]:
        """The columns that a reviewer fills in."""
        return [self._target]

    @property
    def _choices(self) -> list[str]:
        """What a reviewer may write there. If there are none, any text will do."""
        return self.model.classes

    @property
    def _cell_hints(self) -> dict[str, Any]:
        return {"decimal": self.reader.hints.decimal, "date_order": self.reader.hints.date_order}

    def _advice(self, queued: pd.DataFrame, cases: Cases) -> dict[str, Any]:
        """Return the columns that help a reviewer. They would bias the label of an audited row."""
        audited = queued["audited"].to_numpy()
        suggestions = np.full(len(queued), "", object)
        reasons = np.full(len(queued), _AUDIT_REASON, object)
        if not audited.all():
            explained = self._explained(cases.cells[~audited])
            suggestions[~audited] = self._suggestions(queued[~audited], explained)
            reasons[~audited] = explained[marks.REASON].to_numpy(object)
        return {marks.SUGGESTION: suggestions, marks.REASON: reasons}

    def _suggestions(self, queued: pd.DataFrame, explained: pd.DataFrame) -> np.ndarray:
        return np.array(self.model.classes, object)[queued["answer"]]

    def _explained(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return these rows' decisions with reasons. Those are costly, so no others are asked."""
        with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said once already
            return self.model.predict(cells, reasons=True, **self._cell_hints)

    def _record(self, queued: pd.DataFrame, cases: Cases, batch_rows: int) -> dict[str, Any]:
        """Return the columns that say who decided, and how each row came to be in the queue."""
        certificate = self.model.certificate.number if self.model.certificate else 0
        fields = pd.DataFrame(
            {
                "run": marks.short_id(self.origin.run_id),
                "queue": secrets.token_hex(4),
                "certificate": certificate,
                "is_altered": int(self.rule != marks.rule_name(certificate)),
                "batch_rows": batch_rows,
                "reviews": queued["reviewed"].sum(),
                "audits": queued["audited"].sum(),
                "position": queued.index + 1,
                "reviewed": queued["reviewed"].astype(int),
                "audit_rank": queued["audited"].cumsum() * queued["audited"],
            }
        )
        return {
            marks.REVIEWED: np.where(queued["reviewed"], "true", "false"),
            marks.AUDIT: np.where(queued["audited"], "true", "false"),
            marks.RULE: self.rule,
            marks.DECIDED_BY: f"{self.origin.name} (run {marks.short_id(self.origin.run_id)})",
            marks.DECIDED_AT: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            marks.INPUT_ROW: cases.cells.index.to_flat_index().to_numpy(),
            marks.POSITION: fields["position"].to_numpy(),
            marks.TICKET: format_tickets(fields),
        }

    def _arranged(
        self, cells: pd.DataFrame, advice: dict[str, Any], record: dict[str, Any]
    ) -> pd.DataFrame:
        """Put first what a reviewer needs first: the ids, the cell to fill in, and the advice."""
        cells = cells.reset_index(drop=True)
        labels = self._label_columns
        label_places = [place for place in positions(labels, list(cells.columns)) if place >= 0]
        cells = cells.drop(columns=cells.columns[label_places])
        id_names = [name for name in self.reader.ids if positions([name], labels) == [-1]]
        ids = [find_column(name, cells.columns, "the input") for name in id_names]
        taken = [*cells.columns, *labels]
        parts = [
            cells[ids],
            pd.DataFrame(dict.fromkeys(labels, ""), cells.index),
            pd.DataFrame(_under_free_names(advice, taken), cells.index),
            cells.drop(columns=ids),
            pd.DataFrame(_under_free_names(record, taken), cells.index),
        ]
        return pd.concat(parts, axis=1)


def _under_free_names(columns: dict[str, Any], taken: Sequence[str]) -> dict[str, Any]:
    """Rename those of our columns whose names the user's table has too."""
    taken_names = set(map(normalize_name, taken))
    renamed = {}
    for name, values in columns.items():
        while name in taken_names:
            name = f"queue_{name}"
        renamed[name] = values
    return renamed
