"""Any map-style Dataset of (input, label) pairs."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning import seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from abstain.data.module import Corpus, DataModule
from abstain.data.schema import Schema, moments
from abstain.data.splits import split_rows
from abstain.runtime.errors import InputError, require


class DatasetModule(DataModule):
    """A DataModule over any Dataset. `train_transform` changes training inputs alone."""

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

    def load(self) -> Corpus:
        with isolate_rng():  # a Dataset that draws its data must draw the same on every start
            seed_everything(self.seed, verbose=False)
            self.parts = [make() for make in self.makers]
            return self._scan()

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return (inputs for inputs, _ in self._pairs(batches, training))

    def _pairs(self, batches: list[Tensor], training: bool) -> Iterator[tuple[Tensor, list[Any]]]:
        samples = _Samples(self.parts, self.train_transform if training else None)
        rows = [batch.tolist() for batch in batches]
        for pair in DataLoader(
            samples, batch_sampler=rows, collate_fn=_collate, num_workers=self.num_workers
        ):
            if isinstance(pair, InputError):
                raise pair
            yield pair

    def _scan(self) -> Corpus:
        """Read all rows once, for the labels, the checksum and the training rows' moments."""
        for part in self.parts:
            if not (hasattr(part, "__len__") and hasattr(part, "__getitem__") and len(part)):
                name = type(part).__name__
                raise InputError(f"{name} must be a map-style Dataset with at least one sample.")
        rows, official = len(self.parts[0]), sum(map(len, self.parts[1:]))
        splits = split_rows(rows, self.seed, self.val_size, self.test_size, official)
        digest = hashlib.sha256()
        labels: dict[int, Any] = {}
        example = _collate([_Samples(self.parts, None)[0]])
        if isinstance(example, InputError):
            raise example
        shape, dtype = example[0].shape[1:], example[0].dtype

        def scan(split: Tensor) -> Iterator[Tensor]:
            batches = list(split.split(self.batch_size))
            for batch, (inputs, named) in zip(batches, self._pairs(batches, False), strict=True):
                if inputs.shape[1:] != shape:
                    raise _uneven(shape, inputs.shape[1:])
                digest.update(inputs.contiguous().numpy().tobytes())
                labels.update(zip(batch.tolist(), named, strict=True))
                yield inputs

        mean, std = moments(scan(splits.train))
        for _ in scan(torch.cat([splits.val, splits.test])):
            pass
        values, targets = np.unique([labels[row] for row in sorted(labels)], return_inverse=True)
        digest.update(repr((values.tolist(), targets.tolist())).encode())

        scaling = (mean, std) if self.standardise and dtype.is_floating_point else (None, None)
        classes = _class_names(self.parts[0], values.tolist())
        schema = Schema(classes, list(shape), str(dtype).removeprefix("torch."), *scaling)
        name = type(self.parts[0]).__name__
        return Corpus(name, torch.tensor(targets), splits, schema, digest.hexdigest())


class _Samples(Dataset[Any]):
    """The parts end to end, with inputs as tensors. Like `_collate`, it returns its errors:
    raised in a worker, they would reach the user wrapped in a traceback."""

    def __init__(self, parts: list[Any], transform: Callable[[Any], Any] | None) -> None:
        self.parts, self.transform = parts, transform
        self.starts = [0, len(parts[0])]

    def __getitem__(self, row: int) -> tuple[Tensor, Any] | InputError:
        part = bisect_right(self.starts, row) - 1
        sample = self.parts[part][row - self.starts[part]]
        if not isinstance(sample, tuple | list) or len(sample) != 2:
            got = type(sample).__name__
            return InputError(f"a Dataset must give (input, label) pairs; row {row} is a {got}.")
        inputs, label = sample
        if np.asarray(label).size != 1:
            return InputError(f"a label must be one class; that of row {row} is {label!r}.")
        label = np.asarray(label).item()
        if isinstance(label, float) and not label.is_integer():
            return InputError(f"a label must be a whole number or text; row {row} has {label}.")
        return _as_tensor(self.transform(inputs) if self.transform else inputs), label


def _as_tensor(inputs: Any) -> Tensor:
    """Convert an input: images and bytes to float32 in [0, 1], other fractions to float32."""
    if isinstance(inputs, Image.Image):
        from torchvision.transforms.functional import to_tensor

        inputs = to_tensor(inputs.convert("RGB") if inputs.mode == "P" else inputs)
    tensor = torch.atleast_1d(torch.as_tensor(inputs)).as_subclass(Tensor)
    if tensor.dtype == torch.uint8:
        return tensor / 255
    return tensor.float() if tensor.is_floating_point() else tensor


def _collate(samples: list[Any]) -> tuple[Tensor, list[Any]] | InputError:
    for sample in samples:
        if isinstance(sample, InputError):
            return sample
        if sample[0].shape != samples[0][0].shape:
            return _uneven(samples[0][0].shape, sample[0].shape)
    inputs, labels = zip(*samples, strict=True)
    return torch.stack(inputs), list(labels)


def _uneven(one: torch.Size, other: torch.Size) -> InputError:
    return InputError(
        f"the Dataset's inputs differ in shape: {list(one)} and {list(other)}. "
        "Give it a transform that makes them alike, such as Resize."
    )


def _class_names(dataset: Any, labels: list[Any]) -> list[str]:
    names = list(getattr(dataset, "classes", []))
    named = all(isinstance(label, int) and 0 <= label < len(names) for label in labels)
    return [str(names[label] if named else label) for label in labels]
