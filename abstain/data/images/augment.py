"""Augmentation of a whole batch of images [B, C, H, W] at once, on the device that holds them."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.config.sections import Augment
from abstain.data.loader import on_device
from abstain.data.module import Corpus, DataModule, DataView
from abstain.runtime.errors import require


def crop_and_flip(images: Tensor, padding: int = 4) -> Tensor:
    """Pad the images with black, crop them at random to their original size, and flip at random."""
    count, _, height, width = images.shape
    windows = F.pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * padding + 1, (2, count), device=images.device)
    return random_flip(windows[torch.arange(count, device=images.device), :, top, left])


def random_flip(images: Tensor) -> Tensor:
    """Flip each image horizontally with probability 0.5."""
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, images.flip(3), images)


def alternating_flip(images: Tensor, index: Tensor, epoch: int) -> Tensor:
    """Mirror half of the images, chosen by a hash of their index, and the other half next epoch."""
    mirrored = (((index * 2654435761) >> 15) + epoch) % 2 == 1
    return torch.where(mirrored.view(-1, 1, 1, 1), images.flip(3), images)


def translate(images: Tensor, pixels: int) -> Tensor:
    """Shift each image at random by up to `pixels` along both axes, reflecting it at the edges."""
    for axis in (2, 3):
        last = images.shape[axis] - 1
        shift = torch.randint(-pixels, pixels + 1, (len(images), 1), device=images.device)
        shifted = torch.arange(last + 1, device=images.device) + shift
        source = last - (last - shifted.abs()).abs()  # reflected at 0 and at `last`
        images = images.gather(axis, _along(source, axis).expand_as(images))
    return images


def cutout(images: Tensor, size: int) -> Tensor:
    """Paint a random square of each image in the image's mean colour."""

    def stripe(axis: int) -> Tensor:
        length = images.shape[axis]
        start = torch.randint(length - size + 1, (len(images), 1), device=images.device)
        offset = torch.arange(length, device=images.device) - start
        return _along((offset >= 0) & (offset < size), axis)

    colour = images.mean((2, 3), keepdim=True, dtype=torch.float32).to(images.dtype)
    return torch.where(stripe(2) & stripe(3), colour, images)


def _along(values: Tensor, axis: int) -> Tensor:
    """Reshape [B, L] to broadcast over images, with L along `axis`: 2 for height, 3 for width."""
    return values[:, None, :, None] if axis == 2 else values[:, None, None, :]


def augment(images: Tensor, index: Tensor, epoch: int, settings: Augment) -> Tensor:
    """Apply the translation, flip and cutout that `settings` asks for, in that order."""
    if settings.translate:
        images = translate(images, settings.translate)
    if settings.flip == "alternating":
        images = alternating_flip(images, index, epoch)
    elif settings.flip == "random":
        images = random_flip(images)
    return cutout(images, settings.cutout) if settings.cutout else images


class AugmentedData(DataView):
    """Applies the configured augmentations to images, instead of the source's crops and flips."""

    def __init__(self, source: DataModule, settings: Augment) -> None:
        super().__init__(source)
        self.settings = settings
        self.small = False
        source.augment = False

    def load(self) -> Corpus:
        corpus = super().load()
        corpus.schema.require_pixels("augment")
        side = min(corpus.schema.input_shape[1:])
        for key in ("translate", "cutout"):
            size = getattr(self.settings, key)
            require(size < side, f"augment.{key}", f"below the images' {side} pixels", size)
        return corpus

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        inputs = super().read(batches, training)
        if not training:
            return inputs
        epoch = self.trainer.current_epoch if self.trainer else 0
        return (
            augment(images.to(self.device), index, epoch, self.settings)
            for images, index in zip(inputs, on_device(batches, self.device), strict=True)
        )
