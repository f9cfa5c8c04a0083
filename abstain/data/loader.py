"""Batches whose order and augmentation follow from the seed and the epoch alone."""

import hashlib
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from abstain.losses.batch import Batch, Extras

# Gives the inputs for each tensor of row numbers. The flag says whether they are for training.
Reader = Callable[[list[Tensor], bool], Iterator[Tensor]]


def derived_seed(*keys: object) -> int:
    """Return a 32-bit seed that differs wherever the keys do."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:4])


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed the global generators that augmentation and dropout draw from."""
    random.seed(seed)
    np.random.seed(seed)
    if device and device.type != "cpu":
        torch.manual_seed(seed)
    else:  # to seed all kinds of device takes as long as a step on a table
        torch.default_generator.manual_seed(seed)


def share_of(rows: Tensor, rank: int, ranks: int) -> Tensor:
    """Return a rank's share of a batch. All are equal, so the last ones may end in padding."""
    if ranks == 1:
        return rows
    size = -(-len(rows) // ranks)
    return rows[torch.arange(rank * size, (rank + 1) * size) % len(rows)]


def on_device(batches: list[Tensor], device: torch.device | None) -> tuple[Tensor, ...]:
    """Move all batches in one copy, since each copy may wait for the device."""
    return torch.cat(batches).to(device).split([len(batch) for batch in batches])


def take(values: Tensor, batches: list[Tensor], device: torch.device | None) -> tuple[Tensor, ...]:
    """Gather the values of each batch's rows, and move them, for a whole epoch at once."""
    taken = values.index_select(0, torch.cat(batches))
    return taken.to(device).split([len(batch) for batch in batches])


class Loader:
    """Gives each rank its share of every batch.

    With `epoch_seed`, which gives the seed of the current epoch, it is a training loader: it
    shuffles, and reseeds the global generators that augmentation and dropout draw from. So a
    checkpoint needs no random state. An epoch of more rows `drawn` than there are shuffles anew
    after each pass.
    """

    def __init__(
        self,
        read: Reader,
        targets: Tensor,
        rows: Tensor,
        batch_size: int,
        epoch_seed: Callable[[], int] | None = None,
        rank: int = 0,
        ranks: int = 1,
        device: torch.device | None = None,
        drawn: int | None = None,
    ) -> None:
        self.read, self.targets, self.rows, self.batch_size = read, targets, rows, batch_size
        self.epoch_seed, self.rank, self.ranks, self.device = epoch_seed, rank, ranks, device
        self.companions: tuple[Tensor, int] | None = None  # rows, and how many join each batch
        self.extras: dict[str, Tensor] = {}  # each with a value for every row
        self.drawn = drawn or len(rows)
        self.starts = list(range(batch_size, self.drawn, batch_size))
        # Batch norm cannot train on one row, so a tiny last batch joins the one before it.
        if epoch_seed and self.starts and self.drawn - self.starts[-1] <= ranks < batch_size:
            self.starts.pop()

    def __len__(self) -> int:
        return len(self.starts) + 1

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because on resuming Lightning calls `iter` before it advances the epoch.
        batches = (
            self._shuffled(self.epoch_seed())
            if self.epoch_seed
            else self.rows.tensor_split(self.starts)
        )
        shares = [share_of(batch, self.rank, self.ranks) for batch in batches]
        read = self.read(shares, self.epoch_seed is not None)
        targets = take(self.targets, shares, self.device)
        sizes = map(len, batches)
        extras = {name: take(values, shares, self.device) for name, values in self.extras.items()}
        fields = zip(read, targets, on_device(shares, self.device), sizes, strict=True)
        for number, parts in enumerate(fields):
            yield Batch(*parts, extras=Extras({name: x[number] for name, x in extras.items()}))

    def _shuffled(self, seed: int) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(seed)

        def draw(rows: Tensor, number: int) -> Tensor:
            passes = range(-(-number // len(rows)))
            return rows[
                torch.cat([torch.randperm(len(rows), generator=generator) for _ in passes])[:number]
            ]

        reseed(derived_seed(seed, self.rank), self.device)
        batches = draw(self.rows, self.drawn).tensor_split(self.starts)
        if self.companions is None:
            return batches
        rows, each = self.companions
        joining = draw(rows, each * len(batches)).split(each)
        return tuple(map(torch.cat, zip(batches, joining, strict=True)))
