"""One pass over a user's loaders, for the classes, the shape of the inputs and a checksum."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from abstain.losses.batch import Batch
from abstain.runtime.errors import InputError
from abstain.tables.schema import Schema

_MOST_CLASSES = 1_000_000


@dataclass
class Seen:
    """The row indices, the targets and the number of batches from one pass over a loader."""

    index: Tensor
    target: Tensor
    batches: int


@dataclass
class Survey:
    """Accumulates a checksum, and the shapes and dtypes of the inputs, over several loaders."""

    digest: Any = field(default_factory=hashlib.sha256)
    kinds: set[tuple[tuple[int, ...], str]] = field(default_factory=set)

    def read(self, name: str, batches: Iterable[Batch], with_inputs: bool) -> Seen:
        """Read a loader. Training inputs stay out of the checksum, as they may be augmented."""
        indices = []
        targets = []
        for batch in batches:
            inputs, target, index = batch[:3]
            indices.append(index)
            targets.append(target)
            if not isinstance(inputs, Tensor):
                self.kinds.add(((), ""))
                continue
            self.kinds.add((tuple(inputs.shape[1:]), str(inputs.dtype).removeprefix("torch.")))
            if with_inputs:
                self.digest.update(inputs.flatten().contiguous().view(torch.uint8).numpy())
        if not targets:
            raise InputError(f"{name} yields no batch. Give it more rows, or a lower batch size.")
        seen = Seen(torch.cat(indices), torch.cat(targets), len(targets))
        lowest = int(seen.target.min())
        highest = int(seen.target.max())
        if lowest < 0 or highest >= _MOST_CLASSES:
            raise InputError(
                f"the targets of {name} must be class numbers from 0 up, got {lowest} to {highest}."
            )
        if seen.index.min() < 0:
            raise InputError(f"the index of {name} must be at least 0, got {seen.index.min()}.")
        self.digest.update((seen.target if with_inputs else seen.target.bincount()).numpy())
        return seen

    def schema(self, classes: list[str]) -> Schema:
        """Return a schema with the inputs' shape and dtype, if all batches agreed on them."""
        shape, dtype = next(iter(self.kinds)) if len(self.kinds) == 1 else ((), "")
        return Schema(classes, list(shape), dtype or "float32")
