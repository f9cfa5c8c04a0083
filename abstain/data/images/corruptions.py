"""Corruptions of images [B, C, H, W] in [0, 1], at five strengths. They differ from CIFAR-10-C."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

STRENGTHS = range(1, 6)


def _random_per_image(draw: Callable[..., Tensor], images: Tensor, rows: Tensor) -> Tensor:
    """Draw random values for each image, seeded by its row number so that all runs agree."""
    generators = (torch.Generator().manual_seed(row) for row in rows.tolist())
    return torch.stack([draw(images.shape[1:], generator=generator) for generator in generators])


def _noise(images: Tensor, deviation: float, rows: Tensor) -> Tensor:
    return images + deviation * _random_per_image(torch.randn, images, rows)


def _impulse(images: Tensor, share: float, rows: Tensor) -> Tensor:
    uniform = _random_per_image(torch.rand, images, rows)
    return torch.where(uniform < share, (uniform < share / 2).float(), images)


def _blur(images: Tensor, deviation: float, rows: Tensor) -> Tensor:
    """Apply a Gaussian blur whose standard `deviation` is a fraction of the image's side."""

    def smoothing(side: int) -> Tensor:
        offsets = torch.arange(side) - torch.arange(side)[:, None]
        return (-((offsets / (deviation * side)) ** 2) / 2).softmax(1)

    return smoothing(images.shape[2]) @ images @ smoothing(images.shape[3]).T


def _contrast(images: Tensor, kept: float, rows: Tensor) -> Tensor:
    return images.mean((2, 3), keepdim=True).lerp(images, kept)


def _brightness(images: Tensor, added: float, rows: Tensor) -> Tensor:
    return images + added


def _pixelate(images: Tensor, scale: float, rows: Tensor) -> Tensor:
    size = [max(1, round(scale * side)) for side in images.shape[2:]]
    small = F.interpolate(images, size, mode="bilinear", antialias=True)
    return F.interpolate(small, images.shape[2:], mode="nearest-exact")


def _jpeg(images: Tensor, quality: float, rows: Tensor) -> Tensor:
    def compressed(pixels: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
        return np.asarray(Image.open(file))

    coloured = images.shape[1] == 3
    pixels = (255 * images).round().byte()
    planes = pixels.permute(0, 2, 3, 1) if coloured else pixels.flatten(0, 1)
    decoded = torch.from_numpy(np.stack(list(map(compressed, planes.numpy())))) / 255
    return decoded.permute(0, 3, 1, 2) if coloured else decoded.view_as(images)


CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float, Tensor], Tensor], tuple[float, ...]]] = {
    "noise": (_noise, (0.02, 0.04, 0.07, 0.11, 0.16)),
    "impulse": (_impulse, (0.005, 0.015, 0.03, 0.06, 0.12)),
    "blur": (_blur, (0.015, 0.02, 0.027, 0.036, 0.05)),
    "contrast": (_contrast, (0.7, 0.5, 0.35, 0.22, 0.12)),
    "brightness": (_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelate": (_pixelate, (0.85, 0.65, 0.45, 0.33, 0.22)),
    "jpeg": (_jpeg, (70, 45, 25, 15, 8)),
}


def corrupt(images: Tensor, kind: str, strength: int, rows: Tensor) -> Tensor:
    """Apply the corruption `kind` at a `strength` from 1 to 5. The row numbers seed any noise."""
    function, levels = CORRUPTIONS[kind]
    return function(images, levels[strength - 1], rows).clamp(0, 1)
