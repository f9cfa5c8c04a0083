"""Any map-style Dataset of (input, label) pairs."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DataLoader

from abstain.data.module import Corpus, DataModule
from abstain.data.samples import MixedModesError, Samples, bands_of, collate, uneven
from abstain.data.scaling import moments
from abstain.data.splits import Splits, split_rows
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.text import format_value
from abstain.tables.checksums import fingerprints
from abstain.tables.names import positions
from abstain.tables.schema import Schema

_SAME_SAMPLES = {"transform", "target_transform", "download"}  # arguments that choose no rows


class DatasetModule(DataModule):
    """A DataModule over any Dataset. `train_transform` changes training inputs alone.

    Where the test set is of the training set's class, `shared` holds the arguments that it has
    inherited, and `differing` the names of the others.
    """

    def __init__(
        self,
        seed: int,
        dataset: Callable[[], Any],
        test_dataset: Callable[[], Any] | None = None,
        train_transform: Callable[[Any], Any] | None = None,
        standardise: bool = True,
        batch_size: int = 128,
        val_size: float = 0.2,
        test_size: float = 0.2,
        num_workers: int = 0,
    ) -> None:
        super().__init__(seed, batch_size, val_size=val_size, test_size=test_size)
        require(num_workers >= 0, "data.num_workers", "at least 0", num_workers)
        self.makers = [dataset] if test_dataset is None else [dataset, test_dataset]
        self.train_transform, self.standardise = train_transform, standardise
        self.val_size, self.test_size, self.num_workers = val_size, test_size, num_workers
        self.shared, self.differing = dict[str, Any](), {"class_path"}

    def load(self) -> Corpus:
        with isolate_rng():  # a Dataset that draws its data must draw the same on every start
            seed_everything(self.seed, verbose=False)
            self.parts = [make() for make in self.makers]
            for part in self.parts:
                if not (hasattr(part, "__len__") and hasattr(part, "__getitem__") and len(part)):
                    name = type(part).__name__
                    hint = f" To return a DataModule, annotate the function with `-> {name}`."
                    raise InputError(
                        f"{name} must be a map-style Dataset with a sample or more."
                        + hint * isinstance(part, LightningDataModule)
                    )
            with isolate_rng():
                first = self.parts[0][0]
            self.bands: str | None = bands_of(
                first[0] if isinstance(first, tuple | list) and first else None
            )
            try:
                return self._scan()
            except MixedModesError:
                self.bands = None
                return self._scan()

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return (inputs for inputs, _ in self._pairs(batches, training))

    def _pairs(self, batches: list[Tensor], training: bool) -> Iterator[tuple[Tensor, list[Any]]]:
        samples = Samples(self.parts, self.train_transform if training else None, self.bands)
        rows = [batch.tolist() for batch in batches]
        for pair in DataLoader(
            samples, batch_sampler=rows, collate_fn=collate, num_workers=self.num_workers
        ):
            if isinstance(pair, InputError):
                raise pair
            yield pair

    def _scan(self) -> Corpus:
        """Read all rows once, for the labels, the checksum and the training rows' moments."""
        rows, separate = len(self.parts[0]), sum(map(len, self.parts[1:]))
        splits = split_rows(rows, self.seed, self.val_size, self.test_size, separate)
        splits = self.keep_split(splits).splits
        digest, prints = hashlib.sha256(), np.zeros(rows + separate, np.int64)
        labels: dict[int, Any] = {}
        example = collate([Samples(self.parts, None, self.bands)[0]])
        if isinstance(example, InputError):
            raise example
        shape, dtype = example[0].shape[1:], example[0].dtype

        def scan(split: Tensor) -> Iterator[Tensor]:
            batches = list(split.split(self.batch_size))
            for batch, (inputs, named) in zip(batches, self._pairs(batches, False), strict=True):
                if inputs.shape[1:] != shape:
                    raise uneven(shape, inputs.shape[1:])
                digest.update((values := inputs.contiguous().numpy()).tobytes())
                labels.update(zip(batch.tolist(), named, strict=True))
                if separate:
                    prints[batch] = fingerprints(values)
                yield inputs

        mean, std = moments(scan(splits.train))
        for _ in scan(torch.cat([splits.val, splits.test])):
            pass
        values, numbers = np.unique([labels[row] for row in sorted(labels)], return_inverse=True)
        digest.update(repr((values.tolist(), numbers.tolist())).encode())
        targets, classes, others = self._classes(values[numbers].tolist(), splits)
        scaling = (mean, std) if self.standardise and dtype.is_floating_point else (None, None)
        shared = ", ".join(f"{key} {format_value(value)}" for key, value in self.shared.items())
        return Corpus(
            type(self.parts[0]).__name__,
            targets,
            splits,
            Schema(classes, list(shape), str(dtype).removeprefix("torch."), *scaling),
            digest.hexdigest(),
            notes=(f"The test_dataset has inherited {shared}.",) if shared else (),
            repeat=self._tested_again(prints, numbers, shared) if separate else None,
            test_classes=tuple(others),
        )

    def _classes(self, labels: list[Any], splits: Splits) -> tuple[Tensor, list[str], list[str]]:
        """Return the targets, the classes to learn, and those of test rows alone.

        A test set that lists other `classes` than the training set is matched to it by name.
        """
        rows = len(self.parts[0])
        known = range(len(labels)) if self.legacy_reading else torch.cat(splits[:2]).tolist()
        learnt = sorted({labels[row] for row in known})
        names = _class_names(self.parts[0], labels[:rows])
        theirs = _class_names(self.parts[-1], labels[rows:])
        if names and theirs and names != theirs and labels[rows:]:
            found = positions(theirs, names)
            if max(found) < 0:
                warn(
                    "no class of the test_dataset has a known name, so they are matched by number."
                )
            else:
                labels[rows:] = [found[n] if found[n] >= 0 else theirs[n] for n in labels[rows:]]

        every = list(dict.fromkeys([*learnt, *labels]))
        target, named = {label: n for n, label in enumerate(every)}, dict(enumerate(names))
        classes = [str(named.get(label, label)) for label in every]
        targets = torch.tensor([target[label] for label in labels])
        return targets, classes[: len(learnt)], classes[len(learnt) :]

    def _tested_again(self, prints: np.ndarray, labels: np.ndarray, shared: str) -> Tensor | None:
        """If the test set is mostly training data, warn, and return which rows are."""
        rows = len(self.parts[0])
        copied = np.isin(prints[rows:], prints[:rows])
        if not self.differing - _SAME_SAMPLES and np.array_equal(labels[rows:], labels[:rows]):
            copied[:] = True  # random transforms would hide it
        if copied.mean() <= 0.5:
            return None
        warn(
            "the test_dataset is the training data, which flatters its figures. "
            + (f"It has inherited {shared}: give it its own." if shared else "Name another.")
        )
        return torch.from_numpy(np.concatenate([np.zeros(rows, bool), copied]))


def _class_names(dataset: Any, labels: list[Any]) -> list[str]:
    """Return the Dataset's `classes`, if its labels are positions among them."""
    names = list(map(str, getattr(dataset, "classes", [])))
    return names if all(isinstance(x, int) and 0 <= x < len(names) for x in labels) else []
