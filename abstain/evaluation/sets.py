"""Further test sets, by name: corrupted images, held-out classes, CIFAR-10-C and a user's own."""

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

HELD_OUT, _PUBLISHED = "held_out", "cifar10c"
_BATCH, _CIFAR_TESTS = 128, 10_000


@dataclass(frozen=True)
class ShiftedSet:
    """`outputs` runs a model on it. `about` says what it is, in words that follow its name."""

    name: str
    about: str
    outputs: Callable[[Subject], LabelledSample]


def named_sets(given: Iterable[str] | Mapping[str, Any]) -> list[ShiftedSet]:
    """Return the sets for built-in names and NAME=SOURCE, or for a dict of sources by name."""
    pairs = given.items() if isinstance(given, Mapping) else (x.partition("=")[::2] for x in given)
    sets = [
        each
        for name, source in pairs
        for each in (_builtin(name) if source is None or source == "" else [_own(name, source)])
    ]
    unique = {each.name.lower(): each for each in sets}
    if twice := [each.name for each in sets if unique[each.name.lower()].about != each.about]:
        raise InputError(f"two test sets have the name {twice[0]}. Rename one.")
    return list(unique.values())


def _builtin(given: str) -> list[ShiftedSet]:
    if given == HELD_OUT:
        return [
            ShiftedSet(given, "classes held out of training, so any answer is wrong", _held_out)
        ]
    match = re.fullmatch(rf"({_PUBLISHED}-)?(\w+)(?:-(\d+))?", given)
    if not match or not (match[1] or match[2] in (*CORRUPTIONS, "corruptions")):
        known = [*CORRUPTIONS, "corruptions", HELD_OUT]
        others = f", each but the last also as noise-3; or {_PUBLISHED}-NAME, or NAME=PATH"
        raise unknown_name("test set", given, known, others)
    strengths = [int(match[3])] if match[3] else STRENGTHS
    require(strengths[0] in STRENGTHS, f"the strength of {given}", "from 1 to 5", match[3])
    kinds = CORRUPTIONS if match[2] == "corruptions" and not match[1] else [match[2]]
    about, make = "our own corruption of the test images, not the published CIFAR-10-C", _corrupted
    if match[1]:
        about, make = "the published CIFAR-10-C, by Hendrycks and Dietterich", _published
    return [
        ShiftedSet(f"{match[1] or ''}{kind}-{n}", about, partial(make, kind=kind, strength=n))
        for kind in kinds
        for n in strengths
    ]


def _own(name: str, source: Any) -> ShiftedSet:
    plain = re.fullmatch(r"[A-Za-z0-9]\w{0,39}", name, re.ASCII) and name not in (
        HELD_OUT,
        "test",
        "val",
    )
    require(bool(plain), "a test set's name", "one word other than held_out, test and val", name)
    if not isinstance(source, str | Path):
        return ShiftedSet(name, f"a {type(source).__name__}", partial(_of_dataset, name, source))
    if not (path := Path(source).expanduser()).exists():
        if not all(map(str.isidentifier, parts := str(source).split("."))) or len(parts) < 2:
            raise InputError(f"the test set {name}, {source}, does not exist.")
        search_in([Path.cwd()])
        try:
            made = find_class(Slot(f"the test set {name}"), str(source))
        except InputError as error:
            raise InputError(
                f"{source} is no file, nor a Dataset ({first_sentence(error)})."
            ) from None
        return ShiftedSet(name, str(source), partial(_of_dataset, name, made()))
    return ShiftedSet(
        name, path.name, partial(_of_arrays if path.suffix == ".npz" else _of_files, path)
    )


def _corrupted(subject: Subject, kind: str, strength: int) -> LabelledSample:
    if len(shape := subject.model.schema.raw_shape) != 3:
        raise InputError(
            f"the test set {kind}-{strength} is for images [channels, height, width], and the "
            f"inputs of {subject.run.folder} have the shape {shape}."
        )
    if not subject.run.result()["test"]:
        raise InputError(
            f"{subject.run.folder} has no test split for {kind}-{strength} to corrupt."
        )
    saved, data = subject.run.outputs("test"), subject.data

    def clean() -> Iterator[Tensor]:
        if isinstance(data, CustomData):
            return (batch.inputs for batch in data.test_dataloader())
        return data.raw_inputs(list(torch.tensor(saved.index).split(_BATCH)))

    black, white = torch.tensor(0.0), torch.tensor(255.0)
    if subject.model.schema.raw_dtype != "uint8":  # and so may be scaled anyhow
        ranges = [each.transpose(0, 1).flatten(1).aminmax(dim=1) for each in clean()]
        lows, highs = (torch.stack(each)[..., None, None] for each in zip(*ranges, strict=True))
        black, white = lows.amin(0), highs.amax(0)

    def batches() -> Iterator[Tensor]:
        start, span = 0, (white - black).clamp(min=1e-12)
        for images in clean():
            rows = torch.arange(start, start := start + len(images))
            made = black + span * corrupt((images - black) / span, kind, strength, rows)
            yield made if images.is_floating_point() else made.round().to(images.dtype)

    predictions = subject.predictions(batches(), saved.predictions.amounts)
    return replace(saved, predictions=predictions, posterior=None)


