"""The LightningModule of a stack: one objective, mapped over its members by `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.config import Spec
from abstain.losses.batch import Batch, Output
from abstain.losses.numerics import full_precision
from abstain.losses.outcomes import UnitCosts
from abstain.losses.surrogate import Surrogate
from abstain.metrics.samples import NetworkOutputs, SampleStats
from abstain.metrics.terms import check_names
from abstain.scoring.module import ScoringModule
from abstain.training.run_module import LEADERS, Recipe, RunModule, flat_view
from abstain.training.stack.rates import ParameterGroups
from abstain.training.stack.stack import Stack


class StackModule(RunModule):
    """Trains several models of one architecture at once, each as it would train alone.

    Args:
        leaders: for each member, the member whose network it uses. Batches hold data only for the
            members that use their own network.
        optimizers: each member's optimizer spec, if those may differ.
    """

    randomness = "error"  # a member that drew random numbers would not equal its lone run

    def __init__(
        self,
        models: Sequence[ScoringModule],
        losses: Sequence[Surrogate],
        recipe: Recipe,
        leaders: Sequence[int] = (),
        optimizers: Sequence[Spec] = (),
    ) -> None:
        stack = Stack(models, losses, leaders, recipe.dtype, self.randomness)
        super().__init__(stack.model, stack.loss, recipe)
        self.stack = stack
        self.shape = (len(models),)
        self.groups = ParameterGroups([optimizers[n] for n in stack.trained] if optimizers else [])
        if recipe.costs.is_plain:  # only a plain cost may differ among the members
            costs = [model.network_record.cost for model in models]
            self.costs = UnitCosts(torch.tensor(costs, dtype=torch.float64))

    def run_network(self, inputs: Tensor) -> Output:
        return cast(Output, self.stack(inputs))

    def objective(self, method: Surrogate, output: Output, batch: Batch) -> Tensor:
        losses, terms = self.stack.objectives(method, output, batch)
        self._terms = {name: self.stack.for_members(values) for name, values in terms.items()}
        return losses

    def decision_outputs(self, output: Output) -> tuple[Tensor, Tensor]:
        return self.stack.decision_outputs(output)

    def flat_weights(self, weights: list[nn.Parameter]) -> list[Tensor]:
        networks = len(self.stack.trained)
        return [flat_view(weight, networks) for weight in weights if len(weight) == networks]

    def sum_weights(self, flat_weights: list[Tensor]) -> Tensor:
        # A stack's tensors are few and large, so it is quicker to sum each before joining them.
        return torch.stack([weight.sum(1) for weight in flat_weights]).sum(0)

    def for_members(self, values: Tensor) -> Tensor:
        return self.stack.for_members(values)

    def take_terms(self) -> dict[str, Tensor]:
        return check_names(self._terms)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self.record_weights()
        batch = self.prepare_batch(batch, batch_idx)
        output = self.run_network(batch.inputs)
        with full_precision(self.device):
            losses = self.objective(self.method, output, batch)
        self.update_metrics("train", output, batch, losses)
        return losses.sum()

    def score(self, batch: Batch, with_loss: bool) -> tuple[NetworkOutputs, Tensor | None]:
        predictions, loss = super().score(batch, with_loss)
        predictions = NetworkOutputs(*map(self.stack.for_members, predictions))
        if loss is not None:
            loss = self.stack.for_members(loss)
        return predictions, loss

    def training_stats(self, predictions: NetworkOutputs, loss: Tensor) -> SampleStats:
        predictions = NetworkOutputs(*map(self.stack.for_members, predictions))
        return super().training_stats(predictions, self.stack.for_members(loss))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.stack.losses.map(function, *arguments, randomness=self.randomness)

    def tune(self, predictions: NetworkOutputs, skip: Tensor) -> None:
        self.stack.tune(predictions, self.recipe.risk, skip.nonzero()[:, 0].tolist())

    def parameter_groups(self, weights: list[nn.Parameter]) -> list[Any]:
        return self.groups.of(weights)

    def rates(self) -> list[float]:
        rates = super().rates()
        if len(rates) == 1:
            return rates * len(self.stack.places)
        return [rates[self.groups.numbers[place]] for place in self.stack.places]

    def weights(self) -> dict[str, Tensor]:
        return self.stack.weights()

    def restore(self, weights: dict[str, Tensor]) -> None:
        self.stack.restore(weights)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[LEADERS] = self.stack.leaders
