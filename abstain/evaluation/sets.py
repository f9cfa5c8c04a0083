"""Extra test sets by name: corrupted images, held-out classes, CIFAR-10-C and the user's data."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstain.config.imports import find_class, search_in
from abstain.config.slots import Slot
from abstain.data.cache import data_folder
from abstain.data.custom.module import CustomData
from abstain.data.images.corruptions import CORRUPTIONS, STRENGTHS, corrupt
from abstain.data.public.cifar import CLASSES
from abstain.data.samples import Samples, bands_of, collate
from abstain.data.schema import raw_example_inputs
from abstain.decisions.sample import LabelledSample
from abstain.deploy.held_out import new_test_data
from abstain.evaluation.subject import Subject
from abstain.runtime.errors import InputError, first_sentence, require, unknown_name, warn

HELD_OUT = "held_out"
_CIFAR10C = "cifar10c"
_BATCH_SIZE = 128
_CIFAR_TEST_SIZE = 10_000


@dataclass(frozen=True)
class ShiftedSet:
    """An extra test set.

    `about` is a phrase that describes it, shown after its name. `outputs` runs a model on it.
    """

    name: str
    about: str
    outputs: Callable[[Subject], LabelledSample]


def named_sets(requested: Iterable[str] | Mapping[str, Any]) -> list[ShiftedSet]:
    """Return the requested test sets.

    `requested` holds built-in names and NAME=SOURCE strings, or is a dict from name to source.
    """
    pairs = (
        requested.items()
        if isinstance(requested, Mapping)
        else (text.partition("=")[::2] for text in requested)
    )
    sets: list[ShiftedSet] = []
    for name, source in pairs:
        if source is None or source == "":
            sets += _builtin_sets(name)
        else:
            sets.append(_user_set(name, source))
    unique = {test_set.name.lower(): test_set for test_set in sets}
    duplicates = [
        test_set.name for test_set in sets if unique[test_set.name.lower()].about != test_set.about
    ]
    if duplicates:
        raise InputError(f"two test sets have the name {duplicates[0]}. Rename one.")
    return list(unique.values())


def _builtin_sets(name: str) -> list[ShiftedSet]:
    if name == HELD_OUT:
        return [
            ShiftedSet(
                name, "classes held out of training, so any answer is wrong", _run_on_held_out
            )
        ]
    match = re.fullmatch(rf"({_CIFAR10C}-)?(\w+)(?:-(\d+))?", name)
    if not match or not (match[1] or match[2] in (*CORRUPTIONS, "corruptions")):
        known = [*CORRUPTIONS, "corruptions", HELD_OUT]
        others = (
            ". A corruption may have a strength, as in noise-3. You can also give "
            f"{_CIFAR10C}-NAME, or NAME=PATH for your own data"
        )
        raise unknown_name("test set", name, known, others)
    strengths = [int(match[3])] if match[3] else STRENGTHS
    require(strengths[0] in STRENGTHS, f"the strength of {name}", "from 1 to 5", match[3])
    kinds = CORRUPTIONS if match[2] == "corruptions" and not match[1] else [match[2]]
    make = _run_on_cifar10c if match[1] else _run_on_corrupted
    about = "our own corruption of the test images, not the published CIFAR-10-C"
    if match[1]:
        about = "the published CIFAR-10-C, by Hendrycks and Dietterich"
    return [
        ShiftedSet(f"{match[1] or ''}{kind}-{n}", about, partial(make, kind=kind, strength=n))
        for kind in kinds
        for n in strengths
    ]


def _user_set(name: str, source: Any) -> ShiftedSet:
    """Return the test set for a Dataset, a path, or the import path of a Dataset class."""
    is_word = bool(re.fullmatch(r"[A-Za-z0-9]\w{0,39}", name, re.ASCII))
    is_valid = is_word and name not in (HELD_OUT, "test", "val")
    require(is_valid, "a test set's name", "one word other than held_out, test and val", name)
    if not isinstance(source, str | Path):
        return ShiftedSet(
            name, f"a {type(source).__name__}", partial(_run_on_dataset, name, source)
        )
    path = Path(source).expanduser()
    if not path.exists():
        parts = str(source).split(".")
        if not all(map(str.isidentifier, parts)) or len(parts) < 2:
            raise InputError(f"the test set {name}, {source}, does not exist.")
        search_in([Path.cwd()])
        try:
            dataset_class = find_class(Slot(f"the test set {name}"), str(source))
        except InputError as error:
            raise InputError(
                f"{source} is neither a file nor a Dataset ({first_sentence(error)})."
            ) from None
        return ShiftedSet(name, str(source), partial(_run_on_dataset, name, dataset_class()))
    return ShiftedSet(
        name, path.name, partial(_run_on_arrays if path.suffix == ".npz" else _run_on_files, path)
    )


def _run_on_corrupted(subject: Subject, kind: str, strength: int) -> LabelledSample:
    """Run the model on its corrupted test images.

    Unless the images are bytes, each channel's extremes on the test set count as black and white.
    """
    shape = subject.model.schema.raw_shape
    if len(shape) != 3:
        raise InputError(
            f"the test set {kind}-{strength} is for images [channels, height, width], and the "
            f"inputs of {subject.run.folder} have the shape {shape}."
        )
    if not subject.run.result()["test"]:
        raise InputError(
            f"{subject.run.folder} has no test split for {kind}-{strength} to corrupt."
        )
    saved = subject.run.outputs("test")
    data = subject.data

    def clean_batches() -> Iterator[Tensor]:
        if isinstance(data, CustomData):
            return (batch.inputs for batch in data.test_dataloader())
        return data.raw_inputs(list(torch.tensor(saved.index).split(_BATCH_SIZE)))

    black = torch.tensor(0.0)
    white = torch.tensor(255.0)
    if subject.model.schema.raw_dtype != "uint8":  # the scale is unknown, so measure each channel
        ranges = [images.transpose(0, 1).flatten(1).aminmax(dim=1) for images in clean_batches()]
        lows, highs = (torch.stack(ends)[..., None, None] for ends in zip(*ranges, strict=True))
        black = lows.amin(0)
        white = highs.amax(0)

    def batches() -> Iterator[Tensor]:
        start = 0
        span = (white - black).clamp(min=1e-12)
        for images in clean_batches():
            rows = torch.arange(start, start + len(images))
            start += len(images)
            corrupted = black + span * corrupt((images - black) / span, kind, strength, rows)
            yield corrupted if images.is_floating_point() else corrupted.round().to(images.dtype)

    predictions = subject.predictions(batches(), saved.predictions.amounts)
    return replace(saved, predictions=predictions, posterior=None)


def _run_on_cifar10c(subject: Subject, kind: str, strength: int) -> LabelledSample:
    if subject.run.config()["data"]["class_path"] != "cifar10":
        raise InputError(f"CIFAR-10-C is for runs on cifar10, and {subject.run.folder} is not one.")
    folder = data_folder() / "CIFAR-10-C"
    arrays = []
    for path, shape in ((folder / f"{kind}.npy", (32, 32, 3)), (folder / "labels.npy", ())):
        try:
            arrays.append(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"cannot read {path} ({first_sentence(error)}). Unpack CIFAR-10-C.tar in "
                f"{folder.parent}, or use our own corruptions, such as noise-3."
            ) from None
        expected = (len(STRENGTHS) * _CIFAR_TEST_SIZE, *shape)
        require(
            arrays[-1].shape == expected, f"the shape of {path}", str(expected), arrays[-1].shape
        )
    chosen = slice((strength - 1) * _CIFAR_TEST_SIZE, strength * _CIFAR_TEST_SIZE)
    images, labels = (torch.from_numpy(np.array(array[chosen])) for array in arrays)
    known = subject.model.classes
    classes = CLASSES.split()
    target = torch.tensor([known.index(name) if name in known else len(known) for name in classes])
    return _run_on_tensors(
        subject, f"{_CIFAR10C}-{kind}", images.movedim(3, 1), target[labels.long()]
    )


def _run_on_held_out(subject: Subject) -> LabelledSample:
    has_held_out = "held_out" in subject.run.config()["data"]
    rows = subject.data.corpus.held_out if has_held_out else None
    if rows is None or not len(rows):
        raise InputError(
            f"{subject.run.folder} has no test rows of held-out classes. Train with a test split "
            "and --data.held_out CLASS."
        )
    corpus = subject.data.corpus
    amounts = None if corpus.amounts is None else corpus.amounts[rows].numpy()
    predictions = subject.predictions(
        subject.data.raw_inputs(list(rows.split(_BATCH_SIZE))), amounts
    )
    return LabelledSample(predictions, corpus.targets[rows].numpy(), rows.numpy())


def _run_on_files(path: Path, subject: Subject) -> LabelledSample:
    # A shifted set is meant to be unlike the usual rows, so that says nothing of its sampling.
    data = new_test_data(
        subject.run, subject.model, path, hints=subject.hints, declared_random=True
    )
    if data.trained_on.any():
        warn(f"{subject.run.folder} has seen {data.trained_on.sum():,} of the samples of {path}.")
    return data.labelled()


def _run_on_arrays(path: Path, subject: Subject) -> LabelledSample:
    try:
        with np.load(path) as arrays:
            inputs = torch.from_numpy(arrays["inputs"])
            target = torch.from_numpy(arrays["target"])
    except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} must hold the arrays `inputs` and `target` ({first_sentence(error)})."
        ) from None
    return _run_on_tensors(subject, str(path), inputs, target)


def _run_on_dataset(name: str, dataset: Any, subject: Subject) -> LabelledSample:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise InputError(f"the test set {name} must be a map-style Dataset with a sample or more.")
    first = dataset[0]
    samples = Samples([dataset], None, bands_of(first[0] if isinstance(first, tuple) else None))
    batch = collate([samples[row] for row in range(len(dataset))])
    if isinstance(batch, InputError):
        raise InputError(f"in the test set {name}, {batch}")
    inputs, labels = batch
    require(not isinstance(labels[0], str), f"the labels of {name}", "class numbers", labels[0])
    if subject.model.schema.raw_dtype == "uint8" and 0 <= inputs.min() <= inputs.max() <= 1:
        inputs = (255 * inputs).round().byte()
    return _run_on_tensors(subject, name, inputs, torch.tensor(labels).long())


def _run_on_tensors(subject: Subject, name: str, inputs: Tensor, target: Tensor) -> LabelledSample:
    """Run the model on raw input tensors. A class number unknown to it counts as a new class."""
    schema = subject.model.schema
    class_count = len(subject.model.classes)
    example = raw_example_inputs(schema)
    if schema.columns or subject.model.costs.columns:
        raise InputError(f"the test set {name} must be a table file, as the model takes a table.")
    same_kind = inputs.is_floating_point() == example.is_floating_point()
    same_shape = inputs.shape[1:] == example.shape[1:] or not schema.raw_shape
    if not (same_kind and same_shape and inputs.ndim and len(inputs) and inputs.isfinite().all()):
        raise InputError(
            f"the test set {name} has {inputs.dtype} of shape {list(inputs.shape)}, and the "
            f"model takes finite {example.dtype} of shape {['N', *example.shape[1:]]}."
        )
    if target.shape != inputs.shape[:1] or target.is_floating_point():
        raise InputError(f"the test set {name} must have one whole class number for each input.")
    target = target.long().where((target >= 0) & (target < class_count), class_count)
    predictions = subject.predictions(inputs.to(example.dtype).split(_BATCH_SIZE))
    return LabelledSample(predictions, target.numpy(), np.arange(len(target)))
