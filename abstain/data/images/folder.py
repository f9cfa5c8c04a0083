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
from abstain.data.loader import prefetched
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

_THUMBNAIL_SIZE = 96


class Images(OwnData):
    """Your own images, in a folder with a subfolder for each class.

    The images are numbered in order of their paths, and those of `test_path` come last. Identical
    files stay on one side of every split.

    Args:
        seed: decides the split.
        path: the folder. It may hold JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF and PPM files of up to
            178,956,970 pixels. Other files, hidden files and images outside a class's subfolder are
            skipped with a warning.
        test_path: a separate folder to test on, instead of a share of `path`.
        encoder: a pretrained model from timm, with its tag. Check its licence on the Hugging Face
            hub.
        size: each image is resized, without cropping, to a square with this many pixels a side. For
            fine detail try 224, which takes three times as long.
        frozen: whether the encoder only embeds each image once. It does so on a GPU if there is
            one, unless `trainer.accelerator` is `cpu`. `--finetune true` makes this false, and the
            encoder is then trained on the pixels, with random flips.
        test_size: the share of the images to hold out for testing, stratified by class.
        folds: the number of cross-validation folds. With 1, a single network trains.
        val_size: with one fold, the share of the images outside the test split to validate on.
        batch_size: by default it grows with the number of images, from 32 to 512.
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
        super().__init__(seed, batch_size, folds, val_size, 0 if test_path else test_size, frozen)
        require(16 <= size <= 1024, "data.size", "from 16 to 1024 pixels", size)
        self.folders = [Path(folder) for folder in (path, test_path) if folder is not None]
        self.encoder = encoder
        self.size = size

    def load(self) -> Corpus:
        files = [
            (path, folder) for folder in self.folders for path in find_images(folder, labelled=True)
        ]
        self.paths = [path for path, _ in files]
        self.names = [name_in(folder, path) for path, folder in files]
        # The number of images under `path`. Those under `test_path` follow them.
        main_count = sum(folder is self.folders[0] for _, folder in files)
        image_classes = pd.Series(list(map(class_of, self.names)))
        if not self.legacy_reading:
            known = list(image_classes[:main_count].unique())
            test_folder = str(self.folders[-1])
            image_classes[main_count:] = respelt(image_classes[main_count:], known, test_folder)
        labels, targets = np.unique(image_classes.tolist(), return_inverse=True)
        classes = self._check_classes(labels.tolist())
        file_hashes = file_fingerprints(self.paths)
        # Identical files form a group, which stays on one side of every split.
        groups = np.unique(file_hashes[:main_count], return_inverse=True)[1]
        masks = splitting.stratified(self.scheme, targets[:main_count], groups)
        test_rows = np.arange(main_count, len(files)) if main_count < len(files) else None
        units = pluralize(main_count, "image")
        folded = number_folds(self.scheme, np.arange(main_count), masks, units, test_rows)
        folded = self.keep_split(*folded)
        classes, test_classes = self.finalise_classes(folded, targets, classes)
        repeat = is_repeat(file_hashes)
        copied = np.isin(file_hashes[main_count:], file_hashes[:main_count]).sum()
        if copied:
            warn(
                "the test folder has copies of training images, which make the test figures look "
                f"better than they are. Copies found: {copied:,}."
            )

        fitted_rows = self.splits_to_fit(folded.splits, torch.from_numpy(targets), classes).train
        heading = f"{units}, {len(classes)} classes ({format_names(classes)})."
        content = file_hashes.tobytes() + repr(self.names).encode()
        return Corpus(
            self.folders[0].name,
            torch.from_numpy(targets),
            folded.splits,
            self._schema(classes, file_hashes, fitted_rows),
            hashlib.sha256(content).hexdigest(),
            folds=folded.folds,
            notes=(
                f"{self.folders[0].name}: {heading}",
                f"Pretrained: {self.encoder} at {self.size} pixels, {self.encoder_use}.",
                self.describe(folded, "stratified"),
            ),
            seen=np.unique(file_hashes[folded.known]),
            repeat=torch.from_numpy(repeat) if repeat.any() else None,
            test_classes=test_classes,
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        if self.small:
            return super().read(batches, training)
        images = self.raw_inputs(batches)
        return map(random_flip, images) if training and self.augment else images

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return prefetched(self._pixels, batches)

    def frozen_encoder(self) -> Pretrained | None:
        return Pretrained([3, self.size, self.size], self.encoder).fetch() if self.small else None

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        thumbnails = {}
        for row in rows:
            pixels = read_images([self.paths[row]], _THUMBNAIL_SIZE)[0]
            jpeg = io.BytesIO()
            Image.fromarray(pixels.transpose(1, 2, 0)).save(jpeg, "JPEG", quality=85)
            thumbnails[row] = {"name": self.names[row], "jpeg": b64encode(jpeg.getvalue()).decode()}
        return thumbnails

    def _check_classes(self, classes: list[str]) -> list[str]:
        """Return the classes. Raise InputError if they are too many, or are names of splits."""
        require(
            len(classes) <= MOST_CLASSES, "the subfolders", f"at most {MOST_CLASSES}", len(classes)
        )
        if "train" in classes and set(classes) <= {"train", "test", "val", "valid", "validation"}:
            raise InputError(
                f"the subfolders of {self.folders[0]} are splits, not classes. Give its train "
                "folder as --data.path, and another as --data.test_path."
            )
        return classes

    def _schema(self, classes: list[str], file_hashes: np.ndarray, train: Tensor) -> Schema:
        """Return the schema. With a frozen encoder, this also embeds the images in `features`."""
        pixels = [3, self.size, self.size]
        if not self.small:
            for start in range(0, len(self.paths), 256):  # to report an unreadable image early
                read_images(self.paths[start : start + 256], 16)
            return Schema(classes, pixels, "uint8", [0.0] * 3, [255.0] * 3, encoder=self.encoder)
        self.features = ImageEmbedder(self.encoder, self.size, self.accelerator).embed(
            self.paths, file_hashes
        )
        mean, std = moments(self.features[rows] for rows in train.split(4096))
        # One scale for all, or a feature that is nearly always 0 would swamp the others.
        scale = [float(np.float32(np.sqrt(np.mean(np.square(std)))))] * len(std)
        return Schema(
            classes, [len(mean)], "float32", mean, scale, encoder=self.encoder, embedded_from=pixels
        )

    def _pixels(self, rows: Tensor) -> Tensor:
        paths = [self.paths[row] for row in rows.tolist()]
        return torch.from_numpy(read_images(paths, self.size))
