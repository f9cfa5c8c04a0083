"""A user's LightningDataModule behind the interface of our own."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DistributedSampler

from abstain.data.cache import download_lock
from abstain.data.custom.loaders import RowSource, StreamSource, plain_batch, source_of
from abstain.data.custom.survey import Seen, Survey
from abstain.data.loader import derived_seed, reseed
from abstain.data.module import Corpus, DataModule
from abstain.data.splits import Splits
from abstain.losses.batch import Batch, Extras, describe, whole_numbers
from abstain.losses.deferral import EXPERT
from abstain.runtime.errors import InputError, require

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Epochs:
    """A loader of a fixed length. `make` is called as each pass begins."""

    make: Callable[[], Iterator[Batch]]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        yield from islice(self.make(), self.length)


class CustomData(DataModule):
    """Serves the splits and batches of `source`, whose inputs reach the backbone as they are.

    A row's index is its place in the loader's Dataset. The rows of the validation and the test set
    are numbered after the training rows, unless the Dataset is the same.
    """

    augment = False

    def __init__(self, source: LightningDataModule, name: str, seed: int) -> None:
        super().__init__(seed, batch_size=1)
        self.source, self.label = source, name
        self._sources: dict[str, RowSource | StreamSource] = {}
        self._seen: dict[str, Seen] = {}
        self._offsets: dict[str, int] = {}

    def load(self) -> Corpus:
        survey = Survey()
        with isolate_rng():
            self._open()
            declared = self._declared_classes()
            for split in self._sources:
                batches = self._surveyed(split, whole=not declared)
                name = f"{self.label}.{split}_dataloader"
                self._seen[split] = survey.read(name, batches, with_inputs=split != "train")
            self._batches = len(self._first_epoch(self._sources["train"]))
            if self.noise:  # which goes by the index
                _ = next(self._surveyed("train", whole=False)).index
        rows = self._number_rows()
        survey.digest.update(repr((rows, self._batches)).encode())
        highest = {split: int(seen.target.max()) for split, seen in self._seen.items()}
        known = max(len(declared), highest["train"] + 1, highest["val"] + 1)
        classes = [
            *declared,
            *map(str, range(len(declared), max(known, 1 + max(highest.values())))),
        ]
        splits = {k: seen.index + self._offsets[k] for k, seen in self._seen.items()}
        if isinstance(train := self._sources["train"], RowSource):
            with isolate_rng():
                splits["train"] = torch.cat(train.each_once(self.seed))
        return Corpus(
            self.label,
            torch.zeros(rows, dtype=torch.int64),  # the batches bring their targets
            Splits(**{"test": torch.zeros(0, dtype=torch.int64), **splits}),
            survey.schema(classes[:known]),
            survey.digest.hexdigest(),
            test_classes=tuple(classes[known:]),
            expert=self._answers(rows, len(classes)) if self.expert_column else None,
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        raise NotImplementedError("a user's loaders choose their rows themselves")

    def sample_batches(self, rows: int) -> Iterator[Batch]:
        batches = min(self._batches, -(-rows * self._batches // len(self.corpus.splits.train)))
        with isolate_rng():
            return iter(list(islice(self._training_batches(self.seed, 0), batches)))

    def train_dataloader(self) -> Any:
        def epoch() -> Iterator[Batch]:
            number = self.trainer.current_epoch if self.trainer else 0
            return self._training_batches(self._epoch_seed(), number)

        start, stop = self._interval
        if (start, stop) != (0, 1) and not isinstance(self._sources["train"], RowSource):
            raise InputError(
                "this method trains each stage on a part of the rows, so it needs a plain "
                "DataLoader over a map-style Dataset, whose collate function keeps their order."
            )
        return Epochs(epoch, max(1, round((stop - start) * self._batches)))

    def val_dataloader(self) -> Any:
        return self._evaluating("val")

    def test_dataloader(self) -> Any:
        return self._evaluating("test")

    def predict_dataloader(self) -> Any:
        return [self._evaluating(split) for split in self._seen if split != "train"]

    def setup(self, stage: str) -> None:
        self.source.trainer = self.trainer

    def teardown(self, stage: str) -> None:
        if stage == "predict":  # the last use
            for ended in ("fit", "test"):
                self.source.teardown(ended)

    def state_dict(self) -> dict[str, Any]:
        return self.source.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.source.load_state_dict(state_dict)

    def _open(self) -> None:
        """Call the source's hooks, each from the same seed, so that a random split is the same."""
        source = self.source
        environment = LightningEnvironment()
        source.trainer = Trainer(accelerator="cpu", barebones=True, plugins=[environment])
        downloads = type(source).prepare_data is not LightningDataModule.prepare_data
        with download_lock(self.label) if downloads else nullcontext():
            reseed(self.seed)
            source.prepare_data()
        for stage, splits in (("fit", ("train", "val")), ("test", ("test",))):
            reseed(self.seed)
            source.setup(stage)
            for split in splits:
                reseed(self.seed)
                if (loader := self._loader_of(split)) is not None:
                    self._sources[split] = source_of(loader, self._convert)
                elif split != "test":
                    raise InputError(
                        f"{self.label} has no {split}_dataloader. A run needs one to train, and "
                        "one to choose its epoch and its threshold."
                    )

    def _loader_of(self, split: str) -> Any:
        try:
            loader = getattr(self.source, f"{split}_dataloader")()
        except MisconfigurationException:  # which says that it is not defined
            return None
        loader = loader[0] if isinstance(loader, list | tuple) and len(loader) == 1 else loader
        several = isinstance(loader, list | tuple | dict | Iterator)
        if loader is not None and (several or not hasattr(loader, "__iter__")):
            raise InputError(
                f"{self.label}.{split}_dataloader must return one DataLoader, got "
                f"{describe(loader)}."
            )
        if isinstance(getattr(loader, "sampler", None), DistributedSampler):
            raise InputError(
                f"{self.label}.{split}_dataloader has a DistributedSampler. Leave it out: a run "
                "shares each batch among its processes itself."
            )
        return loader

    def _convert(self, loaded: Any) -> Batch:
        source = self.source
        loaded = source.on_before_batch_transfer(loaded, 0)
        loaded = source.transfer_batch_to_device(loaded, self.device or _CPU, 0)
        batch = plain_batch(source.on_after_batch_transfer(loaded, 0))
        if (key := self.expert_column) is None:
            return batch
        given = batch.extras[int(key) if key.isdecimal() else key]
        expert = whole_numbers(given, f"the expert's {key!r} must be one class number")
        return batch._replace(extras=Extras({**batch.extras, EXPERT: expert}))

    def _answers(self, rows: int, classes: int) -> Tensor:
        """Read the expert's answer for each row."""
        answers = torch.zeros(rows, dtype=torch.int64)
        with isolate_rng():
            for split, offset in self._offsets.items():
                for batch in self._surveyed(split, whole=True):
                    answers[batch.index + offset] = batch.extras[EXPERT]
        found, name = answers.unique().tolist(), f"the expert's {self.expert_column!r}"
        require(0 <= found[0] <= found[-1] < classes, name, f"from 0 to {classes - 1}", found[:20])
        return answers

    def _declared_classes(self) -> list[str]:
        """Return the classes that the source names or counts, if it does."""
        names, number = (getattr(self.source, key, None) for key in ("classes", "num_classes"))
        if isinstance(names, list | tuple):
            return list(map(str, names))
        return list(map(str, range(number))) if isinstance(number, int) else []

    def _surveyed(self, split: str, whole: bool) -> Iterator[Batch]:
        """Read a split. Unless `whole`, one batch of the training rows is enough."""
        if isinstance(source := self._sources[split], StreamSource):
            return source.read(self.seed, 0)
        batches = source.each_once(self.seed)
        return source.read(batches if whole or split != "train" else batches[:1], self.seed)

    def _first_epoch(self, source: RowSource | StreamSource) -> range | list[Tensor]:
        if isinstance(source, RowSource):
            return source.sampled(self.seed, 0)
        return range(self._seen["train"].batches)

    def _number_rows(self) -> int:
        """Give each Dataset its own range of row numbers, and return where the last one ends."""
        starts, rows = dict[int, int](), 0
        for split, source in self._sources.items():
            key = id(source.loader.dataset if isinstance(source, RowSource) else source)
            self._offsets[split] = start = starts.setdefault(key, rows)
            size = source.rows if isinstance(source, RowSource) else 0
            rows = max(rows, start + size, start + int(self._seen[split].index.max()) + 1)
        return rows

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _training_batches(self, seed: int, epoch: int) -> Iterator[Batch]:
        """Yield an epoch, and then more: it must not end early, or it would go unvalidated."""
        source, (rank, ranks) = self._sources["train"], self._ranks()
        classes, rows = len(self.corpus.schema.classes), len(self.corpus.targets)
        shifts = self.noise.shifts(rows, classes).to(self.device) if self.noise else None
        for own in (derived_seed(seed, number) for number in count()):
            if isinstance(source, RowSource):
                chosen = self._of_stage(source.sampled(own, epoch))
                reseed(own := derived_seed(own, rank), self.device)
                batches = source.read(chosen, own, rank, ranks)
            else:
                reseed(own, self.device)
                batches = source.read(own, epoch, rank, ranks)
            empty = True
            for batch in batches:
                empty = False
                if shifts is not None:
                    batch = batch._replace(target=(batch.target + shifts[batch.index]) % classes)
                yield batch
            if empty:
                raise InputError(f"{self.label}.train_dataloader must yield batches on every pass.")

    def _of_stage(self, batches: list[Tensor]) -> list[Tensor]:
        """Keep the rows of the stage's interval, in batches that are full again."""
        if self._interval == (0, 1):
            return batches
        rows, drawn = self.corpus.splits.train, torch.cat(batches)
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.seed))
        start, stop = (round(edge * len(rows)) for edge in self._interval)
        kept = drawn[torch.isin(drawn, rows[order[start:stop]])]
        return list(kept.tensor_split(max(1, round(len(kept) / len(batches[0])))))

    def _evaluating(self, split: str) -> Epochs:
        source, offset = self._sources[split], self._offsets[split]
        with isolate_rng():
            chosen = source.each_once(self.seed) if isinstance(source, RowSource) else []

        def batches() -> Iterator[Batch]:
            reseed(self.seed, self.device)
            if isinstance(source, RowSource):
                read = source.read(chosen, self.seed, *self._ranks())
            else:
                read = source.read(self.seed, 0, *self._ranks())
            return (batch._replace(index=batch[2] + offset) for batch in read)

        return Epochs(batches, self._seen[split].batches)
