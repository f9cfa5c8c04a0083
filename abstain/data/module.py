"""What all DataModules share: the seeded split, and loaders over row numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from abstain.data.loader import Loader, derived_seed
from abstain.data.noise import LabelNoise
from abstain.data.splits import FoldSplits, Splits
from abstain.losses.batch import Batch, Extras
from abstain.losses.deferral import EXPERT
from abstain.networks.encoders import Encoder
from abstain.runtime.errors import InputError, require, warn
from abstain.tables.names import format_names, near_duplicates
from abstain.tables.schema import Schema

_SCORED_AT_ONCE = 1024


@dataclass(frozen=True)
class Corpus:
    """A data set, read and split.

    Args:
        checksum: it changes whenever the content does.
        folds: if there are any, the run is an ensemble, with members for each.
        notes: lines that tell the user how the data was read.
        seen: the fingerprints of the training and validation rows.
        estimated: the splits whose targets are not the true classes of a fair sample.
        posterior: the true chance of each class, [N, K], where it is known.
        repeat: which rows are copies of an earlier one, [N], if there are such.
        test_classes: those that only test rows have. Their targets follow the schema's classes.
        amounts: the columns that the costs go by, [N, A], if there are any.
        expert: the class that an expert answers for each row, [N], if there is one.
        held_out: the test rows of classes that were kept from training. They are in no split.
        source_row: the row of the data set that each one is, [N], where some are there twice.
        ngrams: the weight of each n-gram in each row, as a sparse matrix, if a table has text.
    """

    name: str
    targets: Tensor
    splits: Splits
    schema: Schema
    checksum: str
    departures: tuple[str, ...] = ()
    folds: tuple[Splits, ...] = ()
    notes: tuple[str, ...] = ()
    seen: np.ndarray | None = None
    estimated: tuple[str, ...] = ()
    posterior: Tensor | None = None
    repeat: Tensor | None = None
    test_classes: tuple[str, ...] = ()
    amounts: Tensor | None = None
    expert: Tensor | None = None
    held_out: Tensor | None = None
    ngrams: Any = None
    source_row: Tensor | None = None

    def expert_on(self, rows: Tensor) -> Tensor | None:
        return None if self.expert is None else self.expert[rows]


class DataModule(LightningDataModule, ABC):
    """The base of all DataModules. Nothing is read or fetched before `corpus` is first used.

    `small` says that the inputs are short rows, all in memory and read without randomness. They
    are then scored in large batches, and several models can train on them as a stack.
    `augment` says whether it may crop and flip training images by itself, and `accelerator` where
    it may compute while it loads. `seed` decides the split, and `batch_seed` the batches.
    `legacy_reading` is set for a run that release 0.1.0 began, and `stored_split` for any run that
    has stored its split.
    """

    small = False
    augment = True
    accelerator = "auto"
    legacy_reading = False
    stored_split: dict[str, np.ndarray] | None = None
    noise: LabelNoise | None = None
    amount_columns: Sequence[str] = ()
    expert_column: str | None = None

    def __init__(self, seed: int, batch_size: int, **shares: float) -> None:
        super().__init__()
        require(batch_size > 0, "data.batch_size", "at least 1", batch_size)
        for name, share in shares.items():
            require(0 < share < 1, f"data.{name}", "above 0 and below 1", share)
        self.seed, self.batch_seed, self.batch_size = seed, seed, batch_size
        self._kept_split: dict[str, np.ndarray] | None = None
        self.train_on(stage=1, interval=(0.0, 1.0))

    @abstractmethod
    def load(self) -> Corpus: ...

    @abstractmethod
    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        """Yield the inputs for each tensor of row numbers."""

    @cached_property
    def corpus(self) -> Corpus:
        corpus = self.load()
        if alike := near_duplicates([*corpus.schema.classes, *corpus.test_classes]):
            mend = "If they are one, spell them alike."
            warn(f"{format_names(alike)} count as different classes. {mend}")
        if corpus.test_classes:
            warn(
                f"only the test rows have {format_names(corpus.test_classes)}, so any answer there "
                "counts as wrong."
            )
        return corpus

    def keep_split(self, splits: Splits, folds: tuple[Splits, ...] = ()) -> FoldSplits:
        """Return the run's stored split, or this new one if it has none. `load` calls this.

        So a later release may split rows in another way, and a run still goes on with its own.
        """
        chosen = FoldSplits(splits, folds)
        stored = FoldSplits.from_arrays(self.stored_split) if self.stored_split else chosen
        if stored.has_same_rows(chosen):  # if not, the data has changed, which is reported later
            chosen = stored
        self._kept_split = chosen.to_arrays()
        return chosen

    def split_arrays(self) -> dict[str, np.ndarray] | None:
        """Return the split for a run to store, once `corpus` has been read."""
        return self._kept_split

    @cached_property
    def training_targets(self) -> Tensor:
        """The targets that rows have while they train."""
        targets, classes = self.corpus.targets, len(self.corpus.schema.classes)
        if not self.noise:
            return targets
        return (targets + self.noise.shifts(len(targets), classes)) % classes

    def sample_batches(self, rows: int) -> Iterator[Batch]:
        """Yield about so many training rows on the CPU, unaugmented where that can be had."""
        chosen = list(self.corpus.splits.train[:rows].split(256))
        for index, inputs in zip(chosen, self.read(chosen, False), strict=True):
            extras = Extras({name: values[index] for name, values in self._extras().items()})
            yield Batch(inputs.cpu(), self.corpus.targets[index], index, len(index), extras=extras)

    def inputs_of(self, rows: Tensor) -> Tensor:
        """Return these rows' inputs at once, on the CPU. It is for `small` data."""
        self.trainer = None
        return next(self.read([rows], False))

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        """Yield the inputs as a caller would give them to the model, before any frozen encoder."""
        return self.read(batches, False)

    def frozen_encoder(self) -> Encoder | None:
        """Return what makes the network's inputs of the raw ones, with its weights."""
        return None

    @property
    def device(self) -> torch.device | None:
        """Where the batches are wanted. `read` may leave it to Lightning to move them there."""
        return self.trainer.strategy.root_device if self.trainer else None

    def epoch_rows(self, rows: int) -> int:
        """Return how many rows an epoch draws from so many."""
        return rows

    def split_training_rows(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, int] | None]:
        """Return the rows of an epoch, and any others with how many of them join each batch."""
        return rows, None

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        """Return a `name` and a base64 `jpeg`, or a `text`, for each row that a report can show."""
        return {}

    def train_on(self, stage: int, interval: tuple[float, float]) -> None:
        """Serve this interval of the training rows, in an order of the stage's own."""
        self._stage, self._interval = stage, interval

    def train_dataloader(self) -> Loader:
        rows = self.corpus.splits.train
        start, stop = (round(edge * len(rows)) for edge in self._interval)
        if start == stop:
            raise InputError(f"stage {self._stage} gets none of the {len(rows)} training rows.")
        rows, companions = self.split_training_rows(rows[start:stop])
        loader = self._loader(rows, self._epoch_seed)
        loader.companions = companions
        return loader

    def val_dataloader(self) -> Loader:
        return self._loader(self.corpus.splits.val)

    def test_dataloader(self) -> Loader:
        return self._loader(self.corpus.splits.test)

    def predict_dataloader(self) -> list[Loader]:
        return [self._loader(rows) for rows in self.corpus.splits[1:] if len(rows)]

    def _epoch_seed(self) -> int:
        epoch = self.trainer and self.trainer.current_epoch
        return derived_seed(self.batch_seed, self._stage, epoch)

    def _loader(self, rows: Tensor, seed: Callable[[], int] | None = None) -> Loader:
        trainer = self.trainer
        rank, ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        size = max(self.batch_size, _SCORED_AT_ONCE) if self.small and not seed else self.batch_size
        drawn = self.epoch_rows(len(rows)) if seed else None
        targets = self.training_targets if seed else self.corpus.targets
        loader = Loader(self.read, targets, rows, size, seed, rank, ranks, self.device, drawn)
        loader.extras = self._extras()
        return loader

    def _extras(self) -> dict[str, Tensor]:
        return {} if self.corpus.expert is None else {EXPERT: self.corpus.expert}


class DataView(DataModule):
    """Another DataModule, changed in some respect. All else is passed on to that `source`."""

    def __init__(self, source: DataModule, seed: int | None = None) -> None:
        super().__init__(source.seed if seed is None else seed, source.batch_size)
        self.source = source
        self.small = source.small
        self.legacy_reading = source.legacy_reading
        self.batch_seed = source.batch_seed if seed is None else seed
        self.noise = source.noise

    @cached_property
    def corpus(self) -> Corpus:
        return self.load()  # the source has given its warnings

    def load(self) -> Corpus:
        corpus = self.source.corpus
        self.batch_size = self.source.batch_size  # which it may choose as it reads its data
        return corpus

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        self.source.trainer = self.trainer
        return self.source.read(batches, training)

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        self.source.trainer = self.trainer
        return self.source.raw_inputs(batches)

    def split_arrays(self) -> dict[str, np.ndarray] | None:
        return self.source.split_arrays()

    def frozen_encoder(self) -> Encoder | None:
        return self.source.frozen_encoder()

    def epoch_rows(self, rows: int) -> int:
        return self.source.epoch_rows(rows)

    def split_training_rows(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, int] | None]:
        return self.source.split_training_rows(rows)

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        return self.source.thumbnails(rows)
