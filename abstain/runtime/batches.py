"""Measuring a batch of a network's inputs without importing torch."""

from collections.abc import Mapping
from typing import Any


def count_rows(inputs: Any) -> int | None:
    """Return the length of a tensor, or of the first in a dict or tuple; None if there is none."""
    if isinstance(inputs, Mapping | tuple | list) and inputs:
        return count_rows(next(iter(inputs.values() if isinstance(inputs, Mapping) else inputs)))
    is_tensor = hasattr(inputs, "__torch_function__")
    return len(inputs) if is_tensor and inputs.ndim else None
