"""What the frozen encoders of images and of text have in common."""

from typing import Protocol

from torch import Tensor


class Encoder(Protocol):
    """A module that stands before the network. It is saved with the model, but does not train."""

    def embed(self, inputs: Tensor, /) -> Tensor:
        """Turn inputs as a caller gives them into the network's."""
