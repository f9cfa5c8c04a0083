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
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Surrogate, overrides, take_terms
from abstain.losses.thresholded import Thresholded
from abstain.metrics.samples import NetworkOutputs
from abstain.networks.network import Network
from abstain.scoring.module import ScoringModule
from abstain.training.stack.batched import batched_forward, is_plain_mlp
from abstain.training.stack.sharing import OneOf, of_one_class
from abstain.training.stack.stacked import Stacked, stack_numbers, stack_tensors


class Stack(nn.Module):
    """A copy of the first model and its loss, in which each tensor holds those of all.

    Args:
        leaders: for each member, the one whose network it uses; by default its own. Only those
            networks are stacked, and `places` gives each member's among them.
        dtype: that of training.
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
        self.leaders, self.randomness = list(leaders or range(len(models))), randomness
        self.trained = sorted(set(self.leaders))
        self.places = [self.trained.index(each) for each in self.leaders]
        methods: Sequence[Surrogate] = [each.surrogate for each in models]
        if len(set(map(type, methods))) > 1:  # these have one stage, whose loss is the method
            methods = losses = of_one_class(methods)
        self._kinds = [int(each.chosen) if isinstance(each, OneOf) else 0 for each in losses]
        self._members = [
            nn.ModuleDict(dict(model.named_children()) | {"surrogate": method})
            for model, method in zip(models, methods, strict=True)
        ]

        self.model, method, self.loss = deepcopy((models[0], methods[0], losses[0]))
        self.model.surrogate = method
        stack_tensors(self.model.network, [models[number].network for number in self.trained])
        rules = [_rule(*each) for each in zip(self._members, losses, strict=True)]
        owners = self.trained if isinstance(method, Thresholded) else ()
        stack_tensors(_rule(self.model, self.loss), rules, owners)
        stack_numbers(self.loss, losses, dtype)
        self.networks, self.losses = (
            Stacked(each, self.trained, self.places) for each in (self.model.network, self.loss)
        )
        reads_features = overrides(self.loss, "objective")
        self._batched = is_plain_mlp(self.model.network) and not reads_features
        self._tuned_singly = set[Surrogate]()

    def forward(self, inputs: Tensor) -> Output:
        """Return the output of each trained network, on its own inputs."""
        network = self.model.network
        if self._batched and not torch.is_autocast_enabled(inputs.device.type):
            return batched_forward(cast(Network, network), inputs)
        how: dict[str, Any] = {"by_network": True, "randomness": self.randomness}
        return cast(Output, self.networks.map(network, inputs, **how))

    def objectives(
        self, method: Surrogate, output: Output, batch: Batch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return each network's objective and logged terms. `method` is `loss`, or wraps it."""
        if _broadcasts(method) and batch.risk is mean_risk:
            return self.losses.broadcast(*output[:2], batch.target).mean(-1), {}

        def member(*own: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            ours = batch._replace(inputs=own[3], target=own[4], index=own[5])
            return method.objective(Output(*own[:3]), ours), take_terms(self.loss)

        how: dict[str, Any] = {"by_network": True, "randomness": self.randomness}
        losses, terms = self.losses.map(member, *output, *batch[:3], **how)
        return losses, terms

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
                with suppress(Exception):  # as for a branch on a value; any true fault recurs below
                    self.losses.update_all(tune, *predictions[:3])
                    continue
                self._tuned_singly.add(method)
            for number, own in enumerate(self._kinds):
                if own == kind and number not in skip:
                    self.losses.update_one(number, tune, *(x[number] for x in predictions[:3]))

    def weights(self) -> dict[str, Tensor]:
        """Return the state of `model`, with a network for each member."""
        return {name: self.for_members(each) for name, each in self.model.state_dict().items()}

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Leave these, a former result of `weights`, in the models that it was made of."""
        precision = weights["surrogate.cost"].dtype
        for number, model in enumerate(self._members):
            model.to(precision).load_state_dict({k: each[number] for k, each in weights.items()})


def _broadcasts(method: Surrogate) -> bool:
    """Return whether the objective is the mean of a `forward` that takes any leading axes.

    Such a method needs no `vmap`, which is slower. A subclass may have any `forward`.
    """
    return type(method) in (MultiplicativeCS, AdditiveCS) and not method.soft_margin


def _rule(model: nn.Module, loss: Surrogate) -> nn.Module:
    """Return all that a member has besides its network."""
    others = {name: part for name, part in model.named_children() if name != "network"}
    return nn.ModuleDict(others | {"loss": loss})


def _tune(method: Surrogate, risk: Risk, scores: Tensor, rejector: Tensor, target: Tensor) -> None:
    method.tune(scores, rejector, target, risk)
