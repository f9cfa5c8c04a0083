"""The base class for a user's tables and images, with cross-validation folds and epoch sizing."""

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

_MIN_EPOCH_BATCHES = 32
_MIN_EPOCH_SHARE = 0.1
_MAX_VALIDATION_ROWS = 4096


class OwnData(DataModule):
    """A DataModule with cross-validation folds, whose `load` leaves all inputs in `features`.

    Unless it is `frozen`, its encoder is the backbone, and is fine-tuned.
    """

    features: Tensor

    def __init__(
        self,
        seed: int,
        batch_size: int | None,
        folds: int,
        val_size: float,
        test_size: float,
        frozen: bool,
    ) -> None:
        super().__init__(seed, 1 if batch_size is None else batch_size, val_size=val_size)
        require(1 <= folds <= 20, "data.folds", "from 1 to 20", folds)
        require(0 <= test_size < 1, "data.test_size", "at least 0 and below 1", test_size)
        require(frozen or folds == 1, "data.folds", "1 for fine-tuning", folds)
        self.small = frozen
        self.scheme = SplitScheme(seed, folds, val_size, test_size, trains_every_class=True)
        self._batch_size_is_fixed = batch_size is not None

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return iter(take(self.features, batches, self.device))

    def epoch_rows(self, rows: int) -> int:
        """Return the rows in an epoch: a share of the training rows, with a lower limit.

        A small table needs many passes over its rows, and a large one needs few. An epoch of
        fine-tuning has all the rows.
        """
        share = _MIN_EPOCH_SHARE * len(self.corpus.splits.train)
        drawn = self.batch_size * max(_MIN_EPOCH_BATCHES, math.ceil(share / self.batch_size))
        return drawn if self.small else max(drawn, rows)

    def finalise_classes(
        self, folded: FoldSplits, targets: np.ndarray, classes: list[str]
    ) -> tuple[list[str], tuple[str, ...]]:
        """Finalise the classes, and choose the batch size unless the user has set one.

        Returns the classes to learn and the classes that only test rows have. `targets` is
        renumbered in place to match that order. Fewer than two training classes raise InputError.
        """
        learnt = np.isin(np.arange(len(classes)), targets[folded.known]) | self.legacy_reading
        order = np.argsort(~learnt, kind="stable")
        targets[targets >= 0] = order.argsort()[targets[targets >= 0]]
        names = [classes[number] for number in order]
        classes = names[: learnt.sum()]
        test_classes = tuple(names[learnt.sum() :])

        counts = np.bincount(targets[folded.splits.train], minlength=len(classes))
        if np.count_nonzero(counts) < 2:
            raise InputError(
                f"the training rows hold only the class {classes[counts.argmax()]!r}. "
                "Bring examples of at least two."
            )
        rare = [name for name, count in zip(classes, counts, strict=True) if count < 5]
        if rare:
            warn(f"with under 5 rows to train on, {format_names(rare)} can hardly be learnt.")
        if not self._batch_size_is_fixed:
            self.batch_size = int(np.clip(2 ** round(math.log2(2 * counts.sum() ** 0.5)), 32, 512))
        return classes, test_classes

    @property
    def encoder_use(self) -> str:
        return "frozen" if self.small else "fine-tuned"

    @staticmethod
    def describe(folded: FoldSplits, how: str) -> str:
        """Return a sentence on the sizes of the splits. `how` names the method of splitting."""
        train, val, test = map(len, folded.splits)
        learning = f"{pluralize(train, 'row')} to train on and {val:,} to validate on"
        if folded.folds:
            learning = f"{len(folded.known):,} rows in {len(folded.folds)} folds"
        testing = f"{test:,}" if test else "none"
        return f"Split, {how}: {learning}, and {testing} to test on."


class Fold(DataView):
    """The data of one cross-validation fold, for one member of an ensemble.

    All folds get epochs and validation splits of the same size, so that they can train as a stack.
    """

    def __init__(self, source: DataModule, number: int, seed: int) -> None:
        super().__init__(source, seed)
        self.number = number

    def load(self) -> Corpus:
        corpus = super().load()
        splits = corpus.folds[self.number]
        val_count = min(_MAX_VALIDATION_ROWS, max(len(fold.val) for fold in corpus.folds))
        evenly_spaced = torch.arange(val_count) * len(splits.val) // val_count
        return replace(corpus, splits=splits._replace(val=splits.val[evenly_spaced]), folds=())
