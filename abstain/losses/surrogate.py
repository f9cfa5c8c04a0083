"""The base class of all methods. A method is a loss, a decision rule and its training stages."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Batch, Output, StepNetwork, describe
from abstain.losses.numerics import widen
from abstain.losses.risks import Risk
from abstain.runtime.errors import InputError, require

PARTS = ("predictor", "rejector")
_TERMS = "_logged_terms"


class Sizes(NamedTuple):
    """The dimensions that a method may need in order to build its layers and buffers.

    Args:
        classes: K, the number of classes.
        features: F, the width of the backbone's output.
        rows: the number of rows in the data. Every `batch.index` is below it.

    Example:
        >>> sizes = Sizes(classes=10, features=64, rows=60_000)
        >>> nn.Linear(sizes.features, sizes.classes).weight.shape
        torch.Size([10, 64])
    """

    classes: int
    features: int
    rows: int


class Surrogate(nn.Module):
    """The base class of a method for learning to abstain. A subclass needs only `forward`.

    In the shapes below, B is the batch size, K the number of classes, and F the width of the
    backbone's output. Any further arguments of a subclass's `__init__` become `--method.*` flags.

    Args:
        cost: the price of an abstention, above 0 and below 1. A wrong answer costs 1.

    Example:
        >>> from abstain import margin
        >>> class Squared(Surrogate):
        ...     def forward(self, scores, rejector, target):
        ...         wrong = (1 - margin(scores, target) + rejector).relu() ** 2
        ...         return wrong + self.cost * (1 - 3 * rejector).relu() ** 2
        >>> scores, rejector = torch.tensor([[0.5, 0.0]]), torch.zeros(1)
        >>> Squared(cost=0.25)(scores, rejector, torch.tensor([0]))
        tensor([0.5000])
    """

    cost: Tensor

    def __init__(self, cost: float) -> None:
        super().__init__()
        require(0 < cost < 1, "cost", "above 0 and below 1, the cost of a wrong answer", cost)
        self.register_buffer("cost", torch.tensor(float(cost)))

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        """Return each sample's loss [B], from scores [B, K], rejector [B] and target [B].

        The scores and the rejector are in float32 even under mixed precision.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward or objective")

    def objective(self, output: Output, batch: Batch) -> Tensor:
        """Return the loss of a whole batch as one number. By default it is the mean of `forward`.

        Override it instead of `forward` if the loss needs the features, the row numbers or the
        epoch. It also scores the validation batches, so change state only `if self.training`.
        To support positive and unlabelled data, reduce with `batch.risk` instead of `.mean()`.
        """

        def losses(labels: Tensor) -> Tensor:
            scores = output.scores
            if self.training:
                scores = self.training_scores(scores, labels, batch.progress)
            return cast(Tensor, self(scores, output.rejector, labels))

        return batch.risk(losses, batch.target)

    def training_loss(self, network: StepNetwork, batch: Batch) -> Tensor:
        """Return a training step's loss. Override it to change the batch or run the network again.

        Validation skips this hook, and computes `objective` on the unchanged batch. The parts of
        the network that learn are those that `objective` reaches, so this loss should reach the
        same parts.

        `network` offers the following:

        - `network(inputs)` returns the `Output` for any number of rows. It standardises the inputs
          itself, so images come as the data set holds them, often as bytes.
        - `network(inputs, offsets=...)` adds a tensor to each named weight, for this pass only. The
          batch norm statistics stay as they are.
        - `network.gradients(loss)` returns the gradient for each weight, without affecting the
          update. To return a loss that is built on the same pass, add `retain_graph=True`.
        - `network.weights` holds the weights that this stage trains, by name.

        Under DDP, `batch.inputs` holds the whole batch, and every process draws the same random
        numbers. `network` divides the rows among the processes, so all inputs must have one shape.
        In your own Trainer, `AbstentionModule` gives each process its own batch instead.

        Under mixed precision, the network runs in half precision and this hook in float32.
        `gradients` uses the Trainer's loss scale, and returns zeros at a step where that overflows.

        The returned loss is logged as `train_surrogate_loss`. The other training metrics describe
        the unchanged batch. If the hook never calls `network(batch.inputs)`, they cost one more
        pass without gradients.
        """
        return self.objective(network(batch.inputs), batch)

    def training_scores(self, scores: Tensor, target: Tensor, progress: float) -> Tensor:
        """Return the scores that a training step passes to `forward`. Validation skips this hook.

        `progress` is the share of the training steps that is done, from 0 to 1.
        """
        return scores

    def build_state(self, sizes: Sizes) -> None:
        """Add the parameters, heads and buffers whose shapes depend on the data or the backbone.

        The run's optimizer trains the parameters. Parameters and buffers are saved with the model,
        are restored when a run resumes, and are equal in all processes.
        """

    def build_rejector(self, sizes: Sizes) -> nn.Module | None:
        """Return a rejector head, from features [B, F] to [B], or None to use the default head.

        With `model.rejector_backbone`, the head reads the features of that backbone.
        """
        return None

    def log(self, name: str, value: Tensor | float) -> None:
        """Record a term of the loss for this batch.

        Each epoch's metrics get its means as `train_NAME` and `val_NAME`, and W&B gets its value at
        each step.
        """
        value = torch.as_tensor(value)
        require(value.numel() == 1, f"the logged term {name}", "one number", describe(value))
        vars(self).setdefault(_TERMS, {})[name] = widen(value.detach()).reshape(())

    def decision_outputs(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the scores [B, K] and the rejector [B] by which the model decides.

        Override it to let a head of the method's own take part. `acceptance`, `tune` and
        `log_probabilities` are given its result, while the loss gets the network's own output.
        It runs in eval mode and without gradients, and must treat each row independently.
        """
        return output.scores, output.rejector

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        """Return the acceptance [B]. The model answers where it is positive; higher is surer."""
        return rejector

    def log_probabilities(self, scores: Tensor) -> Tensor | None:
        """Return the log-probabilities of the classes, [B, K], or None if there is no estimate.

        With probabilities, a decision can be made for any costs, and not only for `cost`.
        """
        return None

    def stages(self) -> list["Stage"]:
        """Return the training stages, in order."""
        return [Stage(self)]

    def tune(self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk) -> None:
        """Fit a threshold or a temperature on the validation outputs, after each epoch.

        Keep the result in a buffer, so that it is saved with the model. `risk(loss_at, target)`
        reduces the per-sample losses that `loss_at(labels)` returns to one number.
        """

    def departures(self) -> list[str]:
        """Return a sentence for each departure from the published method, for a run to print."""
        return []

    def choices(self) -> list[str]:
        """Return a sentence for each decision that `tune` has made, for a run to print."""
        return []


def cost_of(method: Surrogate) -> float:
    """Return the cost as the user wrote it, without the rounding error of its float32 buffer."""
    return float(f"{method.cost:.7g}")


def overrides(method: Surrogate, hook: str) -> bool:
    """Return whether the method's class overrides the `Surrogate` method named `hook`."""
    return getattr(type(method), hook) is not getattr(Surrogate, hook)


def take_terms(method: Surrogate) -> dict[str, Tensor]:
    """Return and clear the loss terms that the method and its submodules have logged."""
    terms: dict[str, Tensor] = {}
    for module in method.modules():
        terms.update(vars(module).pop(_TERMS, {}))
    return terms


def require_low_cost(cost: float, method: str) -> None:
    if not 0 < cost < 0.5:
        hint = " For a higher cost, use --method chow." if 0.5 <= cost < 1 else ""
        raise InputError(f"cost must be above 0 and below 0.5 for {method}, got {cost}.{hint}")


@dataclass(frozen=True)
class Stage:
    """One stage of a method's training: one `Trainer.fit`, with a fresh optimizer.

    Args:
        loss: the loss to minimise. Its acceptance is also used to choose the best epoch.
        trains: the parts that learn. The others are frozen and in eval mode.
        rows: the start and end of the shuffled training rows to use, as fractions.
        epochs: the stage's length, as a multiple of `trainer.max_epochs`.

    Example:
        >>> from abstain import CrossEntropy
        >>> Stage(CrossEntropy(0.2), epochs=0.25).trains
        ('predictor', 'rejector')
    """

    loss: Surrogate
    trains: tuple[str, ...] = PARTS
    rows: tuple[float, float] = (0.0, 1.0)
    epochs: float = 1.0

    def __post_init__(self) -> None:
        valid = bool(self.trains) and set(self.trains) <= set(PARTS)
        require(valid, "a stage's trains", f"a tuple of one or both of {PARTS}", self.trains)
        require(0 <= self.rows[0] < self.rows[1] <= 1, "a stage's rows", "within (0, 1)", self.rows)
        require(self.epochs > 0, "a stage's epochs", "above 0", self.epochs)
