"""Loading buffers whose sizes only fitting decides."""

from typing import Any

import torch
from torch import Tensor, nn


def resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give a module's buffers the sizes of the saved ones, before those are loaded."""
    for name, _buffer in list(module.named_buffers(recurse=False)):
        module.register_buffer(name, torch.empty_like(state[prefix + name]))
