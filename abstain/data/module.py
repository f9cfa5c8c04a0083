"""The base classes of all DataModules, which handle the seeded split and build the loaders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from abstain.data.loader import Loader, derived_seed
from abstain.data.noise import LabelNoise
from abstain.data.splits import FoldSplits, Splits, held_out_numbers, without_classes
from abstain.decisions.sampling import Doubt
from abstain.losses.batch import Batch, Extras
from abstain.losses.deferral import EXPERT
from abstain.networks.encoders import Encoder
from abstain.runtime.errors import InputError, require, warn
from abstain.tables.names import format_names, near_duplicates
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.schema import Schema

_MIN_EVALUATION_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Corpus:
    """The targets, splits and description of a loaded data set with N rows and K classes.

    Args:
        checksum: a string that changes whenever the content of the data set does.
        departures: sentences that say how this data differs from the paper's protocol.
        folds: the cross-validation folds. If there are any, the run is an ensemble, with members
            for each fold.
        notes: lines that tell the user how the data was read.
        seen: the hashes of the training and validation rows.
        estimated: the names of the splits whose metrics can only be estimated, because their
            targets are not the true classes of a representative sample.
        posterior: the true probability of each class, [N, K], if it is known.
        repeat: a mask of the rows that duplicate an earlier row, [N], if there are any.
        test_classes: the classes that only test rows have. They are numbered after the schema's.
        amounts: the values of the columns that the costs depend on, [N, A], if there are any.
        expert: the class that an expert answers for each row, [N], if there is an expert.
        held_out: the test rows of the classes that were left out of training. They are in no split.
        source_row: each row's number in the original data set, [N], if some rows appear twice.
        ngrams: the weight of each n-gram in each row, as a sparse matrix, if a table has text.
        group: a number that the rows of one group share, [N], if the rows come in groups.
        sampling_weight: how many rows each one stands for, [N], if they were not sampled alike.
        blanks: how many rows without a label go with each one, [N], as in a `LabelledSample`.
        doubt: why the rows on which the run reports may not be a fair sample.
        min_rows: how many rows, or groups, must share an extreme value for the model to store it.
        rounded_edges: what the trained model stores in place of the schema's `edges`, if anything.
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
    group: Tensor | None = None
    sampling_weight: Tensor | None = None
    blanks: Tensor | None = None
    doubt: Doubt | None = None
    min_rows: int = MIN_ROWS
    rounded_edges: list[list[float]] | None = None

    def units_of(self, rows: Tensor) -> np.ndarray:
        """Return a number for each row, which the rows of one group share, as do all copies."""
        units = rows if self.source_row is None else self.source_row[rows]
        if self.group is not None:
            units = self.group[rows]
        if self.repeat is not None:
            units = units.masked_fill(self.repeat[rows], -1)
        return units.numpy()

    def expert_on(self, rows: Tensor) -> Tensor | None:
        """Return the expert's answers for these rows, or None if there is no expert."""
        return None if self.expert is None else self.expert[rows]


