"""Reads `Batch`es from a user's DataLoader, with row numbers where they can be determined."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from abstain.data.loader import derived_seed, reseed, share_of
from abstain.losses.batch import Batch, UnindexedBatch, as_batch, select_rows

Convert = Callable[[Any], Batch]  # turns the output of the collate function into a Batch
_MAX_PROBE_ROWS = 32
_KEPT_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class StreamSource:
    """Reads any iterable of batches. Under DDP, each rank reads a whole batch and keeps its share.

    The rows have an index only if the batches include one.
    """

    def __init__(self, loader: Iterable[Any], convert: Convert) -> None:
        self.loader = loader
        self.convert = convert

    def read(self, seed: int, epoch: int, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        _start_epoch(self.loader, seed, epoch)
        start = 0
        for batch in map(self.convert, self.loader):
            if isinstance(batch, UnindexedBatch):
                batch = batch._replace(index=start + batch[2])
            start += batch.size
            kept = share_of(torch.arange(batch.size), rank, ranks)
            yield batch if ranks == 1 else select_rows(batch, kept)


class RowSource:
    """Reads a plain DataLoader by row number: first from its sampler, then from its Dataset."""

    def __init__(self, loader: DataLoader[Any], convert: Convert) -> None:
        self.loader = loader
        self.convert = convert
        self.rows = len(cast(Sized, loader.dataset))
        self._requests: list[tuple[list[int], int]] = []
        self._reader = DataLoader(
            _Batches(loader),
            batch_size=None,
            sampler=self._requests,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # so that starting workers leaves the global one unchanged
            **{name: getattr(loader, name) for name in _KEPT_SETTINGS},
        )

    def sampled(self, seed: int, epoch: int) -> list[Tensor]:
        """Return the rows of each batch, as the loader's own sampler draws them."""
        _start_epoch(self.loader, seed, epoch)
        return [torch.as_tensor(rows) for rows in cast(Any, self.loader.batch_sampler)]

    def unique_row_batches(self, seed: int) -> list[Tensor]:
        """Return batches that hold each of the sampler's rows once, regardless of `drop_last`."""
        if not self.loader.batch_size:
            return self.sampled(seed, 0)
        _start_epoch(self.loader, seed, 0)
        rows = torch.tensor(sorted(set(map(int, self.loader.sampler))), dtype=torch.int64)
        return list(rows.split(self.loader.batch_size)) if len(rows) else []

    def read(
        self, batches: list[Tensor], seed: int, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        shares = [share_of(rows, rank, ranks) for rows in batches]
        self._requests[:] = [
            (share.tolist(), derived_seed(seed, number)) for number, share in enumerate(shares)
        ]
        for rows, share, loaded in zip(batches, shares, self._reader, strict=True):
            batch = self.convert(loaded)
            if batch.size != len(share):  # the collate function has dropped or added some
                yield batch
            elif isinstance(batch, UnindexedBatch):
                yield Batch(*batch)._replace(index=share, size=len(rows))
            else:
                yield batch._replace(size=len(rows))


def source_of(loader: Iterable[Any], convert: Convert) -> RowSource | StreamSource:
    """Return a `RowSource` if the loader is plain, and its collate function keeps the order."""
    plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    if not (plain and isinstance(loader, DataLoader) and _takes_row_numbers(loader)):
        return StreamSource(loader, convert)
    # Load a few rows in two orders, and check that the targets are reordered in the same way.
    rows = torch.randperm(len(cast(Sized, loader.dataset)))
    rows = rows[: min(_MAX_PROBE_ROWS, loader.batch_size or 8)]
    dataset = _Batches(loader)
    order = torch.arange(len(rows)).roll(1)
    targets = convert(dataset[rows.tolist(), 0]).target
    reordered = convert(dataset[rows[order].tolist(), 0]).target
    keeps_order = len(targets) == len(rows) and torch.equal(targets[order], reordered)
    return RowSource(loader, convert) if keeps_order else StreamSource(loader, convert)


def as_float32_batch(loaded: Any) -> Batch:
    """Convert a loader's output to a `Batch`. Networks use float32, so float64 inputs are cast."""
    batch = as_batch(loaded)
    is_float64 = isinstance(batch.inputs, Tensor) and batch.inputs.dtype == torch.float64
    return batch._replace(inputs=batch.inputs.float()) if is_float64 else batch


def _takes_row_numbers(loader: DataLoader[Any]) -> bool:
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return False
    first = next(iter(loader.batch_sampler or ()), ())
    return len(first) > 0 and all(hasattr(row, "__index__") for row in first)


def _start_epoch(loader: Any, seed: int, epoch: int) -> None:
    """Seed all that decides an epoch's order, so that a resumed run draws the same."""
    reseed(seed)
    batch_sampler = getattr(loader, "batch_sampler", None)
    samplers = (getattr(owner, "sampler", None) for owner in (loader, batch_sampler))
    for part in (loader, batch_sampler, *samplers):
        generator = getattr(part, "generator", None)
        if isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        if hasattr(part, "set_epoch"):
            cast(Any, part).set_epoch(epoch)


class _Batches(Dataset[Any]):
    """A Dataset whose items are collated batches, requested by their rows and a seed.

    A worker is reseeded for every batch, so persistent workers give reproducible results too.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset = loader.dataset
        self._collate = loader.collate_fn

    def __getitem__(self, request: tuple[list[int], int]) -> Any:
        rows, seed = request
        if get_worker_info():
            reseed(seed)
        get_items = getattr(self._dataset, "__getitems__", None)
        return self._collate(get_items(rows) if get_items else [self._dataset[row] for row in rows])

    def __getattr__(self, name: str) -> Any:
        """Forward public attributes to the user's Dataset, as a `worker_init_fn` may read them."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)


def _unchanged(batch: Any) -> Any:
    return batch
