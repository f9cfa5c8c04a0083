"""The interface of the frozen image and text encoders."""

from typing import Protocol

from torch import Tensor


class Encoder(Protocol):
    """A module that runs before the network. It is saved with the model, but is not trained."""

    def embed(self, inputs: Tensor, /) -> Tensor:
        """Convert the caller's raw inputs into the inputs of the network."""
