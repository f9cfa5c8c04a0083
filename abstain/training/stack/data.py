"""The batches of several DataModules side by side, for a stack of models."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from lightning import LightningDataModule
from torch import Tensor

from abstain.data.loader import Loader
from abstain.data.module import DataModule
from abstain.losses.batch import Batch


class StackedLoader:
    """Gives member m the batches of `loaders[owners[m]]`, along a leading axis."""

    def __init__(self, loaders: Sequence[Loader], owners: Sequence[int]) -> None:
        self.loaders = loaders
        self.owners = torch.tensor(owners)

    def __len__(self) -> int:
        return len(self.loaders[0])

    def __iter__(self) -> Iterator[Batch]:
        for batches in zip(*self.loaders, strict=True):
            columns = zip(*(batch[:3] for batch in batches), strict=True)
            inputs, target, index = map(self._for_members, columns)
            yield Batch(inputs, target, index, batches[0].size)

    def _for_members(self, by_loader: Sequence[Tensor]) -> Tensor:
        self.owners = self.owners.to(by_loader[0].device)
        return torch.stack(list(by_loader)).index_select(0, self.owners)


class _CachedBatches:
    """A loader's batches, read once. Lightning would mistake a plain list for a list of loaders."""

    def __init__(self, loader: Iterable[Batch]) -> None:
        self.batches = list(loader)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)


class StackedData(LightningDataModule):
    """Stacks the batches of the members' DataModules.

    A DataModule that several members share, as those with the same seed do, is read only once.
    """

    small = True

    def __init__(self, modules: Sequence[DataModule]) -> None:
        super().__init__()
        self.distinct = list(dict.fromkeys(modules))
        self.owners = [self.distinct.index(module) for module in modules]

    def setup(self, stage: str) -> None:
        for module in self.distinct:
            module.trainer = self.trainer

    def train_on(self, stage: int, interval: tuple[float, float]) -> None:
        for module in self.distinct:
            module.train_on(stage, interval)

    def train_dataloader(self) -> StackedLoader:
        return StackedLoader([module.train_dataloader() for module in self.distinct], self.owners)

    def val_dataloader(self) -> Iterable[Batch]:
        loaders = [module.val_dataloader() for module in self.distinct]
        return _CachedBatches(StackedLoader(loaders, self.owners))

    def predict_dataloader(self) -> list[StackedLoader]:
        splits = zip(*(module.predict_dataloader() for module in self.distinct), strict=True)
        return [StackedLoader(loaders, self.owners) for loaders in splits]


def gather_data(modules: Sequence[DataModule], stacked: bool) -> DataModule | StackedData:
    """Return the modules as one `StackedData` if `stacked` is set, and otherwise the first."""
    return StackedData(modules) if stacked else modules[0]
