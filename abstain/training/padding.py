"""Leaving out the samples that a `DistributedSampler` repeats, so that each counts once.

The sampler pads an epoch's samples with its first ones, and then deals them out to the ranks in
turn. So a rank's repeats are always its last samples.
"""

from collections.abc import Sized
from typing import Any, cast

from torch.utils.data import BatchSampler, DistributedSampler


def rows_before_padding(loaders: Any, batch_idx: int, rows: int) -> int:
    """Return how many of a batch's `rows` are not repeats.

    Args:
        loaders: the Trainer's validation or test loader, alone or in a list.
    """
    loader = loaders[0] if isinstance(loaders, list | tuple) else loaders
    batches = getattr(loader, "batch_sampler", None)
    if type(batches) is not BatchSampler or not isinstance(batches.sampler, DistributedSampler):
        return rows
    sampler = batches.sampler
    own_rows = len(range(sampler.rank, len(cast(Sized, sampler.dataset)), sampler.num_replicas))
    return min(rows, max(0, own_rows - batch_idx * batches.batch_size))
