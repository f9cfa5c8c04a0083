"""Networks from torchvision, timm and transformers as backbones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn

from abstain.networks.hugging_face import TransformersBackbone
from abstain.runtime.errors import InputError, first_sentence

_IMAGENET_CLASSES = 1000


def remove_classifier(network: Any) -> None:
    """Remove the default classifier of a timm or torchvision network, so that it returns features.

    A classifier with a non-default number of outputs is kept.
    """
    if _library(network) == "timm":
        default_classes = getattr(network, "pretrained_cfg", {}).get("num_classes")
        if default_classes and getattr(network, "num_classes", 0) == default_classes:
            network.reset_classifier(0)
    elif _library(network) == "torchvision":
        layers = [
            name
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d)
        ]
        if layers and len(network.get_submodule(layers[-1]).weight) == _IMAGENET_CLASSES:
            network.set_submodule(layers[-1], nn.Identity())


@contextmanager
def naming_input_size(network: nn.Module, shape: Sequence[int]) -> Iterator[None]:
    """Raise an InputError that names the input shape if a library's network fails.

    An error in a user's own network is raised unchanged, with its traceback.
    """
    try:
        yield
    except (
        AssertionError,
        AttributeError,
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        if isinstance(error, InputError):
            raise
        if isinstance(network, TransformersBackbone):
            raise network.unsuited(error) from None
        if not (_library(network) and isinstance(error, AssertionError | RuntimeError)):
            raise
        raise InputError(
            f"{type(network).__name__} cannot take inputs of shape {list(shape)} "
            f"({first_sentence(error)}). Resize them, or give the backbone their size."
        ) from None


def _library(network: nn.Module) -> str | None:
    package = type(network).__module__.partition(".")[0]
    return package if package in ("timm", "torchvision") else None
