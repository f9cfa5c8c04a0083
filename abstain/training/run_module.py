"""The LightningModule of `abstain fit`: `AbstentionModule`, plus what a run folder needs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from abstain.config.sections import Mend
from abstain.data.loader import derived_seed
from abstain.decisions.costs import Costs
from abstain.losses.batch import Batch, Extras, Output
from abstain.losses.deferral import tuning
from abstain.losses.mend import Mended
from abstain.losses.numerics import full_precision
from abstain.losses.outcomes import UnitCosts
from abstain.losses.risks import Risk
from abstain.losses.surrogate import Surrogate, overrides, take_terms
from abstain.metrics.collecting import Collector
from abstain.metrics.failures import Failure, find_failure
from abstain.metrics.row_prices import RowPrices
from abstain.metrics.samples import Metrics, NetworkOutputs, SampleStats, concatenate
from abstain.metrics.terms import LOSS, StepValues, check_names
from abstain.networks.network import Network
from abstain.runs import migrate
from abstain.scoring.module import ScoringModule
from abstain.training.compiled import compiled_forward
from abstain.training.module import AbstentionModule
from abstain.training.passes import Passes
from abstain.training.ranks import gather, gather_output
from abstain.training.whole_batch import WholeBatchPasses

# Training outputs are buffered up to this many logits, as scoring many batches at once is faster.
_PENDING_SCORES = 2**22
_CHECKPOINT_PREFIX = "members.member."  # of the keys in a checkpoint's state dict
# A checkpoint key of an extended run: the position at which its rebuilt schedule resumes.
SCHEDULE_AT = "abstain_schedule_at"
# A checkpoint key of a stack: for each member, the member whose network it uses.
LEADERS = "abstain_leaders"


@dataclass(frozen=True)
class Recipe:
    """The settings with which one stage trains.

    Args:
        optimizers: builds the optimizer and schedule from the parameters and the number of steps.
        mend: the settings of the cross-entropy term that prevents collapse, or None for no term.
        per_sample: whether the loss is `forward` alone. If not, it is validated batch by batch.
        by_row: the prices, where they differ from row to row.
        seed: the seed of the random numbers that a method's `training_loss` draws.
    """

    risk: Risk
    optimizers: Callable[[list[Any], int], dict[str, Any]] | None = None
    mend: Mend | None = None
    compiled: bool = False
    per_sample: bool = True
    by_row: RowPrices | None = None
    dtype: torch.dtype = torch.float32
    costs: Costs = field(default_factory=lambda: Costs(0.0))
    seed: int = 0


class RunModule(AbstentionModule):
    """Trains `model` with the `loss` of one of its stages, on abstain's own DataModules.

    Under DDP every rank sees the outputs of the whole batch, without padding. So the risk is that
    of the global batch, and all ranks compute the same metrics. Metrics are computed once an epoch
    from per-sample statistics, which also works for a stack and for labels that are only estimated.

    These attributes are set after each epoch:

    - `samples`: the per-sample statistics, under "train" and "val".
    - `metrics`: a dict of metrics for each run.
    - `diverged`: the runs whose numbers are not finite.
    - `criterion`: for each member, the value by which its best epoch is selected.
    - `steps`: the loss and the method's logged terms at each training step.

    After `Trainer.predict`, `predicted` holds the outputs on the CPU, by the number of the loader.
    """

    shape: tuple[int, ...] = ()  # the leading axes of all tensors: [members] in a stack

    def __init__(self, model: ScoringModule, loss: Surrogate, recipe: Recipe) -> None:
        mend = recipe.mend
        method = Mended(loss, mend.cross_entropy, mend.fade) if mend else loss
        super().__init__(model.network, method, len(model.schema.classes), 0)
        self.model = model
        self.loss = loss
        self.recipe = recipe
        self.costs = UnitCosts(recipe.costs.per_review, recipe.costs.per_mistake)
        # Only training is compiled: scoring has other shapes, and would not repay compiling again.
        self._compiled = compiled_forward(self.network) if recipe.compiled else None
        self.samples: dict[str, SampleStats] = {}
        self.metrics: list[Metrics] = []
        self.diverged: list[int] = []
        self.criterion = torch.empty(0)
        self.predicted: dict[int, Collector[NetworkOutputs]] = {}
        self._pending = ScoredBatches()
        self._trained: list[SampleStats] = []
        self._validated = ScoredBatches()
        self._values = {"train": StepValues(), "val": StepValues()}
        self._ended_values = {"train": StepValues(), "val": StepValues()}
        self._flat_weights: list[Tensor] = []
        self._weight_sums = _columns()  # before each step of the present epoch
        self._ended_weight_sums = _columns()
        self._batch_size = 0  # under DDP, the rows of the global batch without padding
        self._steps = 1
        self._schedule_at = 0
        # If every weight is frozen, the optimizer and DDP still need one that is trainable.
        all_frozen = recipe.optimizers and not any(
            weight.requires_grad for weight in self.parameters()
        )
        self._idle = nn.Parameter(torch.zeros(())) if all_frozen else None

    def build(self, backbone: nn.Module, *_: Any) -> None:
        self.network = cast(Network, backbone)  # the model's network has its heads already

    @property
    def batches_per_epoch(self) -> int:
        return int(self.trainer.num_training_batches)

    @property
    def steps(self) -> StepValues:
        return self._ended_values["train"]

    def deciding_method(self) -> Surrogate:
        return self.loss

    def passes(self) -> Passes:
        forward = self._compiled or self.run_network
        seed = derived_seed(self.recipe.seed, len(self._values["train"]), self.current_epoch)
        fixed_shape = bool(self.model.schema.input_shape)
        return WholeBatchPasses(self, self.network, forward, seed, fixed_shape)

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that uses `self.loss`. A stack overrides this to call it per member."""
        return function(*arguments)

    def run_network(self, inputs: Tensor) -> Output:
        return cast(Output, self.network(inputs))

    def objective(self, method: Surrogate, output: Output, batch: Batch) -> Tensor:
        return method.objective(output, batch)

    def take_terms(self) -> dict[str, Tensor]:
        return check_names(take_terms(self.loss))

    def parameter_groups(self, weights: list[nn.Parameter]) -> list[Any]:
        return weights

    def rates(self) -> list[float]:
        """Return each run's present learning rate."""
        return [float(group["lr"]) for group in self.trainer.optimizers[0].param_groups]

    def weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Load an earlier result of `weights()` into the models that this module was built from."""
        self.model.load_state_dict(weights)

    def prepare_batch(self, batch: Batch, batch_idx: int | None = None) -> Batch:
        trainer = self.trainer
        # Outside training there is no `batch_idx`, and the current epoch counts as finished.
        epochs_done = self.current_epoch + 1 if batch_idx is None else self.current_epoch
        earlier_steps = epochs_done * self._steps // (trainer.max_epochs or 1)
        step = earlier_steps + (batch_idx or 0) // trainer.accumulate_grad_batches
        batch = batch._replace(
            risk=self.recipe.risk, progress=step / self._steps, epoch=self.current_epoch
        )
        if trainer.world_size == 1:
            return batch
        self._batch_size = batch.size
        target, index = gather(self, torch.column_stack(batch[1:3]), batch.size).unbind(1)
        wanted = () if self.recipe.per_sample else batch.extras.items()
        extras = Extras({name: gather(self, value, batch.size) for name, value in wanted})
        return batch._replace(target=target, index=index, extras=extras)

    def forward(self, inputs: Tensor) -> Output:
        compiled = self._compiled if self.trainer.training else None
        output: Output = (compiled or self.run_network)(inputs)
        if self.trainer.world_size == 1:
            return output
        return gather_output(self, output, self._batch_size)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self.record_weights()
        loss = super().training_step(batch, batch_idx)
        return loss if self._idle is None else loss + 0 * self._idle

    def record_weights(self) -> None:
        """Keep the sum of the weights on their device, to tell later which step has spoilt them.

        Unlike the gradients, the weights are alike on all ranks, and ignore a step that is skipped
        for an overflow in float16.
        """
        self._weight_sums.add(self.sum_weights(self._flat_weights))

    def sum_weights(self, flat_weights: list[Tensor]) -> Tensor:
        """Return the sum of each network's weights."""
        return torch.cat(flat_weights, 1).sum(1)

    def flat_weights(self, weights: list[nn.Parameter]) -> list[Tensor]:
        """Return views [networks, n] that follow these weights through training."""
        return [flat_view(weight, 1) for weight in weights]

    def for_members(self, values: Tensor) -> Tensor:
        """Turn a value for each network into one for each member. In a stack, these may differ."""
        return values

    def failure_of(self, run: int) -> Failure:
        """Return what first went wrong, in the epoch that has just ended, for one of `diverged`."""
        last_sums = self.sum_weights(self._flat_weights)
        sums = torch.column_stack([self._ended_weight_sums.joined(), last_sums])
        by_member = self.for_members(sums).cpu()
        members = [run]
        if len(by_member) > len(self.metrics):  # all networks of an ensemble belong to one run
            diverged = self.samples["train"].diverged() | self.samples["val"].diverged()
            members = diverged.nonzero()[:, 0].tolist()
        return min(find_failure(n, self.samples, self._ended_values, by_member[n]) for n in members)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        predictions, loss = self.score(batch, with_loss=not self.recipe.per_sample)
        self._validated.add(predictions, loss)
        if loss is not None:
            self._values["val"].add(self.take_terms(), batch.size)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> NetworkOutputs:
        outputs, _ = self.score(batch, with_loss=False)
        collector = self.predicted.setdefault(dataloader_idx, Collector(concatenate))
        collector.add(NetworkOutputs(*(column.cpu() for column in outputs)))
        return outputs  # Lightning warns of a step that returns nothing

    def score(self, batch: Batch, with_loss: bool) -> tuple[NetworkOutputs, Tensor | None]:
        """Return the network's outputs in full precision, and the loss if `with_loss` is set."""
        batch = self.prepare_batch(batch)
        with full_precision(self.device):  # the epoch is chosen on the metrics that get reported
            output = self(batch.inputs)
            loss = self.objective(self.loss, output, batch) if with_loss else None
        return NetworkOutputs(*self.decision_outputs(output), *batch[1:3]), loss

    def update_metrics(self, split: str, output: Output, batch: Batch, loss: Tensor) -> None:
        logits, rejector = self.decision_outputs(output)
        loss = loss.detach()
        self._pending.add(NetworkOutputs(logits, rejector, *batch[1:3]), loss)
        terms = {} if self.recipe.per_sample else self.take_terms()
        values = {LOSS: loss, **terms}
        self._values["train"].add(values, batch.size)
        if self.automatic_optimization and self.loggers:
            self.log_dict({f"step_{name}": value for name, value in values.items()})
        if len(self._pending.outputs) * logits.numel() > _PENDING_SCORES:
            self._score_pending()

    def on_validation_epoch_end(self) -> None:
        self._score_pending()
        trained = concatenate(self._trained)
        predictions = self._validated.outputs.joined()
        diverged = trained.diverged()
        self.tune(predictions, skip=diverged)
        if self.recipe.per_sample:
            loss = self.map(self.risk_of, predictions).unsqueeze(-1).expand_as(predictions.target)
        else:
            loss = self._validated.losses.joined()
        self.samples = {"train": trained, "val": self._stats(predictions, loss)}
        diverged = diverged | self.samples["val"].diverged()
        self.diverged = diverged.reshape(-1).nonzero()[:, 0].tolist()
        self.summarise(predictions)
        for split, values in self._values.items():
            for name, means in values.term_means(split).items():
                for metrics, mean in zip(self.metrics, means, strict=True):
                    metrics[name] = mean
        self._ended_weight_sums = self._weight_sums
        self._weight_sums = _columns()
        self._ended_values = self._values
        self._values = {split: StepValues() for split in self._values}
        self._trained = []
        self._validated = ScoredBatches()
        self.log_epoch()

    def on_train_epoch_end(self) -> None:
        """Do nothing, since the training metrics are logged with the validation's."""

    def tune(self, predictions: NetworkOutputs, skip: Tensor) -> None:
        """Tune the method's decision rule on the validation outputs, unless `skip` is true."""
        if overrides(self.loss, "tune") and not skip:
            by_row = self.recipe.by_row
            expert = by_row.answers(predictions.index) if by_row else None
            tuning(self.loss, expert)(*predictions[:3], self.recipe.risk)

    def training_stats(self, predictions: NetworkOutputs, loss: Tensor) -> SampleStats:
        return self._stats(predictions, loss)

    def risk_of(self, predictions: NetworkOutputs) -> Tensor:
        logits, rejector, target, _ = predictions
        return self.recipe.risk(partial(self.loss, logits, rejector), target)

    def summarise(self, validated: NetworkOutputs) -> None:
        """Set `metrics` and `criterion` from the epoch's `samples`."""
        recipe = self.recipe
        by_split = (
            stats.metrics(split, self.costs, recipe.risk, recipe.by_row)
            for split, stats in self.samples.items()
        )
        self.metrics = [train | val for train, val in zip(*by_split, strict=True)]
        losses = [metrics["val_abstention_loss"] for metrics in self.metrics]
        self.criterion = torch.tensor(losses, dtype=torch.float64).view(self.shape)

    def log_epoch(self) -> None:
        """Log the epoch's metrics for callbacks, and step any ReduceLROnPlateau scheduler."""
        values = {name: torch.nan if x is None else x for name, x in self.metrics[0].items()}
        if self.automatic_optimization:  # else there is no logger, nor any callback but ours
            self.log_dict(values)
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step(values["val_abstention_loss"])

    def configure_optimizers(self) -> Any:
        assert self.recipe.optimizers, "this module was made only to predict"
        self._steps = self.total_steps()
        weights = [weight for weight in self._stored().parameters() if weight.requires_grad]
        groups = self.parameter_groups(weights) if self._idle is None else [self._idle]
        return self.recipe.optimizers(groups, self._steps)

    def total_steps(self) -> int:
        return int(self.trainer.estimated_stepping_batches)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning would step a plateau schedule after the checkpoint, and a resumed run would
        # miss that step. So that one is stepped in `log_epoch`.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["state_dict"]  # which a callback may have replaced with an average
        names = self._stored().state_dict()
        checkpoint["state_dict"] = {_CHECKPOINT_PREFIX + name: state[name] for name in names}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = migrate.scorer_weights(
            checkpoint["state_dict"], f"{_CHECKPOINT_PREFIX}model."
        ).items()
        self._stored().load_state_dict({k.removeprefix(_CHECKPOINT_PREFIX): v for k, v in saved})
        checkpoint["state_dict"] = self.state_dict()
        self._schedule_at = checkpoint.get(SCHEDULE_AT, 0)

    def on_train_start(self) -> None:
        trainable = [weight for weight in self.parameters() if weight.requires_grad]
        self._flat_weights = self.flat_weights(trainable)
        # If the run is being extended, move its rebuilt schedule forward to the current step.
        if self._schedule_at:
            scheduler = cast(LRScheduler, self.lr_schedulers())
            scheduler.last_epoch = self._schedule_at - 1
            with warnings.catch_warnings(action="ignore"):  # torch warns that no step was taken
                scheduler.step()

    def _stored(self) -> nn.Module:
        """Return the modules whose state goes into a checkpoint."""
        return nn.ModuleDict({"model": self.model, "loss": self.loss})

    def _stats(self, predictions: NetworkOutputs, loss: Tensor) -> SampleStats:
        with torch.no_grad(), full_precision(self.device):
            stats: SampleStats = self.map(partial(SampleStats.of, self.loss), predictions, loss)
            if not (self.recipe.by_row and self.recipe.by_row.prices.costs.needs_probabilities):
                return stats
            log_probabilities = self.map(self.loss.log_probabilities, predictions.scores)
        guess, acceptance = self.recipe.by_row.choose(log_probabilities, stats.row)
        return stats._replace(guess=guess, acceptance=acceptance)

    def _score_pending(self) -> None:
        """Reduce the buffered training outputs to per-sample statistics."""
        outputs, losses = self._pending.outputs, self._pending.losses
        if outputs:
            self._trained.append(self.training_stats(outputs.joined(), losses.joined()))
            self._pending = ScoredBatches()


class ScoredBatches:
    """Collects the outputs of batches, and for each sample the loss of its batch."""

    def __init__(self) -> None:
        self.outputs: Collector[NetworkOutputs] = Collector(concatenate)
        self.losses: Collector[Tensor] = Collector(partial(torch.cat, dim=-1))

    def add(self, outputs: NetworkOutputs, loss: Tensor | None) -> None:
        self.outputs.add(outputs)
        if loss is not None:
            self.losses.add(loss.unsqueeze(-1).expand_as(outputs.target))


def _columns() -> Collector[Tensor]:
    """Return a collector that joins a vector [n] from each step into [n, steps]."""
    return Collector(torch.column_stack)


def flat_view(weight: Tensor, rows: int) -> Tensor:
    """View a weight's memory as `rows` rows. `reshape` would copy one that is channels-last."""
    columns = weight.numel() // rows
    return weight.detach().as_strided((rows, columns), (columns, 1))
