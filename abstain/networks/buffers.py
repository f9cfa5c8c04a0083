"""Loading buffers whose shapes are not known until the module is fitted."""

from typing import Any

import torch
from torch import Tensor, nn


def resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Resize a module's buffers to match the saved ones. This is a `load_state_dict` pre-hook."""
    for name, _buffer in list(module.named_buffers(recurse=False)):
        module.register_buffer(name, torch.empty_like(state[prefix + name]))
