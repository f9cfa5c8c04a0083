"""What the DataModules for a user's own data share: folds, and epochs that suit any size."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from abstain.data.loader import take
from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import FoldSplits
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables.names import format_names
from abstain.tables.splits import SplitScheme

_EPOCH_BATCHES, _EPOCH_SHARE, _MOST_WATCHED = 32, 0.1, 4096


class OwnData(DataModule):
    """A DataModule with cross-validation folds, whose `load` leaves all inputs in `features`."""

    small = True
    features: Tensor

    def __init__(
        self, seed: int, batch_size: int | None, folds: int, val_size: float, test_size: float
    ) -> None:
        super().__init__(seed, 1 if batch_size is None else batch_size, val_size=val_size)
        require(1 <= folds <= 20, "data.folds", "from 1 to 20", folds)
        require(0 <= test_size < 1, "data.test_size", "at least 0 and below 1", test_size)
        self.scheme, self._sized = (
            SplitScheme(seed, folds, val_size, test_size),
            batch_size is not None,
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return iter(take(self.features, batches, self.device))

    def epoch_rows(self, rows: int) -> int:
        """Size an epoch to the data: a small table needs many passes, and a large one few."""
        share = _EPOCH_SHARE * len(self.corpus.splits.train)
        return self.batch_size * max(_EPOCH_BATCHES, math.ceil(share / self.batch_size))

    def settle(
        self, folded: FoldSplits, targets: np.ndarray, classes: list[str]
    ) -> tuple[list[str], tuple[str, ...]]:
        """Check that there is something to learn, and choose the batch size.

        It returns the classes to learn and those of test rows alone, and renumbers `targets` so.
        """
        learnt = np.isin(np.arange(len(classes)), targets[folded.known]) | self.legacy_reading
        order = np.argsort(~learnt, kind="stable")
        targets[targets >= 0] = order.argsort()[targets[targets >= 0]]
        names = [classes[number] for number in order]
        classes, others = names[: learnt.sum()], tuple(names[learnt.sum() :])

        counts = np.bincount(targets[folded.splits.train], minlength=len(classes))
        if np.count_nonzero(counts) < 2:
            raise InputError(
                f"the training rows hold only the class {classes[counts.argmax()]!r}. "
                "Bring examples of at least two."
            )
        if rare := [name for name, count in zip(classes, counts, strict=True) if count < 5]:
            warn(f"with under 5 rows to train on, {format_names(rare)} can hardly be learnt.")
        if not self._sized:
            self.batch_size = int(np.clip(2 ** round(math.log2(2 * counts.sum() ** 0.5)), 32, 512))
        return classes, others

    @staticmethod
    def describe(folded: FoldSplits, how: str) -> str:
        train, val, test = map(len, folded.splits)
        learning = f"{pluralize(train, 'row')} to train on and {val:,} to validate on"
        if folded.folds:
            learning = f"{len(folded.known):,} rows in {len(folded.folds)} folds"
        return f"Split, {how}: {learning}, and {f'{test:,}' if test else 'none'} to test on."


class Fold(DataView):
    """One member's view of the data. The epochs of all folds are alike, so that they stack."""

    def __init__(self, source: DataModule, number: int, seed: int) -> None:
        super().__init__(source, seed)
        self.number = number

    def load(self) -> Corpus:
        corpus = super().load()
        splits = corpus.folds[self.number]
        watched = min(_MOST_WATCHED, max(len(fold.val) for fold in corpus.folds))
        spread = torch.arange(watched) * len(splits.val) // watched
        return replace(corpus, splits=splits._replace(val=splits.val[spread]), folds=())
