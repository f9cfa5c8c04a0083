"""A batch loader whose order and augmentation depend only on the seed and the epoch."""

import hashlib
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from abstain.losses.batch import Batch, Extras

# Gives the inputs for each tensor of row numbers. The flag says whether they are for training.
Reader = Callable[[list[Tensor], bool], Iterator[Tensor]]


def derived_seed(*keys: object) -> int:
    """Hash the keys to a 32-bit seed, so that different keys give unrelated random streams."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:4])


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed the global generators that augmentation and dropout draw from."""
    random.seed(seed)
    np.random.seed(seed)
    if device and device.type != "cpu":
        torch.manual_seed(seed)
    else:  # seeding every kind of device would take as long as a training step on a table
        torch.default_generator.manual_seed(seed)


def share_of(rows: Tensor, rank: int, ranks: int) -> Tensor:
    """Return the rows of a batch that one DDP rank processes.

    All ranks get equally many rows, so the last ranks may be padded with the batch's first rows.
    """
    if ranks == 1:
        return rows
    size = -(-len(rows) // ranks)
    return rows[torch.arange(rank * size, (rank + 1) * size) % len(rows)]


def on_device(batches: list[Tensor], device: torch.device | None) -> tuple[Tensor, ...]:
    """Move all batches to the device in one copy, since each copy may wait for the device."""
    return torch.cat(batches).to(device).split([len(batch) for batch in batches])


def take(values: Tensor, batches: list[Tensor], device: torch.device | None) -> tuple[Tensor, ...]:
    """Return `values[rows]` for each batch of rows, moved to the device in a single copy."""
    taken = values.index_select(0, torch.cat(batches))
    return taken.to(device).split([len(batch) for batch in batches])


def prefetched(read: Callable[[Tensor], Tensor], batches: list[Tensor]) -> Iterator[Tensor]:
    """Yield `read(rows)` for each batch, while another thread already reads the next batch.

    `read` must draw no random numbers, since the order of the draws would depend on timing.
    """
    if not batches:
        return
    with ThreadPoolExecutor(max_workers=1) as thread:
        current = thread.submit(read, batches[0])
        for rows in batches[1:]:
            following = thread.submit(read, rows)
            yield current.result()
            current = following
        yield current.result()


class Loader:
    """Yields this rank's share of every batch of `rows`.

    Args:
        epoch_seed: returns the seed of the current epoch, and makes this a training loader. A
            training loader shuffles, and reseeds the global generators that augmentation and
            dropout draw from. So a checkpoint needs no random state.
        drawn: the number of rows in an epoch, by default `len(rows)`. If it is larger, the rows
            are shuffled again after each pass.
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
        self.read = read
        self.targets = targets
        self.rows = rows
        self.batch_size = batch_size
        self.epoch_seed = epoch_seed
        self.rank = rank
        self.ranks = ranks
        self.device = device
        self.companions: tuple[Tensor, int] | None = None  # rows, and how many join each batch
        self.extras: dict[str, Tensor] = {}  # each tensor has a value for every row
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
        inputs = self.read(shares, self.epoch_seed is not None)
        targets = take(self.targets, shares, self.device)
        sizes = map(len, batches)
        extras = {name: take(values, shares, self.device) for name, values in self.extras.items()}
        fields = zip(inputs, targets, on_device(shares, self.device), sizes, strict=True)
        for number, parts in enumerate(fields):
            batch_extras = Extras({name: values[number] for name, values in extras.items()})
            yield Batch(*parts, extras=batch_extras)

    def _shuffled(self, seed: int) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(seed)

        def draw(rows: Tensor, number: int) -> Tensor:
            passes = range(-(-number // len(rows)))
            order = torch.cat([torch.randperm(len(rows), generator=generator) for _ in passes])
            return rows[order[:number]]

        reseed(derived_seed(seed, self.rank), self.device)
        batches = draw(self.rows, self.drawn).tensor_split(self.starts)
        if self.companions is None:
            return batches
        rows, per_batch = self.companions
        additions = draw(rows, per_batch * len(batches)).split(per_batch)
        return tuple(map(torch.cat, zip(batches, additions, strict=True)))
