"""What the members' forms for many rows have in common."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_FEW_ROWS = 256


def is_bulk(inputs: Tensor) -> bool:
    """Return whether these rows repay the forms that cost more for a call and less for a row."""
    return not torch.compiler.is_exporting() and inputs.is_cpu and len(inputs) > _FEW_ROWS


def transposed(matrix: np.ndarray) -> np.ndarray:
    """Return a contiguous transpose, several times as fast as `matrix.T.copy()` does.

    Shuffling the channels of one pixel is a transposition, and torch has vectorised that.
    """
    pixel = torch.from_numpy(matrix).reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return F.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix)).numpy()
