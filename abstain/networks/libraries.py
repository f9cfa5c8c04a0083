"""Networks from torchvision and timm as backbones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn

from abstain.runtime.errors import InputError, first_sentence

_IMAGENET_CLASSES = 1000


def remove_classifier(network: Any) -> None:
    """Make a library's network give features, unless it has been given a head of another size."""
    if _library(network) == "timm":
        usual = getattr(network, "pretrained_cfg", {}).get("num_classes")
        if usual and getattr(network, "num_classes", 0) == usual:
            network.reset_classifier(0)
    elif _library(network) == "torchvision":
        layers = [k for k, v in network.named_modules() if isinstance(v, nn.Linear | nn.Conv2d)]
        if layers and len(network.get_submodule(layers[-1]).weight) == _IMAGENET_CLASSES:
            network.set_submodule(layers[-1], nn.Identity())


@contextmanager
def naming_input_size(network: nn.Module, shape: Sequence[int]) -> Iterator[None]:
    """Turn a library network's refusal of inputs into a message. A user's keeps its traceback."""
    try:
        yield
    except (AssertionError, RuntimeError) as error:
        if not _library(network):
            raise
        raise InputError(
            f"{type(network).__name__} cannot take inputs of shape {list(shape)} "
            f"({first_sentence(error)}). Resize them, or give the backbone their size."
        ) from None


def _library(network: nn.Module) -> str | None:
    top = type(network).__module__.partition(".")[0]
    return top if top in ("timm", "torchvision") else None
