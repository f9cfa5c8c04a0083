"""The built-in backbones. Each maps a batch of inputs to features [B, F]."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.runtime.errors import InputError, require


class MLP(nn.Sequential):
    """ReLU layers of the widths in `hidden`, on the flattened input."""

    def __init__(
        self, input_shape: Sequence[int], hidden: Sequence[int] = (100,), dropout: float = 0.0
    ) -> None:
        super().__init__(
            nn.Flatten(), *dense_layers(math.prod(input_shape), hidden, dropout, nn.ReLU)
        )


def dense_layers(
    inputs: int, hidden: Sequence[int], dropout: float, activation: type[nn.Module]
) -> Iterator[nn.Module]:
    require(all(width > 0 for width in hidden), "hidden", "a list of widths above 0", hidden)
    require(0 <= dropout < 1, "dropout", "at least 0 and below 1", dropout)
    for before, after in pairwise([inputs, *hidden]):
        yield from (nn.Linear(before, after), activation())
        if dropout:
            yield nn.Dropout(dropout)


def _require_images(name: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise InputError(
            f"{name} needs images [channels, height, width], got {list(shape)}. "
            "For a table, use --model.backbone mlp."
        )


def _normed_convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class _Block(nn.Module):
    """Two convolutions beside a shortcut, which subsamples and pads where the block widens."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.new_channels = after - before
        self.first = _normed_convolution(before, after, stride=2 if self.new_channels else 1)
        self.second = _normed_convolution(after, after)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.first(x).relu_())
        if self.new_channels:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.new_channels))
        return residual.add_(x).relu_()


class ResNet(nn.Module):
    """The CIFAR-10 ResNet of He et al. (2016), of depth 6n + 2 and with `width` first channels."""

    def __init__(self, input_shape: Sequence[int], depth: int = 32, width: int = 16) -> None:
        super().__init__()
        require(depth >= 8 and depth % 6 == 2, "depth", "6n + 2, such as 8, 20, 32 or 56", depth)
        require(width > 0, "width", "above 0", width)
        _require_images("resnet", input_shape)
        widths = [width * factor for factor in (1, 2, 4) for _ in range(depth // 6)]
        self.stem = _normed_convolution(input_shape[0], width)
        self.blocks = nn.Sequential(*(_Block(*pair) for pair in pairwise([width, *widths])))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images.contiguous(memory_format=torch.channels_last)).relu_()
        return F.adaptive_avg_pool2d(self.blocks(x), 1).flatten(1)


class _Stage(nn.Module):
    """Halves the image and widens it, then refines it with one more convolution."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.widen = _normed_convolution(before, after)
        self.refine = _normed_convolution(after, after)

    def forward(self, x: Tensor) -> Tensor:
        x = self.widen(F.max_pool2d(x, 2, ceil_mode=True)).relu_()
        return x + self.refine(x).relu_()


class ConvNet(nn.Module):
    """Seven convolutions, from `width` channels to eight times as many, for small images.

    Wide and shallow, it learns in few epochs, and keeps a processor busier than a ResNet does.
    """

    def __init__(self, input_shape: Sequence[int], width: int = 32) -> None:
        super().__init__()
        require(width > 0, "width", "above 0", width)
        _require_images("convnet", input_shape)
        self.stem = _normed_convolution(input_shape[0], width)
        self.stages = nn.Sequential(*(_Stage(width * n, 2 * width * n) for n in (1, 2, 4)))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images.contiguous(memory_format=torch.channels_last)).relu_()
        return self.stages(x).mean((2, 3))


def _shift_only_norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm


class _AirbenchBlock(nn.Module):
    """Widens and halves the image. Then one more convolution, or two beside a shortcut."""

    def __init__(self, before: int, after: int, residual: bool) -> None:
        super().__init__()

        def layer(inputs: int, *pool: nn.Module) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, after, 3, padding=1, bias=False)
            return nn.Sequential(convolution, *pool, _shift_only_norm(after), nn.GELU())

        self.widen, self.residual = layer(before, nn.MaxPool2d(2)), residual
        self.refine = nn.Sequential(*(layer(after) for _ in range(1 + residual)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.widen(x)
        return x + self.refine(x) if self.residual else self.refine(x)


class AirbenchNet(nn.Module):
    """The network of Jordan's airbench (2024), with a block of `width` × each of `multipliers`."""

    def __init__(
        self,
        input_shape: Sequence[int],
        width: int = 32,
        multipliers: Sequence[int] = (1, 2, 4),
        residual: bool = False,
    ) -> None:
        super().__init__()
        require(width > 0, "width", "above 0", width)
        require(min(multipliers, default=0) > 0, "multipliers", "numbers above 0", multipliers)
        _require_images("airbench", input_shape)
        if (side := min(input_shape[1:])) < 2 ** len(multipliers):
            raise InputError(
                f"airbench halves an image {len(multipliers)} times, and {side} pixels are too few "
                "for that. Give fewer --model.backbone.multipliers."
            )
        widths = pairwise([input_shape[0], *(width * each for each in multipliers)])
        self.blocks = nn.Sequential(*(_AirbenchBlock(*pair, residual) for pair in widths))

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(images.contiguous(memory_format=torch.channels_last))
        return F.max_pool2d(x, x.shape[2:]).flatten(1) / 9  # small, so that the head learns gently
