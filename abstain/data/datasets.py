"""A DataModule for any map-style Dataset of (input, label) pairs, or Hugging Face's."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DataLoader

from abstain.data.hugging_face.pairs import LabelledSplits, labelled_parts
from abstain.data.module import Corpus, DataModule
from abstain.data.samples import MixedModesError, Samples, bands_of, collate, shape_mismatch_error
from abstain.data.scaling import moments
from abstain.data.splits import FoldSplits, Splits, split_rows, with_every_class_in_training
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.text import format_value
from abstain.tables.checksums import fingerprints
from abstain.tables.hugging_face import is_dataset
from abstain.tables.names import positions
from abstain.tables.schema import Schema

# Dataset arguments that do not affect which rows the Dataset has.
_ROW_PRESERVING_ARGUMENTS = {"transform", "target_transform", "download"}
_DEFAULT_SHARE = 0.2


class DatasetModule(DataModule):
    """Any map-style Dataset of (input, label) pairs, or a Dataset from Hugging Face's `datasets`.

    Inputs may be tensors, arrays or PIL images, all of one shape. Images and bytes are scaled to
    [0, 1], and images that differ in their channels all become RGB. Labels may be whole numbers or
    text. If the random split leaves a class with no training row, one of its validation rows, or
    else of its test rows, moves to training. A separate test set never gives up a row.

    Args:
        dataset: the class path of a Dataset, or of a function that returns one. `--data PATH` is
            short for this. A `seed` argument of that Dataset is set by `data.seed`.
        test_dataset: a separate test set. Give another class, or only the arguments that differ
            from those of `dataset`. Its `classes` are matched to the training set's by name.
        train_transform: a transform for the inputs of training rows only, such as augmentation.
        standardise: whether to standardise the inputs, by channel for images and by feature for
            vectors. Integer inputs, such as tokens, are left alone. So are the `pixel_values`,
            `input_values` and `input_features` of a Hugging Face processor.
        batch_size: the number of rows in a training batch, over all devices.
        val_size: the share of the rows, after the test rows are taken out, to validate on.
        test_size: the share of the rows to test on, if there is no separate test set.
        num_workers: the number of processes that load samples.
    """

    trains_every_class = True  # whether a new split leaves each class at least one training row

    def __init__(
        self,
        seed: int,
        dataset: Callable[[], Any],
        test_dataset: Callable[[], Any] | None = None,
        train_transform: Callable[[Any], Any] | None = None,
        standardise: bool = True,
        batch_size: int = 128,
        val_size: float = _DEFAULT_SHARE,
        test_size: float = _DEFAULT_SHARE,
        num_workers: int = 0,
    ) -> None:
        super().__init__(seed, batch_size, val_size=val_size, test_size=test_size)
        require(num_workers >= 0, "data.num_workers", "at least 0", num_workers)
        self.factories = [dataset] if test_dataset is None else [dataset, test_dataset]
        self.train_transform = train_transform
        self.standardise = standardise
        self.val_size = val_size
        self.test_size = test_size
        self.num_workers = num_workers
        # If both Datasets have the same class: the constructor arguments that the test Dataset has
        # inherited, and the names of those that differ.
        self.shared: dict[str, Any] = {}
        self.differing = {"class_path"}

    def load(self) -> Corpus:
        corpus = self._load_with_split()
        if self.stored_split or not self.trains_every_class:
            return corpus
        # Only now are the labels known. The scaling and the checksum depend on the split, so a
        # corrected split means reading the rows again, just as when the run is reopened.
        splits = with_every_class_in_training(corpus.splits, corpus.targets, len(self.parts[0]))
        if len(splits.train) == len(corpus.splits.train):
            return corpus
        self.stored_split = FoldSplits(splits, ()).to_arrays()
        return self._load_with_split()

    def _load_with_split(self) -> Corpus:
        """Build and read the Datasets, with the stored split if there is one, else a random one."""
        with isolate_rng():  # a Dataset that draws its data must draw the same on every start
            seed_everything(self.seed, verbose=False)
            self.parts = self._make_parts()
            for part in self.parts:
                if not (hasattr(part, "__len__") and hasattr(part, "__getitem__") and len(part)):
                    name = type(part).__name__
                    message = f"{name} must be a map-style Dataset with a sample or more."
                    if isinstance(part, LightningDataModule):
                        message += (
                            f" To return a DataModule, annotate the function with `-> {name}`."
                        )
                    raise InputError(message)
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

    def _make_parts(self) -> list[Any]:
        """Return the Dataset of pairs to learn from, followed by any to test on."""
        parts: list[Any] = []
        for make in self.factories:
            data = make()
            parts += labelled_parts(data) if is_dataset(data) else [data]
        if len(parts) > 2:
            raise InputError("the DatasetDict has a test split. Leave out --data.test_dataset.")
        if len(parts) > len(self.factories) and self.test_size != _DEFAULT_SHARE:
            warn(f"data.test_size {self.test_size:g} has no effect beside a test split.")
        if _given_val_rows(parts[0]) and self.val_size != _DEFAULT_SHARE:
            warn(f"data.val_size {self.val_size:g} has no effect beside a validation split.")
        return parts

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return (inputs for inputs, _ in self._pairs(batches, training))

    def _pairs(self, batches: list[Tensor], training: bool) -> Iterator[tuple[Any, list[Any]]]:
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
        hugging_face = self.parts[0] if isinstance(self.parts[0], LabelledSplits) else None
        rows = len(self.parts[0])
        test_count = sum(map(len, self.parts[1:]))
        val_count = _given_val_rows(self.parts[0])
        splits = split_rows(rows, self.seed, self.val_size, self.test_size, test_count, val_count)
        splits = self.keep_split(splits).splits
        digest = hashlib.sha256()
        row_hashes = np.zeros(rows + test_count, np.int64)
        labels: dict[int, Any] = {}
        example = collate([Samples(self.parts, None, self.bands)[0]])
        if isinstance(example, InputError):
            raise example
        has_tokens = not isinstance(example[0], Tensor)
        shape = torch.Size() if has_tokens else example[0].shape[1:]
        dtype = torch.int64 if has_tokens else example[0].dtype

        def scan(split: Tensor) -> Iterator[Tensor]:
            batches = list(split.split(self.batch_size))
            pairs = self._pairs(batches, False)
            for batch, (inputs, batch_labels) in zip(batches, pairs, strict=True):
                labels.update(zip(batch.tolist(), batch_labels, strict=True))
                if has_tokens:
                    row_hashes[batch] = fingerprints(_without_padding(inputs))
                    digest.update(row_hashes[batch].tobytes())
                    continue
                if inputs.shape[1:] != shape:
                    raise shape_mismatch_error(shape, inputs.shape[1:])
                values = inputs.contiguous().numpy()
                digest.update(values.tobytes())
                if test_count:
                    row_hashes[batch] = fingerprints(values)
                yield inputs

        training_inputs = scan(splits.train)
        is_scaled = self.standardise and dtype.is_floating_point
        is_scaled = is_scaled and not (hugging_face and hugging_face.is_processed)
        scaling = moments(training_inputs) if is_scaled else (None, None)
        for _ in chain(training_inputs, scan(torch.cat([splits.val, splits.test]))):
            pass
        values, numbers = np.unique([labels[row] for row in sorted(labels)], return_inverse=True)
        digest.update(repr((values.tolist(), numbers.tolist())).encode())
        targets, classes, test_classes = self._classes(values[numbers].tolist(), splits)
        fitted_rows = self.splits_to_fit(splits, targets, classes).train
        if is_scaled and len(fitted_rows) < len(splits.train):  # the labels were unknown until now
            scaling = moments(self.read(list(fitted_rows.split(self.batch_size)), False))
        shared = ", ".join(f"{key} {format_value(value)}" for key, value in self.shared.items())
        notes = [hugging_face.note] if hugging_face else []
        if shared:
            notes.append(f"The test_dataset has inherited {shared}.")
        return Corpus(
            hugging_face.name if hugging_face else type(self.parts[0]).__name__,
            targets,
            splits,
            Schema(classes, list(shape), str(dtype).removeprefix("torch."), *scaling),
            digest.hexdigest(),
            notes=tuple(notes),
            repeat=self._test_duplicates(row_hashes, numbers, shared) if test_count else None,
            test_classes=tuple(test_classes),
        )

    def _classes(self, labels: list[Any], splits: Splits) -> tuple[Tensor, list[str], list[str]]:
        """Return the targets, the classes to learn, and the classes that only test rows have.

        If the test set lists different `classes` than the training set, they are matched by name.
        """
        rows = len(self.parts[0])
        known = range(len(labels)) if self.legacy_reading else torch.cat(splits[:2]).tolist()
        learnt = sorted({labels[row] for row in known})
        names = _class_names(self.parts[0], labels[:rows])
        test_names = _class_names(self.parts[-1], labels[rows:])
        if names and test_names and names != test_names and labels[rows:]:
            matches = positions(test_names, names)
            if max(matches) < 0:
                warn(
                    "no class of the test_dataset has a known name, so they are matched by number."
                )
            else:
                labels[rows:] = [
                    matches[label] if matches[label] >= 0 else test_names[label]
                    for label in labels[rows:]
                ]

        all_labels = list(dict.fromkeys([*learnt, *labels]))
        target_of = {label: number for number, label in enumerate(all_labels)}
        name_of = dict(enumerate(names))
        classes = [str(name_of.get(label, label)) for label in all_labels]
        targets = torch.tensor([target_of[label] for label in labels])
        return targets, classes[: len(learnt)], classes[len(learnt) :]

    def _test_duplicates(
        self, row_hashes: np.ndarray, labels: np.ndarray, shared: str
    ) -> Tensor | None:
        """If most test rows are copies of training rows, warn and return a mask of the copies."""
        rows = len(self.parts[0])
        copied = np.isin(row_hashes[rows:], row_hashes[:rows])
        same_arguments = not self.differing - _ROW_PRESERVING_ARGUMENTS
        if same_arguments and np.array_equal(labels[rows:], labels[:rows]):
            copied[:] = True  # with random transforms, the hashes of the same rows would differ
        if copied.mean() <= 0.5:
            return None
        warn(
            "the test_dataset is the training data, so the test figures are too optimistic. "
            + (f"It has inherited {shared}: give it its own." if shared else "Name another.")
        )
        return torch.from_numpy(np.concatenate([np.zeros(rows, bool), copied]))


def _given_val_rows(dataset: Any) -> int:
    return dataset.val_rows if isinstance(dataset, LabelledSplits) else 0


def _without_padding(tokens: dict[str, Tensor]) -> Iterator[np.ndarray]:
    """Yield all that the tokenizer has given for each text of a batch, as one array."""
    by_text = torch.stack(list(tokens.values()), 2)
    for text, mask in zip(by_text, tokens["attention_mask"], strict=True):
        yield text[mask.bool()].numpy()


def _class_names(dataset: Any, labels: list[Any]) -> list[str]:
    """Return the Dataset's `classes`, if its labels are positions among them."""
    names = list(map(str, getattr(dataset, "classes", [])))
    return names if all(isinstance(x, int) and 0 <= x < len(names) for x in labels) else []
