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
        classes: K.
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
        """Return each sample's loss [B], from scores [B, K], rejector [B] and target [B]."""
        raise NotImplementedError(f"{type(self).__name__} must define forward or objective")

    def objective(self, output: Output, batch: Batch) -> Tensor:
        """Return the scalar loss that a training step minimises. By default it is the mean loss."""

        def losses(labels: Tensor) -> Tensor:
            scores = output.scores
            if self.training:
                scores = self.training_scores(scores, labels, batch.progress)
            return cast(Tensor, self(scores, output.rejector, labels))

        return batch.risk(losses, batch.target)

    def training_loss(self, network: StepNetwork, batch: Batch) -> Tensor:
        """Return a training step's loss. Override it to change the batch or run the network again.

        Validation skips this hook, and computes `objective` on the unchanged batch.
        """
        return self.objective(network(batch.inputs), batch)

    def training_scores(self, scores: Tensor, target: Tensor, progress: float) -> Tensor:
        """Return the scores that a training step passes to `forward`. Validation skips this hook.

        `progress` is the share of the training steps that is done.
        """
        return scores

    def build_state(self, sizes: Sizes) -> None:
        """Add the parameters, heads and buffers whose shapes depend on the data or the backbone."""

    def build_rejector(self, sizes: Sizes) -> nn.Module | None:
        """Return a rejector head, from features [B, F] to [B], or None to use the default head."""
        return None

    def log(self, name: str, value: Tensor | float) -> None:
        """Record a term of the loss for this batch. A run keeps the mean of each epoch."""
        value = torch.as_tensor(value)
        require(value.numel() == 1, f"the logged term {name}", "one number", describe(value))
        vars(self).setdefault(_TERMS, {})[name] = widen(value.detach()).reshape(())

    def decision_outputs(self, output: Output) -> tuple[Tensor, Tensor]:
        """Return the scores [B, K] and the rejector [B] by which the model decides.

        Override it to let a head of the method's own take part. `acceptance`, `tune` and
        `log_probabilities` are given its result, while the loss gets the network's own output.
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
        """Set buffers, such as a temperature, from each epoch's validation outputs."""

    def departures(self) -> list[str]:
        """Return one sentence for each way in which this instance differs from its paper."""
        return []

    def choices(self) -> list[str]:
        """Return one sentence for each decision that `tune` has made."""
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
