"""Joining the shares of a batch that the ranks of DDP hold, and splitting a batch into shares."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from lightning import LightningModule
from torch import Tensor

from abstain.losses.batch import Output


def gather(module: LightningModule, local: Any, rows: int) -> Any:
    """Concatenate a tensor or list over all ranks, and drop the padding after the first `rows`.

    Any other value is returned unchanged.
    """
    if isinstance(local, list | tuple):
        return [value for values in from_all_ranks(local) for value in values][:rows]
    if not isinstance(local, Tensor) or not local.ndim:
        return local
    by_rank = cast(Tensor, module.all_gather(local, sync_grads=local.requires_grad))
    return by_rank.flatten(0, 1)[:rows]


def gather_output(module: LightningModule, local: Output, rows: int) -> Output:
    """Return the network's output for the whole batch, from this rank's share of it."""
    classes = local.scores.shape[1]
    joined = gather(module, torch.column_stack(local), rows)
    return Output(joined[:, :classes], joined[:, classes], joined[:, classes + 1 :])


def from_all_ranks(value: Any) -> list[Any]:
    """Return each rank's value of a Python object."""
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def mean_over_ranks(local: Tensor) -> Tensor:
    total = local.clone(memory_format=torch.contiguous_format)
    torch.distributed.all_reduce(total)
    return total / torch.distributed.get_world_size()


def map_rows(function: Callable[[Tensor], Any], inputs: Any) -> Any:
    """Apply a function to each tensor of rows in a network's inputs, which may be nested."""
    if isinstance(inputs, Tensor):
        return function(inputs) if inputs.ndim else inputs
    if isinstance(inputs, Mapping):
        items = {name: map_rows(function, value) for name, value in inputs.items()}
        return cast(Any, type(inputs))(items)
    if isinstance(inputs, list | tuple):
        return [map_rows(function, value) for value in inputs]
    return inputs
