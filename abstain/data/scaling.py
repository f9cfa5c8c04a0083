"""The mean and standard deviation of the training inputs, for standardising."""

from collections.abc import Iterable

import torch
from torch import Tensor


def moments(batches: Iterable[Tensor]) -> tuple[list[float], list[float]]:
    """Return the mean and standard deviation of each feature or channel (axis 1) over all batches.

    A constant feature gets a standard deviation of 1.
    """
    sizes = []
    means = []
    variances = []
    for batch in batches:
        values = batch.transpose(0, 1).flatten(1).double()
        sizes.append(float(values.shape[1]))
        means.append(values.mean(1))
        variances.append(values.var(1, correction=0))
    weights = torch.tensor(sizes, dtype=torch.float64) / sum(sizes)
    mean = weights @ torch.stack(means)
    std = (weights @ (torch.stack(variances) + (torch.stack(means) - mean) ** 2)).sqrt()
    std = torch.where(std > 1e-9 * mean.abs(), std, 1.0)
    # Rounded to float32, in which the network uses them.
    return mean.float().tolist(), std.float().tolist()
