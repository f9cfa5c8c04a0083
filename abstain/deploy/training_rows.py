"""Recognising, among new rows, those that a run has learnt from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from abstain.config.slots import UNTRAINED
from abstain.runs.run import Run
from abstain.tables.checksums import file_checksum, share_with_an_equal

_MOST_EQUAL_BY_CHANCE = 0.05  # beyond this share, leaving out equal rows would bias the others
# A part of a file, such as its surest rows, may be equal to others so many times as often.
_DENSER = 3


class Recognised(NamedTuple):
    """A mask of the training rows among some rows, and whether it marks hardly any others."""

    rows: np.ndarray
    is_precise: bool = True


@dataclass(frozen=True)
class TrainingRows:
    """What a run remembers of the data that it has learnt from.

    Args:
        hashes: one for each training and validation row.
        files: by each file's checksum, the positions of those rows in it, if they are known.
        has_true_labels: false for positive and unlabelled data.
        are_scores: whether the rows are another model's scores, which are often equal by chance.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    files: Mapping[str, np.ndarray | None] = field(default_factory=dict)
    has_true_labels: bool = True
    are_scores: bool = False

    @classmethod
    def of(cls, run: Run) -> Self:
        record = run.record()
        val = run.outputs("val")
        are_scores = run.config()["data"]["class_path"] in UNTRAINED
        files: dict[str, np.ndarray | None] = dict.fromkeys([record.data, *record.updated_on])
        split = run.split()
        if record.kind == "scores":
            files[record.data] = val.index
        elif are_scores and split:
            files[record.data] = split["val"]
        if record.kind == "updated" and record.updated_on:
            files[record.updated_on[-1]] = val.index
        return cls(run.seen(), files, val.has_true_labels, are_scores)

    def among(
        self,
        equal: np.ndarray,
        labelled: np.ndarray | bool = True,
        repeat: np.ndarray | None = None,
        data: Any = None,
    ) -> Recognised:
        """Find the training rows among new ones. Mark none if chance explains the equal rows.

        Args:
            equal: a mask of the rows whose hash is among the training rows'.
            labelled, repeat: masks of the rows that have a label, and of any copies.
            data: where the rows come from, which may be a file that the run knows.
        """
        if not equal.any():
            return Recognised(equal)
        is_file = isinstance(data, str | Path) and Path(data).is_file()
        checksum = file_checksum([Path(data)]) if is_file else ""
        positions = self.files.get(checksum)
        if positions is not None:
            return Recognised(np.isin(np.arange(len(equal)), positions))

        # A table of release 0.1.0 has its copies among the hashes, where they look like chance.
        may_hold_copies = repeat is not None and not self.are_scores
        chance = 0.0 if may_hold_copies else share_with_an_equal(self.hashes)
        originals = np.ones_like(equal) if repeat is None else ~repeat
        is_recognised = (
            checksum in self.files
            or self._exceeds(equal[originals], chance * (_DENSER if self.are_scores else 1))
            or self._exceeds(equal[originals & labelled], chance * _DENSER)
        )
        if is_recognised:
            return Recognised(equal, is_precise=chance <= _MOST_EQUAL_BY_CHANCE)
        return Recognised(np.zeros_like(equal))

    def _exceeds(self, equal: np.ndarray, chance: float) -> bool:
        """Return whether clearly more rows are equal than this chance explains."""
        if not len(equal) or chance >= 1:
            return False
        spread = np.sqrt(chance * (1 - chance) * (1 / len(equal) + 2 / len(self.hashes)))
        return bool(equal.sum() > len(equal) * (chance + 4 * spread + 0.005) + 1)
