"""Several models as one, whose tensors have a first axis for the members."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Batch, Output
from abstain.losses.crammer_singer import AdditiveCS, MultiplicativeCS
from abstain.losses.probing import BATCH_HOOKS
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Surrogate, overrides, take_terms
from abstain.losses.thresholded import Thresholded
from abstain.metrics.samples import NetworkOutputs
from abstain.networks.network import Network, outputs_for_decision
from abstain.scoring.module import ScoringModule
from abstain.training.stack.batched import batched_forward, is_plain_mlp
from abstain.training.stack.sharing import OneOf, of_one_class
from abstain.training.stack.stacked import Stacked, stack_numbers, stack_tensors


class Stack(nn.Module):
    """A copy of the first model and its loss, in which each tensor stacks those of all members.

    Args:
        leaders: for each member, the member whose network it uses; by default itself. Only the
            leaders' networks are stacked, and `places` holds each member's position among them.
        dtype: the floating-point type of training.
        randomness: as for `vmap`.
    """

    def __init__(
        self,
        models: Sequence[ScoringModule],
        losses: Sequence[Surrogate],
        leaders: Sequence[int] = (),
        dtype: torch.dtype = torch.float32,
        randomness: str = "error",
    ) -> None:
        super().__init__()
        self.leaders = list(leaders or range(len(models)))
        self.randomness = randomness
        self.trained = sorted(set(self.leaders))
        self.places = [self.trained.index(leader) for leader in self.leaders]
        methods: Sequence[Surrogate] = [model.surrogate for model in models]
        if len(set(map(type, methods))) > 1:  # these have one stage, whose loss is the method
            methods = losses = of_one_class(methods)
        self._kinds = [int(loss.chosen) if isinstance(loss, OneOf) else 0 for loss in losses]
        self._members = [
            nn.ModuleDict(dict(model.named_children()) | {"surrogate": method})
            for model, method in zip(models, methods, strict=True)
        ]

        self.model, method, self.loss = deepcopy((models[0], methods[0], losses[0]))
        self.model.surrogate = method
        stack_tensors(self.model.network, [models[number].network for number in self.trained])
        member_parts = [
            _without_network(member, loss)
            for member, loss in zip(self._members, losses, strict=True)
        ]
        owners = self.trained if isinstance(method, Thresholded) else ()
        stack_tensors(_without_network(self.model, self.loss), member_parts, owners)
        stack_numbers(self.loss, losses, dtype)
        self.networks = Stacked(self.model.network, self.trained, self.places)
        self.losses = Stacked(self.loss, self.trained, self.places)
        reads_features = any(overrides(self.loss, hook) for hook in BATCH_HOOKS)
        self._batched = is_plain_mlp(self.model.network) and not reads_features
        self._tuned_singly = set[Surrogate]()

    def forward(self, inputs: Tensor) -> Output:
        """Return the output of each trained network, on its own inputs."""
        network = self.model.network
        if self._batched and not torch.is_autocast_enabled(inputs.device.type):
            return batched_forward(cast(Network, network), inputs)
        output = self.networks.map(network, inputs, by_network=True, randomness=self.randomness)
        return cast(Output, output)

    def objectives(
        self, method: Surrogate, output: Output, batch: Batch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return each network's objective and logged terms. `method` is `loss`, or wraps it."""
        if _broadcasts(method) and batch.risk is mean_risk:
            return self.losses.broadcast(*output[:2], batch.target).mean(-1), {}

        def member_objective(*tensors: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            logits, rejector, features, inputs, target, index = tensors
            member_batch = batch._replace(inputs=inputs, target=target, index=index)
            loss = method.objective(Output(logits, rejector, features), member_batch)
            return loss, take_terms(self.loss)

        losses, terms = self.losses.map(
            member_objective, *output, *batch[:3], by_network=True, randomness=self.randomness
        )
        return losses, terms

    def decision_outputs(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the scores and rejector to decide by: for each network, or else each member."""
        if not overrides(self.loss, "decision_outputs"):
            return outputs_for_decision(self.loss, output)
        by_member = Output(*(self.for_members(values.detach()) for values in output))
        scores, rejector = self.losses.map(partial(outputs_for_decision, self.loss), by_member)
        return scores, rejector

    def for_members(self, values: Tensor) -> Tensor:
        """Turn a value for each trained network into one for each member."""
        return values if len(values) == len(self.places) else values[self.places]

    def tune(self, predictions: NetworkOutputs, risk: Risk, skip: Collection[int] = ()) -> None:
        """Tune all members' methods at once, or one by one where `vmap` cannot."""
        mixed = isinstance(self.loss, OneOf)
        for kind, method in enumerate(cast(Any, self.loss).options if mixed else [self.loss]):
            if not overrides(method, "tune"):
                continue
            tune = partial(_tune, method, risk)
            if method not in self._tuned_singly:
                # `vmap` fails on a branch on a tensor's value. A real error is raised again below.
                with suppress(Exception):
                    self.losses.update_all(tune, *predictions[:3])
                    continue
                self._tuned_singly.add(method)
            for number, member_kind in enumerate(self._kinds):
                if member_kind == kind and number not in skip:
                    self.losses.update_one(number, tune, *(x[number] for x in predictions[:3]))

    def weights(self) -> dict[str, Tensor]:
        """Return the state of `model`, with a network for each member."""
        return {name: self.for_members(tensor) for name, tensor in self.model.state_dict().items()}

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Load an earlier result of `weights()` into the models that the stack was built from."""
        precision = weights["surrogate.cost"].dtype
        for number, model in enumerate(self._members):
            state = {name: stacked[number] for name, stacked in weights.items()}
            model.to(precision).load_state_dict(state)


def _broadcasts(method: Surrogate) -> bool:
    """Return whether the objective is the mean of a `forward` that takes any leading axes.

    Such a method needs no `vmap`, which is slower. Subclasses are excluded, as they may override
    `forward`.
    """
    return type(method) in (MultiplicativeCS, AdditiveCS) and not method.soft_margin


def _without_network(model: nn.Module, loss: Surrogate) -> nn.Module:
    """Return a member's loss and all its submodules except the network, as one module."""
    others = {name: part for name, part in model.named_children() if name != "network"}
    return nn.ModuleDict(others | {"loss": loss})


def _tune(method: Surrogate, risk: Risk, scores: Tensor, rejector: Tensor, target: Tensor) -> None:
    method.tune(scores, rejector, target, risk)
