"""Adapts a user's LightningDataModule to this package's DataModule interface."""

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
from abstain.data.custom.loaders import RowSource, StreamSource, as_float32_batch, source_of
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
    """A loader that yields `length` batches per epoch, from a new iterator that `make` returns."""

    make: Callable[[], Iterator[Batch]]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        yield from islice(self.make(), self.length)


class CustomData(DataModule):
    """Serves the splits and batches of `source`, and passes its inputs to the backbone unchanged.

    A row's index is its position in the loader's Dataset. The validation and test rows are numbered
    after the training rows, unless they come from the same Dataset.

    Each start reads the loaders once, for the classes and a checksum. It skips the training rows if
    `source` has `classes` or `num_classes`. Every epoch has as many batches as the first. In a
    plain DataLoader, each held-out row counts once, whatever `shuffle` and `drop_last` say.
    """

    augment = False

    def __init__(self, source: LightningDataModule, name: str, seed: int) -> None:
        super().__init__(seed, batch_size=1)
        self.source = source
        self.label = name
        self._sources: dict[str, RowSource | StreamSource] = {}
        self._seen: dict[str, Seen] = {}
        self._offsets: dict[str, int] = {}

    def load(self) -> Corpus:
        survey = Survey()
        with isolate_rng():
            self._open()
            declared = self._declared_classes()
            for split in self._sources:
                batches = self._read_split(split, whole=not declared)
                name = f"{self.label}.{split}_dataloader"
                self._seen[split] = survey.read(name, batches, with_inputs=split != "train")
            self._batch_count = len(self._first_epoch(self._sources["train"]))
            if self.noise:  # label noise needs the index, so fail early if there is none
                _ = next(self._read_split("train", whole=False)).index
        rows = self._number_rows()
        survey.digest.update(repr((rows, self._batch_count)).encode())
        highest = {split: int(seen.target.max()) for split, seen in self._seen.items()}
        known = max(len(declared), highest["train"] + 1, highest["val"] + 1)
        classes = [
            *declared,
            *map(str, range(len(declared), max(known, 1 + max(highest.values())))),
        ]
        splits = {split: seen.index + self._offsets[split] for split, seen in self._seen.items()}
        train = self._sources["train"]
        if isinstance(train, RowSource):
            with isolate_rng():
                splits["train"] = torch.cat(train.unique_row_batches(self.seed))
        return Corpus(
            self.label,
            torch.zeros(rows, dtype=torch.int64),  # the batches bring their targets
            Splits(**{"test": torch.zeros(0, dtype=torch.int64), **splits}),
            survey.schema(classes[:known]),
            survey.digest.hexdigest(),
            test_classes=tuple(classes[known:]),
            expert=self._expert_answers(rows, len(classes)) if self.expert_column else None,
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        raise NotImplementedError("a user's loaders choose their rows themselves")

    def sample_batches(self, rows: int) -> Iterator[Batch]:
        batches = min(
            self._batch_count, -(-rows * self._batch_count // len(self.corpus.splits.train))
        )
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
        return Epochs(epoch, max(1, round((stop - start) * self._batch_count)))

    def val_dataloader(self) -> Any:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> Any:
        return [self._evaluation_loader(split) for split in self._seen if split != "train"]

    def setup(self, stage: str) -> None:
        self.source.trainer = self.trainer

    def teardown(self, stage: str) -> None:
        if stage == "predict":  # the last stage that uses the source
            for ended in ("fit", "test"):
                self.source.teardown(ended)

    def state_dict(self) -> dict[str, Any]:
        return self.source.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.source.load_state_dict(state_dict)

    def _open(self) -> None:
        """Call the source's hooks and wrap its loaders.

        Every hook starts from the same seed, so that a random split is the same each time.
        """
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
                loader = self._loader_of(split)
                if loader is not None:
                    self._sources[split] = source_of(loader, self._convert)
                elif split != "test":
                    raise InputError(
                        f"{self.label} has no {split}_dataloader. A run needs one to train, and "
                        "one to choose its epoch and its threshold."
                    )

    def _loader_of(self, split: str) -> Any:
        try:
            loader = getattr(self.source, f"{split}_dataloader")()
        except MisconfigurationException:  # Lightning raises this if the hook is not defined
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
        batch = as_float32_batch(source.on_after_batch_transfer(loaded, 0))
        key = self.expert_column
        if key is None:
            return batch
        answers = batch.extras[int(key) if key.isdecimal() else key]
        expert = whole_numbers(answers, f"the expert's {key!r} must be one class number")
        return batch._replace(extras=Extras({**batch.extras, EXPERT: expert}))

    def _expert_answers(self, rows: int, classes: int) -> Tensor:
        """Read the expert's answer for each row."""
        answers = torch.zeros(rows, dtype=torch.int64)
        with isolate_rng():
            for split, offset in self._offsets.items():
                for batch in self._read_split(split, whole=True):
                    answers[batch.index + offset] = batch.extras[EXPERT]
        distinct = answers.unique().tolist()
        name = f"the expert's {self.expert_column!r}"
        in_range = 0 <= distinct[0] <= distinct[-1] < classes
        require(in_range, name, f"from 0 to {classes - 1}", distinct[:20])
        return answers

    def _declared_classes(self) -> list[str]:
        """Return the class names from the source's `classes` or `num_classes`, if it has either."""
        names = getattr(self.source, "classes", None)
        number = getattr(self.source, "num_classes", None)
        if isinstance(names, list | tuple):
            return list(map(str, names))
        return list(map(str, range(number))) if isinstance(number, int) else []

    def _read_split(self, split: str, whole: bool) -> Iterator[Batch]:
        """Read a split once. Unless `whole`, a training `RowSource` gives only its first batch."""
        source = self._sources[split]
        if isinstance(source, StreamSource):
            return source.read(self.seed, 0)
        batches = source.unique_row_batches(self.seed)
        return source.read(batches if whole or split != "train" else batches[:1], self.seed)

    def _first_epoch(self, source: RowSource | StreamSource) -> range | list[Tensor]:
        if isinstance(source, RowSource):
            return source.sampled(self.seed, 0)
        return range(self._seen["train"].batches)

    def _number_rows(self) -> int:
        """Give each Dataset its own range of row numbers, and return where the last one ends."""
        starts: dict[int, int] = {}
        rows = 0
        for split, source in self._sources.items():
            key = id(source.loader.dataset if isinstance(source, RowSource) else source)
            start = starts.setdefault(key, rows)
            self._offsets[split] = start
            size = source.rows if isinstance(source, RowSource) else 0
            rows = max(rows, start + size, start + int(self._seen[split].index.max()) + 1)
        return rows

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _training_batches(self, seed: int, epoch: int) -> Iterator[Batch]:
        """Yield training batches without end, restarting the loader whenever it runs out.

        An epoch that ended before its declared length would not be validated.
        """
        source = self._sources["train"]
        rank, ranks = self._ranks()
        classes = len(self.corpus.schema.classes)
        rows = len(self.corpus.targets)
        shifts = self.noise.shifts(rows, classes).to(self.device) if self.noise else None
        for number in count():
            pass_seed = derived_seed(seed, number)
            if isinstance(source, RowSource):
                batch_rows = self._stage_batches(source.sampled(pass_seed, epoch))
                rank_seed = derived_seed(pass_seed, rank)
                reseed(rank_seed, self.device)
                batches = source.read(batch_rows, rank_seed, rank, ranks)
            else:
                reseed(pass_seed, self.device)
                batches = source.read(pass_seed, epoch, rank, ranks)
            empty = True
            for batch in batches:
                empty = False
                if shifts is not None:
                    batch = batch._replace(target=(batch.target + shifts[batch.index]) % classes)
                yield batch
            if empty:
                raise InputError(f"{self.label}.train_dataloader must yield batches on every pass.")

    def _stage_batches(self, batches: list[Tensor]) -> list[Tensor]:
        """Keep only the rows in the current stage's interval, and regroup them in full batches."""
        if self._interval == (0, 1):
            return batches
        rows = self.corpus.splits.train
        drawn = torch.cat(batches)
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.seed))
        start, stop = (round(edge * len(rows)) for edge in self._interval)
        kept = drawn[torch.isin(drawn, rows[order[start:stop]])]
        return list(kept.tensor_split(max(1, round(len(kept) / len(batches[0])))))

    def _evaluation_loader(self, split: str) -> Epochs:
        source = self._sources[split]
        offset = self._offsets[split]
        with isolate_rng():
            batch_rows = (
                source.unique_row_batches(self.seed) if isinstance(source, RowSource) else []
            )

        def batches() -> Iterator[Batch]:
            reseed(self.seed, self.device)
            if isinstance(source, RowSource):
                read = source.read(batch_rows, self.seed, *self._ranks())
            else:
                read = source.read(self.seed, 0, *self._ranks())
            return (batch._replace(index=batch[2] + offset) for batch in read)

        return Epochs(batches, self._seen[split].batches)
