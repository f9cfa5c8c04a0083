"""What a method's objective is given: the network's output, and the batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from abstain.losses.risks import Risk, mean_risk
from abstain.runtime.batches import count_rows
from abstain.runtime.errors import InputError

_INPUTS = ("inputs", "input", "x", "image", "images", "img", "pixel_values", "features")
_TARGETS = ("target", "targets", "label", "labels", "y")


class Output(NamedTuple):
    """What the network returns for a batch.

    Args:
        scores: one for each class, [B, K].
        rejector: [B].
        features: the backbone's output, [B, F].

    Example:
        >>> Output(torch.zeros(4, 3), torch.zeros(4), torch.zeros(4, 16)).features.shape
        torch.Size([4, 16])
    """

    scores: Tensor
    rejector: Tensor
    features: Tensor


class Extras(dict[Any, Any]):
    """A batch's further values. Asking for one that it lacks gives a message."""

    def __missing__(self, name: Any) -> NoReturn:
        raise InputError(
            f"the method reads batch.extras[{name!r}], and the batch has the extras {list(self)}. "
            "Let the training and the validation loader of your DataModule both yield it."
        )


class Batch(NamedTuple):
    """A batch of samples, as a method's `objective` sees it.

    Args:
        inputs: what the backbone was given. Under DDP, that is this process's share alone.
        target: the classes, [B].
        index: each sample's row, [B], which is the same in every epoch.
        size: B. Under DDP, the output and the other fields hold the rows of all processes.
        risk: reduces per-sample losses: `risk(lambda labels: losses, target)`. It takes their mean,
            unless the data is positive and unlabelled.
        progress: the share of the stage's training steps that is done.
        epoch: the stage's current epoch, from 0.
        extras: all else that the loader has yielded, by its key or its place in the tuple.

    Example:
        >>> batch = Batch(torch.zeros(2, 5), torch.tensor([0, 1]), torch.arange(2), size=2)
        >>> batch.risk(lambda labels: labels.float(), batch.target)
        tensor(0.5000)
    """

    inputs: Any
    target: Tensor
    index: Tensor  # type: ignore[assignment]
    size: int
    risk: Risk = mean_risk
    progress: float = 0.0
    epoch: int = 0
    extras: Mapping[Any, Any] = Extras()


class UnindexedBatch(Batch):
    """A batch whose rows are not known. Its third field only counts them, and is for unpacking."""

    @property
    def index(self) -> NoReturn:
        raise InputError(
            "the method or the label noise needs batch.index, and these rows cannot be given one. "
            'Yield dicts with an "index" of your own. Or use `abstain.fit` with a plain DataLoader '
            "over a map-style Dataset, whose collate function keeps all rows in their order."
        )


def as_batch(given: Any) -> Batch:
    """Turn what a user's loader yields into a `Batch`."""
    if isinstance(given, Mapping):
        extras = Extras(given)
        if (key := next((key for key in _TARGETS if key in extras), None)) is None:
            raise InputError(
                f"a batch that is a dict must hold its classes under one of {', '.join(_TARGETS)}, "
                f"got the keys {list(extras)}."
            )
        target, index = extras.pop(key), extras.pop("index", None)
        inputs = inputs_of(given)
        extras = Extras({name: value for name, value in extras.items() if value is not inputs})
    elif isinstance(given, tuple | list) and len(given) >= 2:
        inputs, target, *rest = given
        extras = Extras()
        for name, value in zip(getattr(given, "_fields", range(len(given)))[2:], rest, strict=True):
            extras.update(value if isinstance(value, Mapping) else {name: value})
        index = extras.pop("index", None)
    else:
        raise InputError(
            f"a batch must be a tuple (inputs, target, ...) or a dict, got {describe(given)}."
        )

    target = whole_numbers(target, "the target must be one class number")
    if count_rows(inputs) != len(target):
        raise InputError(
            "a batch's inputs must be a tensor, or a dict or tuple of them, with a row for each of "
            f"its {len(target)} targets, got {describe(inputs)}."
        )
    if index is None:
        return UnindexedBatch(inputs, target, torch.arange(len(target)), len(target), extras=extras)
    index = whole_numbers(index, "the index must be one row number")
    return Batch(inputs, target, index, len(target), extras=extras)


def inputs_of(given: Any) -> Any:
    """Return what the backbone gets of a batch, which need not have a target."""
    if not isinstance(given, Mapping):
        return given if isinstance(given, Tensor) else given[0]
    if named := [key for key in _INPUTS if key in given]:
        return given[named[0]]
    others = {k: v for k, v in given.items() if k not in (*_TARGETS, "index")}
    tensors = {key: value for key, value in others.items() if isinstance(value, Tensor)}
    return next(iter(tensors.values())) if len(tensors) == 1 else tensors


def whole_numbers(values: Any, expected: str) -> Tensor:
    if not isinstance(values, Tensor) or values.is_floating_point() or values.squeeze().ndim > 1:
        raise InputError(f"{expected} for each sample, as integers, got {describe(values)}.")
    return values.reshape(-1).long()


def describe(value: Any) -> str:
    """Say in a few words what came, for a message."""
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    if isinstance(value, tuple | list) and value:
        return f"a {type(value).__name__} of {len(value)}, the first {describe(value[0])}"
    return "None" if value is None else f"a {type(value).__name__}"
