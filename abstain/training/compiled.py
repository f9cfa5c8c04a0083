"""A network's forward pass through `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from abstain.runtime.errors import RunError


def compiled_forward(network: nn.Module) -> Callable[[Tensor], Any]:
    """Return the network's compiled `forward`. If compiling fails, a call raises `RunError`."""
    compiled = torch.compile(network.forward)

    def forward(inputs: Tensor) -> Any:
        try:
            return compiled(inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            failure = str(error).splitlines()[0].rstrip(".")
        network(inputs)  # if the network itself is at fault, this raises with its traceback
        raise RunError(
            f"torch.compile failed: {failure}. It needs a C++ compiler, and Triton for a GPU. "
            "Install those, or leave out --trainer.compile."
        )

    return forward
