"""A user's DataLoader as a source of `Batch`es, with row numbers wherever they can be known."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from abstain.data.loader import derived_seed, reseed, share_of
from abstain.losses.batch import Batch, UnindexedBatch, as_batch

Convert = Callable[[Any], Batch]  # from what the collate function returns
_PROBED = 32
_KEPT_SETTINGS = (
    *("num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers"),
)


class StreamSource:
    """Any iterable of batches. Under DDP each rank reads all of a batch, and keeps its share.

    Its rows have an index only if the batches bring their own.
    """

    def __init__(self, loader: Iterable[Any], convert: Convert) -> None:
        self.loader, self.convert = loader, convert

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
    """A plain DataLoader, whose sampler is asked for the rows before its Dataset loads them."""

    def __init__(self, loader: DataLoader[Any], convert: Convert) -> None:
        self.loader, self.convert = loader, convert
        self.rows = len(cast(Sized, loader.dataset))
        self._requests: list[tuple[list[int], int]] = []
        self._reader = DataLoader(
            _Batches(loader),
            batch_size=None,
            sampler=self._requests,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # or starting workers would move the global one
            **{name: getattr(loader, name) for name in _KEPT_SETTINGS},
        )

    def sampled(self, seed: int, epoch: int) -> list[Tensor]:
        """Return the rows of each batch, as the loader's own sampler draws them."""
        _start_epoch(self.loader, seed, epoch)
        return [torch.as_tensor(rows) for rows in cast(Any, self.loader.batch_sampler)]

    def each_once(self, seed: int) -> list[Tensor]:
        """Return batches with each of the sampler's rows, whatever `drop_last` says."""
        if not self.loader.batch_size:
            return self.sampled(seed, 0)
        _start_epoch(self.loader, seed, 0)
        rows = torch.tensor(sorted(set(map(int, self.loader.sampler))), dtype=torch.int64)
        return list(rows.split(self.loader.batch_size)) if len(rows) else []

    def read(
        self, batches: list[Tensor], seed: int, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        shares = [share_of(rows, rank, ranks) for rows in batches]
        self._requests[:] = [(s.tolist(), derived_seed(seed, n)) for n, s in enumerate(shares)]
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
    rows = torch.randperm(len(cast(Sized, loader.dataset)))[: min(_PROBED, loader.batch_size or 8)]
    dataset, order = _Batches(loader), torch.arange(len(rows)).roll(1)
    first, second = (convert(dataset[each.tolist(), 0]).target for each in (rows, rows[order]))
    kept = len(first) == len(rows) and torch.equal(first[order], second)
    return RowSource(loader, convert) if kept else StreamSource(loader, convert)


def select_rows(batch: Batch, rows: Tensor) -> Batch:
    """Keep these positions in each field that goes by row. `size` stays that of the whole."""

    def select(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value[rows] if value.shape[:1] == (batch.size,) else value
        if isinstance(value, Mapping):
            return cast(Any, type(value))({key: select(each) for key, each in value.items()})
        if not isinstance(value, list | tuple):
            return value
        by_row = len(value) == batch.size and not all(isinstance(x, Tensor) for x in value)
        return [value[n] for n in rows.tolist()] if by_row else [select(each) for each in value]

    inputs, target, index = map(select, batch[:3])
    return batch._replace(inputs=inputs, target=target, index=index, extras=select(batch.extras))


def plain_batch(given: Any) -> Batch:
    """Return the batch with float64 inputs as float32, in which networks are built."""
    batch = as_batch(given)
    wide = isinstance(batch.inputs, Tensor) and batch.inputs.dtype == torch.float64
    return batch._replace(inputs=batch.inputs.float()) if wide else batch


def _takes_row_numbers(loader: DataLoader[Any]) -> bool:
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return False
    first = next(iter(loader.batch_sampler or ()), ())
    return len(first) > 0 and all(hasattr(row, "__index__") for row in first)


def _start_epoch(loader: Any, seed: int, epoch: int) -> None:
    """Seed all that decides an epoch's order, so that a resumed run draws the same."""
    reseed(seed)
    batcher = getattr(loader, "batch_sampler", None)
    samplers = (getattr(each, "sampler", None) for each in (loader, batcher))
    for part in (loader, batcher, *samplers):
        if isinstance(generator := getattr(part, "generator", None), torch.Generator):
            generator.manual_seed(seed)
        if hasattr(part, "set_epoch"):
            cast(Any, part).set_epoch(epoch)


class _Batches(Dataset[Any]):
    """Loads and collates whole batches. A worker is seeded for each, so it may persist."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._collate = loader.dataset, loader.collate_fn

    def __getitem__(self, request: tuple[list[int], int]) -> Any:
        rows, seed = request
        if get_worker_info():
            reseed(seed)
        at_once = getattr(self._dataset, "__getitems__", None)
        return self._collate(at_once(rows) if at_once else [self._dataset[row] for row in rows])

    def __getattr__(self, name: str) -> Any:
        """Stand in for the Dataset, which a `worker_init_fn` may ask for."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)


def _unchanged(batch: Any) -> Any:
    return batch
