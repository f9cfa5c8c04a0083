"""The `network` that a method's `training_loss` is given, and may run as often as it likes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.plugins.precision import MixedPrecision
from torch import Tensor, nn
from torch.func import functional_call

from abstain.losses.batch import Batch, Output
from abstain.losses.numerics import full_precision
from abstain.losses.probing import CheckedHook
from abstain.losses.surrogate import Surrogate
from abstain.networks.network import in_eval_mode
from abstain.training.ranks import mean_over_ranks

Forward = Callable[[Any], Output]


class Passes:
    """Runs the network for one training step. It is a `StepNetwork`.

    The method's own code runs in full precision, and the network in that of the Trainer.

    Args:
        forward: the network's forward pass, which may be compiled.
    """

    def __init__(self, module: LightningModule, network: nn.Module, forward: Forward) -> None:
        self._module = module
        self._network = network
        self._forward = forward
        device = module.device.type
        self._trainer_precision = partial(
            torch.autocast,
            device,
            dtype=torch.get_autocast_dtype(device),
            enabled=torch.is_autocast_enabled(device),
            cache_enabled=False,  # a weight cast under `no_grad` must not serve later passes
        )
        self._plain_inputs: Any = None
        self._plain_output: Output | None = None

    @property
    def weights(self) -> dict[str, Tensor]:
        named = self._network.named_parameters()
        return {name: weight for name, weight in named if weight.requires_grad}

    def __call__(self, inputs: Any, offsets: Mapping[str, Tensor] | None = None) -> Output:
        if offsets:
            return self._run(partial(self._forward_with, offsets), inputs)
        output = self._run(self._forward, inputs)
        if inputs is self._plain_inputs:
            self._plain_output = output
        return output

    def gradients(self, loss: Tensor, retain_graph: bool = False) -> dict[str, Tensor]:
        weights = self.weights
        if not weights:
            return {}
        # In float16, small gradients underflow unless the loss is scaled, as the Trainer does.
        precision = self._module.trainer.precision_plugin
        scaler = precision.scaler if isinstance(precision, MixedPrecision) else None
        scale = scaler.scale(torch.ones_like(loss)) if scaler else 1.0
        gradients = torch.autograd.grad(
            loss * scale, list(weights.values()), retain_graph=retain_graph, materialize_grads=True
        )
        joined = torch.cat([gradient.flatten() for gradient in gradients])
        if self._module.trainer.world_size > 1:
            joined = mean_over_ranks(joined)
        if scaler:  # an overflow means that the scale is too high, and not that training has failed
            joined = torch.where(joined.isfinite().all(), joined / scale, 0)
        parts = joined.split([weight.numel() for weight in weights.values()])
        pairs = zip(weights.items(), parts, strict=True)
        return {name: part.view(weight.shape) for (name, weight), part in pairs}

    def step(self, method: Surrogate, batch: Batch) -> tuple[Tensor, Output]:
        """Return the method's training loss, and the network's output for the unchanged batch.

        That output is for the training metrics. If the method has not computed it, this does.
        """
        self._plain_inputs = batch.inputs
        training_loss = CheckedHook(method, "training_loss")
        with full_precision(self._module.device):
            loss = training_loss(self, batch)
        training_loss.require_use_of(batch.risk)
        if self._plain_output is not None:
            return loss, self._plain_output
        with torch.no_grad(), in_eval_mode(self._network):
            return loss, self._run(self._network, batch.inputs)

    def _run(self, forward: Forward, inputs: Any) -> Output:
        with self._trainer_precision():
            return forward(inputs)

    def _forward_with(self, offsets: Mapping[str, Tensor], inputs: Any) -> Output:
        """Run the network with moved weights, and on copies of its batch norm statistics."""
        network = self._network
        state = {name: buffer.clone() for name, buffer in network.named_buffers()}
        state |= {name: network.get_parameter(name) + offset for name, offset in offsets.items()}
        return cast(Output, functional_call(network, state, (inputs,)))
