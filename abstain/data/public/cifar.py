"""CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from collections.abc import Iterator

import torch
from torch import Tensor

from abstain.data.images.augment import crop_and_flip
from abstain.data.loader import on_device
from abstain.data.module import Corpus, DataModule
from abstain.data.public import cifar_files
from abstain.data.scaling import moments
from abstain.data.splits import split_rows
from abstain.runtime.errors import require
from abstain.tables.schema import Schema

CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"


class CIFAR10(DataModule):
    """CIFAR-10, with its official test set. Each start checks the files' MD5 sums.

    Args:
        batch_size: the number of rows in a training batch, over all devices.
        val_size: the share of the official training images to validate on.
        augment: whether to crop and flip the training images at random.
        timeout: the seconds without any data after which a download fails.
    """

    def __init__(
        self,
        seed: int,
        batch_size: int = 128,
        val_size: float = 0.2,
        augment: bool = True,
        timeout: float = 30.0,
    ) -> None:
        super().__init__(seed, batch_size, val_size=val_size)
        require(timeout > 0, "data.timeout", "above 0 seconds", timeout)
        self.val_size = val_size
        self.augment = augment
        self.timeout = timeout

    def load(self) -> Corpus:
        records = torch.from_numpy(cifar_files.read_records(self.timeout))
        self.images = records[:, 1:].unflatten(1, (3, 32, 32))
        test_count = len(records) // len(cifar_files.MD5)
        splits = split_rows(
            len(records) - test_count, self.seed, self.val_size, separate_test=test_count
        )
        splits = self.keep_split(splits).splits
        targets = records[:, 0].long()
        fitted_rows = self.splits_to_fit(splits, targets, CLASSES.split()).train
        mean, std = moments(self.images[rows] for rows in fitted_rows.split(1024))
        return Corpus(
            name="cifar10",
            targets=targets,
            splits=splits,
            schema=Schema(CLASSES.split(), [3, 32, 32], "uint8", mean, std),
            checksum="official",  # `read_records` rejects any other content
            departures=("The test set is CIFAR-10's official one, not a random fifth.",),
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        self.images = self.images.to(self.device)  # all 184 MB stay on the device
        for rows in on_device(batches, self.device):
            images = self.images[rows]
            yield crop_and_flip(images) if training and self.augment else images
