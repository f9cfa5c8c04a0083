"""The interfaces of the image and text encoders, frozen or fine-tuned."""

from abc import ABC, abstractmethod
from typing import Protocol, Self

from torch import Tensor, nn


class Encoder(Protocol):
    """A module that runs before the network. It is saved with the model, but is not trained."""

    def embed(self, inputs: Tensor, /) -> Tensor:
        """Convert the caller's raw inputs into the inputs of the network."""


class PretrainedBackbone(nn.Module, ABC):
    """A backbone that is built with random weights, so that opening a run downloads nothing."""

    @abstractmethod
    def fetch(self) -> Self:
        """Load the pretrained weights from the Hugging Face hub, or its cache."""
