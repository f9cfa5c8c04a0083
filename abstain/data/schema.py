"""Placeholder inputs in the shape that a schema describes, for building and tracing a network."""

import torch
from torch import Tensor

from abstain.tables.schema import Schema


def example_inputs(schema: Schema) -> Tensor:
    """Return two rows of zeros, shaped as the network takes them."""
    return torch.zeros(2, *schema.input_shape, dtype=getattr(torch, schema.input_dtype))


def raw_example_inputs(schema: Schema) -> Tensor:
    """Return two rows of zeros, shaped as a caller gives them, before any frozen encoder."""
    return torch.zeros(2, *schema.raw_shape, dtype=getattr(torch, schema.raw_dtype))
