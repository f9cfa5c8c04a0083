"""A user's own images, in a subfolder for each class."""

import hashlib
import io
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from abstain.data.images.augment import random_flip
from abstain.data.images.embeddings import ImageEmbedder
from abstain.data.module import Corpus
from abstain.data.own import OwnData
from abstain.data.scaling import moments
from abstain.data.splits import number_folds
from abstain.networks.pretrained import Pretrained
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits as splitting
from abstain.tables.checksums import is_repeat
from abstain.tables.image_files import (
    class_of,
    file_fingerprints,
    find_images,
    name_in,
    read_images,
)
from abstain.tables.names import format_names, respelt
from abstain.tables.schema import MOST_CLASSES, Schema

_THUMBNAIL = 96


class Images(OwnData):
    """A DataModule over a folder of class folders, numbered by path and then `test_path`'s.

    While the encoder is `frozen`, the inputs are its embeddings; otherwise they are the pixels.
    """

    def __init__(
        self,
        seed: int,
        path: str,
        test_path: str | None = None,
        encoder: str = "resnet50.a1_in1k",
        size: int = 128,
        frozen: bool = True,
        test_size: float = 0.2,
        folds: int = 5,
        val_size: float = 0.2,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(seed, batch_size, folds, val_size, 0 if test_path else test_size)
        require(16 <= size <= 1024, "data.size", "from 16 to 1024 pixels", size)
        require(frozen or folds == 1, "data.folds", "1 for fine-tuning", folds)
        self.folders = [Path(each) for each in (path, test_path) if each is not None]
        self.encoder, self.size, self.small = encoder, size, frozen

    def load(self) -> Corpus:
        found = [(path, top) for top in self.folders for path in find_images(top, labelled=True)]
        self.paths = [path for path, _ in found]
        self.names = [name_in(top, path) for path, top in found]
        own = sum(top is self.folders[0] for _, top in found)
        named = pd.Series(list(map(class_of, self.names)))
        if not self.legacy_reading:
            named[own:] = respelt(named[own:], list(named[:own].unique()), str(self.folders[-1]))
        labels, targets = np.unique(named.tolist(), return_inverse=True)
        classes = self._checked(labels.tolist())
        prints = file_fingerprints(self.paths)
        copies = np.unique(prints[:own], return_inverse=True)[1]  # they stay on one side
        masks = splitting.stratified(self.scheme, targets[:own], copies)
        later = np.arange(own, len(found)) if own < len(found) else None
        folded = number_folds(self.scheme, np.arange(own), masks, pluralize(own, "image"), later)
        folded = self.keep_split(*folded)
        classes, test_classes = self.settle(folded, targets, classes)
        repeat = is_repeat(prints)
        if both := np.isin(prints[own:], prints[:own]).sum():
            warn(f"copies of training images, which flatter the test figures: {both:,}.")

        heading = f"{pluralize(own, 'image')}, {len(classes)} classes ({format_names(classes)})."
        content = prints.tobytes() + repr(self.names).encode()
        return Corpus(
            self.folders[0].name,
            torch.from_numpy(targets),
            folded.splits,
            self._schema(classes, prints, folded.splits.train),
            hashlib.sha256(content).hexdigest(),
            folds=folded.folds,
            notes=(
                f"{self.folders[0].name}: {heading}",
                f"Pretrained: {self.encoder} at {self.size} pixels, "
                f"{'frozen' if self.small else 'fine-tuned'}.",
                self.describe(folded, "stratified"),
            ),
            seen=np.unique(prints[folded.known]),
            repeat=torch.from_numpy(repeat) if repeat.any() else None,
            test_classes=test_classes,
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        if self.small:
            return super().read(batches, training)
        return (self._pixels(rows.tolist(), training) for rows in batches)

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return (self._pixels(rows.tolist(), training=False) for rows in batches)

    def frozen_encoder(self) -> Pretrained | None:
        return Pretrained([3, self.size, self.size], self.encoder).fetch() if self.small else None

    def epoch_rows(self, rows: int) -> int:
        return max(super().epoch_rows(rows), 0 if self.small else rows)

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        made = {}
        for row in rows:
            pixels, jpeg = read_images([self.paths[row]], _THUMBNAIL)[0], io.BytesIO()
            Image.fromarray(pixels.transpose(1, 2, 0)).save(jpeg, "JPEG", quality=85)
            made[row] = {"name": self.names[row], "jpeg": b64encode(jpeg.getvalue()).decode()}
        return made

    def _checked(self, classes: list[str]) -> list[str]:
        require(
            len(classes) <= MOST_CLASSES, "the subfolders", f"at most {MOST_CLASSES}", len(classes)
        )
        if "train" in classes and set(classes) <= {"train", "test", "val", "valid", "validation"}:
            raise InputError(
                f"the subfolders of {self.folders[0]} are splits, not classes. Give its train "
                "folder as --data.path, and another as --data.test_path."
            )
        return classes

    def _schema(self, classes: list[str], prints: np.ndarray, train: Tensor) -> Schema:
        pixels = [3, self.size, self.size]
        if not self.small:
            for start in range(0, len(self.paths), 256):  # to name an unreadable image now
                read_images(self.paths[start : start + 256], 16)
            return Schema(classes, pixels, "uint8", [0.0] * 3, [255.0] * 3, encoder=self.encoder)
        self.features = ImageEmbedder(self.encoder, self.size, self.accelerator).embed(
            self.paths, prints
        )
        mean, std = moments(self.features[rows] for rows in train.split(4096))
        # One scale for all, or a feature that is nearly always 0 would swamp the others.
        scale = [float(np.float32(np.sqrt(np.mean(np.square(std)))))] * len(std)
        return Schema(
            classes, [len(mean)], "float32", mean, scale, encoder=self.encoder, embedded_from=pixels
        )

    def _pixels(self, rows: list[int], training: bool) -> Tensor:
        images = torch.from_numpy(read_images([self.paths[row] for row in rows], self.size))
        return random_flip(images) if training and self.augment else images
