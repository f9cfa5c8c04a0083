"""The arguments of a method's hooks: the network, its output, and the batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Protocol, cast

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
        rejector: the rejector's output, [B].
        features: the backbone's output, [B, F].

    Example:
        >>> Output(torch.zeros(4, 3), torch.zeros(4), torch.zeros(4, 16)).features.shape
        torch.Size([4, 16])
    """

    scores: Tensor
    rejector: Tensor
    features: Tensor


class StepNetwork(Protocol):
    """The network, as a method's `training_loss` is given it."""

    @property
    def weights(self) -> dict[str, Tensor]:
        """The weights that this stage trains, by name."""

    def __call__(self, inputs: Any, offsets: Mapping[str, Tensor] | None = None) -> Output:
        """Run the network. `offsets` are added to the weights of those names, for this pass only.

        A pass with offsets leaves the batch norm statistics as they are.
        """

    def gradients(self, loss: Tensor, retain_graph: bool = False) -> dict[str, Tensor]:
        """Return the gradient of `loss` by each of `weights`. It takes no part in the update.

        To return a loss that is built on the same pass, set `retain_graph`.
        """


class Extras(dict[Any, Any]):
    """The values of a batch besides its inputs and target. A missing key raises `InputError`."""

    def __missing__(self, name: Any) -> NoReturn:
        raise InputError(
            f"the method reads batch.extras[{name!r}], and the batch has the extras {list(self)}. "
            "Let the training and the validation loader of your DataModule both yield it."
        )


class Batch(NamedTuple):
    """A batch of samples, as a method's `objective` sees it.

    Args:
        inputs: the network's inputs. Under DDP they hold only this process's rows, except in
            `training_loss`.
        target: the classes, [B].
        index: each sample's row, [B], which is the same in every epoch.
        size: B. Under DDP, the output and the other fields hold the rows of all processes.
        risk: reduces per-sample losses: `risk(lambda labels: losses, target)`. It takes their mean,
            unless the data is positive and unlabelled.
        progress: the share of the stage's training steps that is done.
        epoch: the stage's current epoch, from 0.
        extras: the loader's other values, by their key in the dict or position in the tuple.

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
    """A batch whose row numbers are not known, so that reading `index` raises `InputError`.

    The third field holds 0, 1, 2, ... as a placeholder, so that the tuple can still be unpacked.
    """

    @property
    def index(self) -> NoReturn:
        raise InputError(
            "the method or the label noise needs batch.index, and these rows cannot be given one. "
            'Yield dicts with an "index" of your own. Or use `abstain.fit` with a plain DataLoader '
            "over a map-style Dataset, whose collate function keeps all rows in their order."
        )


def as_batch(raw_batch: Any) -> Batch:
    """Turn the tuple or dict that a user's loader yields into a `Batch`."""
    if isinstance(raw_batch, Mapping):
        extras = Extras(raw_batch)
        target_key = next((key for key in _TARGETS if key in extras), None)
        if target_key is None:
            raise InputError(
                f"a batch that is a dict must hold its classes under one of {', '.join(_TARGETS)}, "
                f"got the keys {list(extras)}."
            )
        target = extras.pop(target_key)
        index = extras.pop("index", None)
        inputs = inputs_of(raw_batch)
        extras = Extras({name: value for name, value in extras.items() if value is not inputs})
    elif isinstance(raw_batch, tuple | list) and len(raw_batch) >= 2:
        inputs, target, *rest = raw_batch
        extras = Extras()
        names = getattr(raw_batch, "_fields", range(len(raw_batch)))  # a named tuple has `_fields`
        for name, value in zip(names[2:], rest, strict=True):
            extras.update(value if isinstance(value, Mapping) else {name: value})
        index = extras.pop("index", None)
    else:
        raise InputError(
            f"a batch must be a tuple (inputs, target, ...) or a dict, got {describe(raw_batch)}."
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


def select_rows(batch: Batch, rows: Tensor) -> Batch:
    """Select these rows in every per-row field of the batch. `size` stays the full batch's size."""

    def select(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value[rows] if value.shape[:1] == (batch.size,) else value
        if isinstance(value, Mapping):
            return cast(Any, type(value))({key: select(item) for key, item in value.items()})
        if not isinstance(value, list | tuple):
            return value
        by_row = len(value) == batch.size and not all(isinstance(x, Tensor) for x in value)
        if by_row:
            return [value[row] for row in rows.tolist()]
        return [select(item) for item in value]

    inputs, target, index = map(select, batch[:3])
    return batch._replace(inputs=inputs, target=target, index=index, extras=select(batch.extras))


def inputs_of(raw_batch: Any) -> Any:
    """Return the backbone's inputs from a loader's batch. The batch need not have a target."""
    if not isinstance(raw_batch, Mapping):
        return raw_batch if isinstance(raw_batch, Tensor) else raw_batch[0]
    input_keys = [key for key in _INPUTS if key in raw_batch]
    if input_keys:
        return raw_batch[input_keys[0]]
    others = {k: v for k, v in raw_batch.items() if k not in (*_TARGETS, "index")}
    tensors = {key: value for key, value in others.items() if isinstance(value, Tensor)}
    return next(iter(tensors.values())) if len(tensors) == 1 else tensors


def whole_numbers(values: Any, expected: str) -> Tensor:
    """Return one integer per sample as int64 [B], or raise an error that starts with `expected`."""
    if not isinstance(values, Tensor) or values.is_floating_point() or values.squeeze().ndim > 1:
        raise InputError(f"{expected} for each sample, as integers, got {describe(values)}.")
    return values.reshape(-1).long()


def describe(value: Any) -> str:
    """Describe a value's type and shape in a few words, for an error message."""
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    if isinstance(value, tuple | list) and value:
        return f"a {type(value).__name__} of {len(value)}, the first {describe(value[0])}"
    return "None" if value is None else f"a {type(value).__name__}"