class DataModule(LightningDataModule, ABC):
    """The base of all DataModules. Nothing is read or downloaded until `corpus` is first used.

    Attributes:
        small: whether the inputs are short rows, all in memory and read without randomness. They
            are then scored in large batches, and several models can train on them as a stack.
        augment: whether the DataModule may apply its default crops and flips to training images.
        accelerator: the kind of device that it may compute on while it loads.
        seed: the seed of the split.
        batch_seed: the seed of the training batches.
        legacy_reading: whether the run was started by release 0.1.0, and must read data as it did.
        keeps_rare_values: whether an earlier release started it, whose tables kept rare values.
        held_out_classes: the value of `data.held_out`, if it is set.
        encodes_held_out: whether an earlier release started it, which scaled on those classes too.
        stored_split: the split that the run has already stored, if any.
    """

    small = False
    augment = True
    accelerator = "auto"
    legacy_reading = False
    keeps_rare_values = False
    held_out_classes: object = None
    encodes_held_out = False
    stored_split: dict[str, np.ndarray] | None = None
    noise: LabelNoise | None = None
    amount_columns: Sequence[str] = ()
    expert_column: str | None = None

    def __init__(self, seed: int, batch_size: int, **shares: float) -> None:
        super().__init__()
        require(batch_size > 0, "data.batch_size", "at least 1", batch_size)
        for name, share in shares.items():
            require(0 < share < 1, f"data.{name}", "above 0 and below 1", share)
        self.seed = seed
        self.batch_seed = seed
        self.batch_size = batch_size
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
        similar = near_duplicates([*corpus.schema.classes, *corpus.test_classes])
        if similar:
            advice = "If they are one, spell them alike."
            warn(f"{format_names(similar)} count as different classes. {advice}")
        if corpus.test_classes:
            warn(
                f"only the test rows have {format_names(corpus.test_classes)}, so any answer there "
                "counts as wrong."
            )
        return corpus

    def keep_split(self, splits: Splits, folds: tuple[Splits, ...] = ()) -> FoldSplits:
        """Return the run's stored split, or this new one if it has none. `load` calls this.

        A run therefore keeps its split even if a later release splits the rows differently.
        """
        chosen = FoldSplits(splits, folds)
        stored = FoldSplits.from_arrays(self.stored_split) if self.stored_split else chosen
        if stored.has_same_rows(chosen):  # if not, the data has changed, which is reported later
            chosen = stored
        self._kept_split = chosen.to_arrays()
        return chosen

    def splits_to_fit(self, splits: Splits, targets: Tensor, classes: Sequence[str]) -> Splits:
        """Return the splits on which `load` may fit its scaling and encodings.

        They lack the rows of any held-out classes, of which the model must know nothing.
        """
        if self.held_out_classes is None or self.encodes_held_out:
            return splits
        return without_classes(splits, targets, held_out_numbers(self.held_out_classes, classes))

    def split_arrays(self) -> dict[str, np.ndarray] | None:
        """Return the split for a run to store, once `corpus` has been read."""
        return self._kept_split

    @cached_property
    def training_targets(self) -> Tensor:
        """The targets to train on: those of the corpus, with any label noise applied."""
        targets = self.corpus.targets
        classes = len(self.corpus.schema.classes)
        if not self.noise:
            return targets
        return (targets + self.noise.shifts(len(targets), classes)) % classes

    def sample_batches(self, rows: int) -> Iterator[Batch]:
        """Yield about `rows` training rows in batches, on the CPU and unaugmented if possible."""
        batches = list(self.corpus.splits.train[:rows].split(256))
        for index, inputs in zip(batches, self.read(batches, False), strict=True):
            extras = Extras({name: values[index] for name, values in self._extras().items()})
            on_cpu = move_data_to_device(inputs, "cpu")
            yield Batch(on_cpu, self.corpus.targets[index], index, len(index), extras=extras)

    def inputs_of(self, rows: Tensor) -> Tensor:
        """Return the inputs of these rows as one tensor on the CPU. Use it for `small` data."""
        self.trainer = None
        return next(self.read([rows], False))

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        """Yield the inputs as a caller would give them to the model, before any frozen encoder."""
        return self.read(batches, False)

    def frozen_encoder(self) -> Encoder | None:
        """Return the encoder, with weights, that turns raw inputs into the network's, if any."""
        return None

    @property
    def device(self) -> torch.device | None:
        """The device that training runs on. `read` may let Lightning move the batches there."""
        return self.trainer.strategy.root_device if self.trainer else None

    def epoch_rows(self, rows: int) -> int:
        """Return how many rows an epoch draws from a training set of `rows` rows."""
        return rows

    def split_training_rows(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, int] | None]:
        """Separate the rows that make up an epoch from any rows that are added to every batch.

        The second value is None, or those additional rows and how many of them each batch gets.
        """
        return rows, None

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        """Return a `name` and a base64 `jpeg`, or a `text`, for each row that a report can show."""
        return {}

    def train_on(self, stage: int, interval: tuple[float, float]) -> None:
        """Select the part of the training rows that a stage trains on.

        `interval` gives its start and end as fractions. Each stage shuffles with a different seed.
        """
        self._stage = stage
        self._interval = interval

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
        """Build a loader over these rows: for training if `seed` is given, else for evaluation."""
        trainer = self.trainer
        rank, ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        size = self.batch_size
        if self.small and not seed:
            size = max(size, _MIN_EVALUATION_BATCH_SIZE)
        epoch_rows = self.epoch_rows(len(rows)) if seed else None
        targets = self.training_targets if seed else self.corpus.targets
        loader = Loader(self.read, targets, rows, size, seed, rank, ranks, self.device, epoch_rows)
        loader.extras = self._extras()
        return loader

    def _extras(self) -> dict[str, Tensor]:
        return {} if self.corpus.expert is None else {EXPERT: self.corpus.expert}


class DataView(DataModule):
    """A wrapper that changes some aspect of the DataModule `source`, and delegates the rest."""

    def __init__(self, source: DataModule, seed: int | None = None) -> None:
        super().__init__(source.seed if seed is None else seed, source.batch_size)
        self.source = source
        self.small = source.small
        self.legacy_reading = source.legacy_reading
        self.keeps_rare_values = source.keeps_rare_values
        self.encodes_held_out = source.encodes_held_out
        self.batch_seed = source.batch_seed if seed is None else seed
        self.noise = source.noise

    @cached_property
    def corpus(self) -> Corpus:
        return self.load()  # the source has already issued the warnings

    def load(self) -> Corpus:
        corpus = self.source.corpus
        self.batch_size = self.source.batch_size  # the source may choose it while loading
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
