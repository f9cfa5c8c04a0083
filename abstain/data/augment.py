"""Augmentation of a whole batch of images at once."""

import torch
from torch import Tensor
from torch.nn import functional as F


def crop_and_flip(images: Tensor, padding: int = 4) -> Tensor:
    """Pad images [B, C, H, W] with black, crop each at random to its size, and mirror half."""
    count, _, height, width = images.shape
    windows = F.pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * padding + 1, (2, count), device=images.device)
    return mirror_half(windows[torch.arange(count, device=images.device), :, top, left])


def mirror_half(images: Tensor) -> Tensor:
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, images.flip(3), images)
