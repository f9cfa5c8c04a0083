"""The built-in backbones. Each maps a batch of inputs to features [B, F]."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.runtime.errors import InputError, require


class Linear(nn.Sequential):
    """A backbone that only flattens its input, so that the predictor is a linear model."""

    def __init__(self) -> None:
        super().__init__(nn.Flatten())


class MLP(nn.Sequential):
    """A multilayer perceptron with ReLU activations, on the flattened input.

    Args:
        hidden: the widths of the hidden layers.
        dropout: the probability of dropping a hidden unit during training.
    """

    def __init__(
        self, input_shape: Sequence[int], hidden: Sequence[int] = (100,), dropout: float = 0.0
    ) -> None:
        super().__init__(
            nn.Flatten(), *dense_layers(math.prod(input_shape), hidden, dropout, nn.ReLU)
        )


def dense_layers(
    inputs: int, hidden: Sequence[int], dropout: float, activation: type[nn.Module]
) -> Iterator[nn.Module]:
    """Yield a linear layer, an activation and optional dropout for each width in `hidden`."""
    require(all(width > 0 for width in hidden), "hidden", "a list of widths above 0", hidden)
    require(0 <= dropout < 1, "dropout", "at least 0 and below 1", dropout)
    for in_features, out_features in pairwise([inputs, *hidden]):
        yield nn.Linear(in_features, out_features)
        yield activation()
        if dropout:
            yield nn.Dropout(dropout)


def _require_images(name: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise InputError(
            f"{name} needs images [channels, height, width], got {list(shape)}. "
            "For a table, use --model.backbone mlp."
        )


def _normed_convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class _Block(nn.Module):
    """A residual block of two convolutions.

    If the block adds channels, its shortcut subsamples the image and pads the channels with zeros.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.new_channels = out_channels - in_channels
        stride = 2 if self.new_channels else 1
        self.first = _normed_convolution(in_channels, out_channels, stride)
        self.second = _normed_convolution(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.first(x).relu_())
        if self.new_channels:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.new_channels))
        return residual.add_(x).relu_()


class ResNet(nn.Module):
    """The CIFAR-10 ResNet of He et al. (2016).

    Args:
        depth: the number of layers, which must be 6n + 2, such as 8, 20, 32 or 56.
        width: the number of channels in the first blocks. Later blocks double it twice.
    """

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
    """Halves the image size and adds channels, then applies one residual convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.widen = _normed_convolution(in_channels, out_channels)
        self.refine = _normed_convolution(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.widen(F.max_pool2d(x, 2, ceil_mode=True)).relu_()
        return x + self.refine(x).relu_()


class ConvNet(nn.Module):
    """A network of seven convolutions, for small images.

    The network is wide and shallow, so it learns in few epochs and uses the hardware more fully
    than a ResNet does.

    Args:
        width: the number of channels in the first layer. The last has eight times as many.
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
    """Adds channels and halves the image size, then applies one more convolution.

    With `residual`, it applies two more convolutions instead, with a shortcut around them.
    """

    def __init__(self, in_channels: int, out_channels: int, residual: bool) -> None:
        super().__init__()

        def layer(channels: int, *pool: nn.Module) -> nn.Sequential:
            convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
            return nn.Sequential(convolution, *pool, _shift_only_norm(out_channels), nn.GELU())

        self.widen = layer(in_channels, nn.MaxPool2d(2))
        self.residual = residual
        depth = 2 if residual else 1
        self.refine = nn.Sequential(*(layer(out_channels) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.widen(x)
        return x + self.refine(x) if self.residual else self.refine(x)


class AirbenchNet(nn.Module):
    """The network of Jordan's airbench (2024).

    Each block has two convolutions, with max-pooling, batch norm and GELU.

    Args:
        width: the base number of channels.
        multipliers: one number for each block. The block has `width` times that many channels.
        residual: whether each block has a third convolution, and a shortcut around its last two.
    """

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
        side = min(input_shape[1:])
        if side < 2 ** len(multipliers):
            raise InputError(
                f"airbench halves an image {len(multipliers)} times, and {side} pixels are too few "
                "for that. Give fewer --model.backbone.multipliers."
            )
        widths = pairwise([input_shape[0], *(width * factor for factor in multipliers)])
        self.blocks = nn.Sequential(*(_AirbenchBlock(*pair, residual) for pair in widths))

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(images.contiguous(memory_format=torch.channels_last))
        # Scaling the features down keeps the head's updates small.
        return F.max_pool2d(x, x.shape[2:]).flatten(1) / 9