def _published(subject: Subject, kind: str, strength: int) -> LabelledSample:
    if subject.run.config()["data"]["class_path"] != "cifar10":
        raise InputError(f"CIFAR-10-C is for runs on cifar10, and {subject.run.folder} is not one.")
    folder, arrays = data_folder() / "CIFAR-10-C", []
    for path, shape in ((folder / f"{kind}.npy", (32, 32, 3)), (folder / "labels.npy", ())):
        try:
            arrays.append(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"cannot read {path} ({first_sentence(error)}). Unpack CIFAR-10-C.tar in "
                f"{folder.parent}, or use our own corruptions, such as noise-3."
            ) from None
        expected = (len(STRENGTHS) * _CIFAR_TESTS, *shape)
        require(
            arrays[-1].shape == expected, f"the shape of {path}", str(expected), arrays[-1].shape
        )
    chosen = slice((strength - 1) * _CIFAR_TESTS, strength * _CIFAR_TESTS)
    images, labels = (torch.from_numpy(np.array(each[chosen])) for each in arrays)
    known, classes = subject.model.classes, CLASSES.split()
    target = torch.tensor([known.index(x) if x in known else len(known) for x in classes])
    return _of_tensors(subject, f"{_PUBLISHED}-{kind}", images.movedim(3, 1), target[labels.long()])


def _held_out(subject: Subject) -> LabelledSample:
    asked = "held_out" in subject.run.config()["data"]
    rows = subject.data.corpus.held_out if asked else None
    if rows is None or not len(rows):
        raise InputError(
            f"{subject.run.folder} has no test rows of held-out classes. Train with a test split "
            "and --data.held_out CLASS."
        )
    corpus = subject.data.corpus
    amounts = None if corpus.amounts is None else corpus.amounts[rows].numpy()
    predictions = subject.predictions(subject.data.raw_inputs(list(rows.split(_BATCH))), amounts)
    return LabelledSample(predictions, corpus.targets[rows].numpy(), rows.numpy())


def _of_files(path: Path, subject: Subject) -> LabelledSample:
    data = new_test_data(subject.run, subject.model, path, subject.hints)
    if data.trained_on:
        warn(f"{subject.run.folder} has seen {data.trained_on:,} of the samples of {path}.")
    return data.sample


def _of_arrays(path: Path, subject: Subject) -> LabelledSample:
    try:
        with np.load(path) as arrays:
            inputs, target = torch.from_numpy(arrays["inputs"]), torch.from_numpy(arrays["target"])
    except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} must hold the arrays `inputs` and `target` ({first_sentence(error)})."
        ) from None
    return _of_tensors(subject, str(path), inputs, target)


def _of_dataset(name: str, dataset: Any, subject: Subject) -> LabelledSample:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
        raise InputError(f"the test set {name} must be a map-style Dataset with a sample or more.")
    first = dataset[0]
    samples = Samples([dataset], None, bands_of(first[0] if isinstance(first, tuple) else None))
    if isinstance(read := collate([samples[row] for row in range(len(dataset))]), InputError):
        raise InputError(f"in the test set {name}, {read}")
    inputs, labels = read
    require(not isinstance(labels[0], str), f"the labels of {name}", "class numbers", labels[0])
    if subject.model.schema.raw_dtype == "uint8" and 0 <= inputs.min() <= inputs.max() <= 1:
        inputs = (255 * inputs).round().byte()
    return _of_tensors(subject, name, inputs, torch.tensor(labels).long())


def _of_tensors(subject: Subject, name: str, inputs: Tensor, target: Tensor) -> LabelledSample:
    """Decide on the network's own inputs. A class number that the model lacks is a new class."""
    schema, classes = subject.model.schema, len(subject.model.classes)
    example = raw_example_inputs(schema)
    if schema.columns or subject.model.costs.columns:
        raise InputError(f"the test set {name} must be a table file, as the model takes a table.")
    alike = inputs.is_floating_point() == example.is_floating_point()
    shaped = inputs.shape[1:] == example.shape[1:] or not schema.raw_shape
    if not (alike and shaped and inputs.ndim and len(inputs) and inputs.isfinite().all()):
        raise InputError(
            f"the test set {name} has {inputs.dtype} of shape {list(inputs.shape)}, and the "
            f"model takes finite {example.dtype} of shape {['N', *example.shape[1:]]}."
        )
    if target.shape != inputs.shape[:1] or target.is_floating_point():
        raise InputError(f"the test set {name} must have one whole class number for each input.")
    target = target.long().where((target >= 0) & (target < classes), classes)
    predictions = subject.predictions(inputs.to(example.dtype).split(_BATCH))
    return LabelledSample(predictions, target.numpy(), np.arange(len(target)))
