"""Two head starts for a convolutional network: a whitening layer, and identity initialisation."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PATCH, _FLOOR = 2, 5e-4


class Whitening(nn.Module):
    """A frozen 2×2 convolution that decorrelates patches, each filter in both signs, then GELU.

    It maps images [B, C, H, W] to [B, 8C, H − 1, W − 1], and gives zeros until `fit` is called.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, input_shape: Sequence[int]) -> None:
        super().__init__()
        channels, height, width = input_shape
        self.output_shape = (2 * channels * _PATCH**2, height - _PATCH + 1, width - _PATCH + 1)
        self.register_buffer("weight", torch.zeros(self.output_shape[0], channels, _PATCH, _PATCH))
        self.register_buffer("bias", torch.zeros(self.output_shape[0]))

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return F.gelu(F.conv2d(images, self.weight, self.bias))

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Set the filters to the eigenvectors of these images' patch covariance, scaled to 1."""
        patches = torch.cat(
            [F.unfold(each, _PATCH).transpose(0, 1).flatten(1) for each in batches], 1
        )
        variances, vectors = torch.linalg.eigh(patches.double().cov())
        filters = (vectors / (variances + _FLOOR).sqrt()).T
        filters = torch.cat([filters, -filters])
        self.weight.copy_(filters.view_as(self.weight))
        self.bias.copy_(-filters @ patches.mean(1, dtype=torch.float64))


def identity_init(module: nn.Module) -> int:
    """Make the first filters of each convolution pass its input through, and count those layers.

    One that narrows, is grouped or has no central pixel is left as it is.
    """
    layers = [
        layer
        for layer in module.modules()
        if isinstance(layer, nn.Conv2d)
        and layer.groups == 1
        and layer.in_channels <= layer.out_channels
        and all(size % 2 for size in layer.kernel_size)
    ]
    for layer in layers:
        nn.init.dirac_(layer.weight.data[: layer.in_channels])
    return len(layers)
