"""The epoch metrics of stack members that have no run folder yet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abstain.metrics.samples import Metrics
from abstain.runtime.files import write_atomically

SAVED_EPOCHS = "saved_epochs.txt"  # from which a sweep shows the stack's progress


@dataclass
class History:
    """Holds the rows of every member's metrics.csv, in a form that a checkpoint can store.

    Most candidates of a search lose, and writing a file for each would waste much of its time.

    Args:
        folder: that of the stack's checkpoints.
    """

    folder: Path
    epochs: list[dict[str, Any]] = field(default_factory=list)

    def add(self, position: Metrics, rates: Sequence[float], metrics: Sequence[Metrics]) -> None:
        """Add an epoch. `position` holds the columns that are equal for all members."""
        names = ["lr", *metrics[0]]
        rows = [(rate, *member.values()) for rate, member in zip(rates, metrics, strict=True)]
        values = torch.from_numpy(np.array(rows, dtype=np.float64))  # None becomes NaN
        self.epochs.append({"position": position, "names": names, "values": values})

    def note_progress(self) -> None:
        write_atomically(self.folder / SAVED_EPOCHS, str(len(self.epochs)))

    def rows_of(self, member: int) -> list[Metrics]:
        """Return the rows of a member's metrics.csv."""
        rows = []
        for epoch in self.epochs:
            values = [None if math.isnan(x) else x for x in epoch["values"][member].tolist()]
            rows.append(epoch["position"] | dict(zip(epoch["names"], values, strict=True)))
        return rows
