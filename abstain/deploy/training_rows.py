"""Recognising, among new rows, those that a run has learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from abstain.runs.run import Run
from abstain.tables.checksums import file_checksum, share_with_an_equal

_MOST_EQUAL_BY_CHANCE = 0.05  # beyond this share, leaving out equal rows would bias the others


class Recognised(NamedTuple):
    """A mask of the training rows among some rows, and whether it marks hardly any others."""

    rows: np.ndarray
    is_precise: bool = True


@dataclass(frozen=True)
class TrainingRows:
    """What a run remembers of the data that it has learnt from.

    Args:
        hashes: one for each training and validation row.
        checksums: those of the files that the rows came from.
        tested: the positions of the test rows in the first file, if the run has cut them from it.
        has_true_labels: false for positive and unlabelled data.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    checksums: Sequence[str] = ()
    tested: np.ndarray | None = None
    has_true_labels: bool = True

    @classmethod
    def of(cls, run: Run) -> Self:
        record = run.record()
        has_true_labels = run.outputs("val").has_true_labels
        tested = None
        if has_true_labels and record.kind != "updated" and run.result()["test"]:
            tested = run.outputs("test").index
        return cls(run.seen(), [record.data, *record.updated_on], tested, has_true_labels)

    def among(
        self, hashes: np.ndarray, labelled: np.ndarray, data: Any, has_copies: bool
    ) -> Recognised:
        """Find the training rows among new ones. Mark none if chance explains the equal rows."""
        equal = np.isin(hashes, self.hashes)
        if not equal.any():
            return Recognised(equal)
        is_file = isinstance(data, str | Path) and Path(data).is_file()
        checksum = file_checksum([Path(data)]) if is_file else None
        if checksum == self.checksums[0] and self.tested is not None:
            return Recognised(equal & ~np.isin(np.arange(len(hashes)), self.tested))

        # Copies in the training data would pass for rows that are equal by chance.
        chance = 0.0 if has_copies else share_with_an_equal(self.hashes)
        judged = equal[labelled] if labelled.any() else equal
        spread = np.sqrt(chance * (1 - chance) * (1 / len(judged) + 2 / len(self.hashes)))
        is_beyond_chance = judged.sum() > len(judged) * (chance + 4 * spread + 0.005) + 1
        if is_beyond_chance or checksum in self.checksums:
            return Recognised(equal, is_precise=chance <= _MOST_EQUAL_BY_CHANCE)
        return Recognised(np.zeros_like(equal))
