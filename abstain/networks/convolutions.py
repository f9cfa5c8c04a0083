"""Two ways to make a convolutional network learn faster: whitening and identity initialisation."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PATCH = 2  # the side of a patch, in pixels
_VARIANCE_EPSILON = 5e-4


class Whitening(nn.Module):
    """A frozen 2×2 convolution that decorrelates image patches, followed by GELU.

    Each filter is also applied negated, so images [B, C, H, W] become [B, 8C, H − 1, W − 1]. The
    output is zero until `fit` is called.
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
        """Set the filters to the eigenvectors of the patch covariance, scaled for unit variance."""
        patches = torch.cat(
            [F.unfold(batch, _PATCH).transpose(0, 1).flatten(1) for batch in batches], 1
        )
        variances, vectors = torch.linalg.eigh(patches.double().cov())
        filters = (vectors / (variances + _VARIANCE_EPSILON).sqrt()).T
        filters = torch.cat([filters, -filters])
        self.weight.copy_(filters.view_as(self.weight))
        self.bias.copy_(-filters @ patches.mean(1, dtype=torch.float64))


def identity_init(module: nn.Module) -> int:
    """Initialise the first filters of each convolution to the identity.

    A convolution is skipped if it reduces the channels, is grouped or has an even kernel size.

    Returns:
        The number of convolutions that were changed.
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
