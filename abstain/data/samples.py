"""Converts the samples of a user's Datasets to tensors and labels."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from abstain.runtime.errors import InputError
from abstain.tables.image_files import brightness, is_deep, to_rgb


class MixedModesError(InputError):
    """A Dataset's images differ in their channels, so all must become RGB."""


class Tokens(dict[str, Tensor]):
    """A tokenizer's output for one text, with an `attention_mask`. A batch pads it with zeros."""


class Samples(Dataset[Any]):
    """A training Dataset followed by any test Dataset, with the inputs converted to tensors.

    Like `collate`, it returns an InputError instead of raising it. An error raised in a DataLoader
    worker would reach the user wrapped in a traceback.
    """

    def __init__(
        self, parts: list[Any], transform: Callable[[Any], Any] | None, bands: str | None
    ) -> None:
        """`bands` names the channels that all PIL images must have. None converts them to RGB."""
        self.parts = parts
        self.transform = transform
        self.bands = bands
        self.starts = [0, len(parts[0])]

    def __getitem__(self, row: int) -> tuple[Tensor | Tokens, Any] | InputError:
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
        if isinstance(inputs, Image.Image) and bands_of(inputs) != self.bands:
            if self.bands is not None:
                return MixedModesError("the Dataset's images differ in their channels.")
            inputs = to_rgb(inputs)
        transformed = self.transform(inputs) if self.transform else inputs
        return Tokens(transformed) if isinstance(inputs, Tokens) else _as_tensor(transformed), label


def bands_of(inputs: Any) -> str:
    """Return the channels that a PIL image has as a tensor, as in "RGB", or "" for other inputs."""
    if not isinstance(inputs, Image.Image):
        return ""
    if is_deep(inputs):
        return "L"
    return {"1": "L", "P": "RGB"}.get(inputs.mode, inputs.mode)


def _as_tensor(inputs: Any) -> Tensor:
    """Convert an input to a tensor: images and uint8 to float32 in [0, 1], floats to float32."""
    if isinstance(inputs, Image.Image) and inputs.mode.startswith("I"):
        inputs = brightness(inputs)[None]
    elif isinstance(inputs, Image.Image):
        from torchvision.transforms.functional import to_tensor

        inputs = to_tensor(inputs.convert("RGB") if inputs.mode == "P" else inputs)
    tensor = torch.atleast_1d(torch.as_tensor(inputs)).as_subclass(Tensor)
    if tensor.dtype == torch.uint8:
        return tensor / 255
    return tensor.float() if tensor.is_floating_point() else tensor


def collate(samples: list[Any]) -> tuple[Any, list[Any]] | InputError:
    """Stack the inputs and list the labels, or return the first error among the samples."""
    for sample in samples:
        if isinstance(sample, InputError):
            return sample
        if isinstance(sample[0], Tensor) and sample[0].shape != samples[0][0].shape:
            return shape_mismatch_error(samples[0][0].shape, sample[0].shape)
    inputs, labels = zip(*samples, strict=True)
    if isinstance(inputs[0], Tokens):
        return _padded(inputs), list(labels)
    return torch.stack(inputs), list(labels)


def _padded(texts: Sequence[Tokens]) -> dict[str, Tensor]:
    """Return each of the tokenizer's outputs as [B, T], where T is the longest text's length."""
    return {
        name: pad_sequence([text[name] for text in texts], batch_first=True) for name in texts[0]
    }


def shape_mismatch_error(one: torch.Size, other: torch.Size) -> InputError:
    return InputError(
        f"the Dataset's inputs differ in shape: {list(one)} and {list(other)}. "
        "Give it a transform that makes them alike, such as Resize."
    )
