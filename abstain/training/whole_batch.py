"""Letting a method's `training_loss` work on the whole batch, however many ranks share it."""

from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from abstain.data.loader import derived_seed, reseed, share_of
from abstain.losses.batch import Batch, Output
from abstain.losses.surrogate import Surrogate
from abstain.runtime.batches import count_rows
from abstain.runtime.errors import InputError
from abstain.training.passes import Forward, Passes
from abstain.training.ranks import from_all_ranks, gather, gather_output, map_rows, mean_over_ranks


class WholeBatchPasses(Passes):
    """The passes of `abstain fit`, under which a method works alike on one process and on several.

    The method sees the inputs of the whole batch, and draws the same random numbers on every rank.
    Each rank runs the network on its share of what the method passes, with dropout of its own.

    Args:
        seed: the seed of this step, which must be the same on all ranks.
        fixed_shape: whether all rows of the data are known to have inputs of one shape.
    """

    def __init__(
        self,
        module: LightningModule,
        network: nn.Module,
        forward: Forward,
        seed: int,
        fixed_shape: bool,
    ) -> None:
        super().__init__(module, network, forward)
        self._seed = seed
        self._fixed_shape = fixed_shape
        self._rank = module.trainer.global_rank
        self._ranks = module.trainer.world_size

    def step(self, method: Surrogate, batch: Batch) -> tuple[Tensor, Output]:
        if self._ranks > 1:
            if not self._fixed_shape:
                _require_equal_shapes(batch.inputs)
            whole = map_rows(partial(gather, self._module, rows=batch.size), batch.inputs)
            batch = batch._replace(inputs=whole)
        with isolate_rng():  # the loader goes on with its own random numbers afterwards
            reseed(self._seed, self._module.device)
            return super().step(method, batch)

    def _run(self, forward: Forward, inputs: Any) -> Output:
        self._seed = derived_seed(self._seed)
        reseed(derived_seed(self._seed, self._rank), self._module.device)
        if self._ranks == 1:
            output = super()._run(forward, inputs)
        else:
            local = super()._run(forward, map_rows(self._own_share, inputs))
            output = gather_output(self._module, local, count_rows(inputs) or 0)
        reseed(self._seed, self._module.device)
        return output

    def _own_share(self, whole: Tensor) -> Tensor:
        if whole.requires_grad:  # so that a gradient by the inputs is that of the whole batch
            whole = whole.view_as(whole)
            whole.register_hook(mean_over_ranks)
        return whole[share_of(torch.arange(len(whole)), self._rank, self._ranks)]


def _require_equal_shapes(inputs: Any) -> None:
    shapes: list[list[int]] = []
    map_rows(lambda tensor: shapes.append(list(tensor.shape)), inputs)
    first, *others = from_all_ranks(shapes)
    for other in others:
        if other != first:
            raise InputError(
                "a method's training_loss gets the inputs of all processes as one batch, and "
                f"their shapes differ: {first} and {other}. Pad all rows to one length, or train "
                "on one device."
            )
