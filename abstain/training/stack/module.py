"""The LightningModule of a stack: one objective, mapped over stacked weights by `vmap`."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from abstain.decisions.costs import Costs
from abstain.losses.batch import Batch, Output
from abstain.losses.surrogate import Surrogate
from abstain.metrics.samples import Predictions
from abstain.runs.model import Model
from abstain.runtime.numerics import full_precision
from abstain.training.run_module import Recipe, RunModule


class Stack(nn.Module):
    """A copy of the first model and its loss, in which each tensor holds those of all, stacked."""

    def __init__(self, models: Sequence[Model], losses: Sequence[Surrogate]) -> None:
        super().__init__()
        pairs = [{"model": model, "loss": loss} for model, loss in zip(models, losses, strict=True)]
        self.model, self.loss = deepcopy((models[0], losses[0]))
        states = [_tensors(nn.ModuleDict(pair)) for pair in pairs]
        for name, tensor in _tensors(self).items():
            tensor.data = torch.stack([state[name].detach() for state in states])

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(self, function: Callable[..., Any], *arguments: Any, randomness: str = "error") -> Any:
        """Call the function for all members at once. To it, `model` and `loss` are one member's."""

        def member(state: dict[str, Tensor], *own: Any) -> Any:
            return functional_call(self, state, (function, *own), tie_weights=False)

        return vmap(member, randomness=randomness)(_tensors(self), *arguments)

    @torch.no_grad()
    def call(self, number: int, function: Callable[..., None], *arguments: Any) -> None:
        """Call the function for one member. It may branch on values, and set buffers."""
        views = {name: tensor[number] for name, tensor in _tensors(self).items()}
        state = dict(views)
        functional_call(self, state, (function, *arguments), tie_weights=False)
        for name, view in views.items():
            if state[name] is not view:  # the buffer was assigned, not changed in place
                view.copy_(state[name])


class StackModule(RunModule):
    """Trains several models of one architecture at once, each as it would train alone."""

    randomness = "error"  # a member that drew random numbers would not equal its lone run

    def __init__(
        self, models: Sequence[Model], losses: Sequence[Surrogate], recipe: Recipe
    ) -> None:
        stack = Stack(models, losses)
        super().__init__(stack.model, stack.loss, recipe)
        self.stack, self.shape, self._models = stack, (len(models),), list(models)
        if not self.model.description.costs:  # only a plain cost may differ among the members
            costs = [model.description.cost for model in models]
            self.costs = Costs(torch.tensor(costs, dtype=torch.float64))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        batch = self.prepare_batch(batch, batch_idx)

        def member(inputs: Tensor, target: Tensor, index: Tensor) -> tuple[Output, Tensor]:
            output = self(inputs)
            with full_precision(self.device):
                return output, self.method.objective(
                    output, Batch(inputs, target, index, *batch[3:])
                )

        output, losses = self.map(member, *batch[:3])
        self.update_metrics("train", output, batch, losses)
        return cast(Tensor, losses.sum())

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.stack.map(function, *arguments, randomness=self.randomness)

    def tune(self, predictions: Predictions, skip: Tensor) -> None:
        for number in (~skip).nonzero()[:, 0].tolist():
            own = (each[number] for each in predictions[:3])
            self.stack.call(number, self.loss.tune, *own, self.recipe.risk)

    def restore(self, weights: dict[str, Tensor]) -> None:
        precision = weights["surrogate.cost"].dtype
        for number, model in enumerate(self._models):
            model.to(precision).load_state_dict({k: each[number] for k, each in weights.items()})


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Name each tensor once for each place that holds it, as `functional_call` needs."""
    return {
        name: tensor
        for prefix, part in module.named_modules()
        for name, tensor in (
            *part.named_parameters(prefix, False),
            *part.named_buffers(prefix, False),
        )
    }
