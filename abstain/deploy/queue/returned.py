"""A queue that has come back from the reviewers, or several that were joined in one file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from abstain.decisions.queues import QueueRows
from abstain.decisions.sampling import DECLARE, Doubt, Sampling
from abstain.deploy.cases import last_labelled
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables import marks
from abstain.tables.tickets import parse_tickets

# A file that has nearly all of these columns is a queue, even if it has lost its tickets.
SIGNS_OF_A_QUEUE = (marks.SUGGESTION, marks.DECIDED_BY, marks.DECIDED_AT, marks.POSITION)


@dataclass(frozen=True)
class ReturnedQueue:
    """What the tickets of a file say. All arrays have an entry for each row of the file.

    Args:
        name: what messages call the file.
        tickets: their fields.
        is_own: a mask of the rows that this run decided on, and not one that it was made from.
    """

    name: str
    tickets: pd.DataFrame
    labelled: np.ndarray
    is_own: np.ndarray

    @classmethod
    def read(
        cls, cells: pd.DataFrame, labelled: np.ndarray, name: str, lineage: Sequence[str]
    ) -> Self | None:
        """Return None for a file that is no queue. Refuse a queue of an unrelated model.

        Args:
            lineage: the id of the run that reads it, and then those of the runs that it came from.
        """
        if marks.TICKET not in cells:
            if sum(column in cells for column in SIGNS_OF_A_QUEUE) >= len(SIGNS_OF_A_QUEUE) - 1:
                raise InputError(
                    f"{name} is a queue, but lacks the column {marks.TICKET!r}, which says how its "
                    "rows were sampled. Restore that column from a copy of the file."
                )
            return None
        tickets = parse_tickets(cells[marks.TICKET], name)
        run_ids = [marks.short_id(run_id) for run_id in lineage]
        foreign = np.flatnonzero(~tickets["run"].isin(run_ids))
        if len(foreign):
            raise InputError(
                f"{name} is a queue from another model: row {cells.index[foreign[0]]} was decided "
                f"by the run {tickets['run'][foreign[0]]}. Give the run that its column "
                f"{marks.DECIDED_BY!r} names, or one that was updated from that."
            )
        return cls(name, tickets, labelled, (tickets["run"] == run_ids[0]).to_numpy(bool))

    @cached_property
    def keys(self) -> np.ndarray:
        """A hash of each row's ticket."""
        fields = self.tickets[["queue", "position"]]
        return pd.util.hash_pandas_object(fields, index=False).to_numpy().view(np.int64)

    @cached_property
    def current(self) -> np.ndarray:
        """A mask of one row for each ticket, in case versions of a queue were pasted together."""
        return last_labelled(self.keys, self.labelled)

    @property
    def reviewed(self) -> np.ndarray:
        return self.tickets["reviewed"].to_numpy(bool)

    @property
    def precedence(self) -> np.ndarray:
        """The rows' positions, from the one that should stand for its copies. Sorting keeps it."""
        is_not_audited = self.tickets["audit_rank"] == 0
        return np.lexsort((self.tickets["position"], is_not_audited, ~self.current))

    @property
    def certificates(self) -> list[int]:
        """The numbers of this run's certificates that decided, with 0 for its own rule."""
        return list(map(int, self.tickets["certificate"][self.is_own].unique()))

    @property
    def batch_rows(self) -> int:
        """The number of all rows that were decided, with those that are not in the queue."""
        return sum(queue.batch_rows for _, queue in self._queues())

    @property
    def reviews(self) -> int:
        """How many of those went to review."""
        return sum(queue.reviews for _, queue in self._queues())

    @property
    def has_all_reviews(self) -> bool:
        return all(queue.has_all_reviews for _, queue in self._queues())

    def was_decided_by(self, certificate: int) -> bool:
        """Return whether this run decided on all rows by exactly that certificate's rule."""
        is_same = (self.tickets["certificate"] == certificate) & (self.tickets["is_altered"] == 0)
        return bool(self.is_own.all() and is_same.all())

    def sampling(self, is_declared: bool, audit_only: bool) -> tuple[Sampling, Doubt | None]:
        """Return the fair sample. If there is none, all rows have a weight, and are in doubt."""
        weights = np.zeros(len(self.tickets))
        random = np.zeros(len(weights), bool)
        chosen = np.zeros(len(weights), bool)
        queues = []
        for rows, queue in self._queues(is_declared):
            sampling = queue.sampling(audit_only)
            weights[rows] = sampling.weights
            random[rows] = sampling.random
            chosen[rows] = sampling.chosen
            queues.append(queue)
        if not weights.any():
            weights = self.current.astype(float)
        return Sampling(weights, random, chosen), self._doubt(queues)

    def warn_of_deleted_rows(self) -> None:
        """Warn of audited rows that are gone. Where they are many, a doubt says so."""
        deleted = sum(queue.deleted for _, queue in self._queues() if queue.is_intact)
        if deleted:
            warn(f"deleted from {self.name}, and left out: {pluralize(deleted, 'audited row')}.")

    def doubt_from_any_loss(self) -> Doubt | None:
        """Return a doubt if even one audited row is gone, which may have been a mistake."""
        deleted = sum(queue.deleted for _, queue in self._queues())
        if not deleted:
            return None
        return Doubt(
            "queue",
            f"{self.name} has lost {pluralize(deleted, 'audited row')}, and a promise must allow "
            f"for each. Restore those rows from a copy of the file, with or without a label. "
            f"{DECLARE}",
        )

    def _doubt(self, queues: list[QueueRows]) -> Doubt | None:
        if not any(queue.audits for queue in queues):
            return Doubt(
                "queue",
                f"{self.name} is a queue without an audit, so its labels say nothing of the rows "
                "that the model answers. Add --audit to the next `abstain predict`.",
            )
        deleted = sum(queue.deleted for queue in queues if not queue.is_intact)
        if deleted:
            return Doubt(
                "queue",
                f"{self.name} has lost {pluralize(deleted, 'audited row')}, so its labels may not "
                "be a fair sample. Restore those rows from a copy of the file.",
            )
        return None

    def _queues(self, is_declared: bool = False) -> Iterator[tuple[np.ndarray, QueueRows]]:
        """Yield each queue, after the positions of its rows in the file."""
        for _, tickets in self.tickets[self.current].groupby("queue", sort=False):
            rows = tickets.index.to_numpy()
            queue = QueueRows(
                self.labelled[rows],
                self.reviewed[rows],
                tickets["audit_rank"].to_numpy(),
                batch_rows=int(tickets["batch_rows"].iloc[0]),
                reviews=int(tickets["reviews"].iloc[0]),
                audits=int(tickets["audits"].iloc[0]),
                is_declared=is_declared,
            )
            yield rows, queue
