"""What every method is: a loss, a decision rule, and the stages that train it."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from abstain.losses.batch import Batch, Output, describe
from abstain.losses.numerics import widen
from abstain.losses.risks import Risk
from abstain.runtime.errors import InputError, require

PARTS = ("predictor", "rejector")
_TERMS = "_logged_terms"


class Sizes(NamedTuple):
    """What a method may need to know before it builds its own layers and state.

    Args:
        classes: K.
        features: F, the width of the backbone's output.
        rows: every `batch.index` is below this.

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
        cost: the price of an abstention, above 0 and below 1, that of a wrong answer.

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
        """Return the one number that a training step minimises: by default, the mean loss."""

        def losses(labels: Tensor) -> Tensor:
            scores = output.scores
            if self.training:
                scores = self.training_scores(scores, labels, batch.progress)
            return cast(Tensor, self(scores, output.rejector, labels))

        return batch.risk(losses, batch.target)

    def training_scores(self, scores: Tensor, target: Tensor, progress: float) -> Tensor:
        """Return the scores that a training step passes to `forward`. Validation skips this hook.

        `progress` is the share of the training steps that is done.
        """
        return scores

    def build_state(self, sizes: Sizes) -> None:
        """Add the parameters, heads and buffers whose shapes depend on the data or the backbone."""

    def build_rejector(self, sizes: Sizes) -> nn.Module | None:
        """Return a module from the features [B, F] to the rejector [B], or None for the usual."""
        return None

    def log(self, name: str, value: Tensor | float) -> None:
        """Record a term of the loss for this batch. A run keeps the mean of each epoch."""
        value = torch.as_tensor(value)
        require(value.numel() == 1, f"the logged term {name}", "one number", describe(value))
        vars(self).setdefault(_TERMS, {})[name] = widen(value.detach()).reshape(())

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        """Return [B]: positive where the model answers, and the higher the surer."""
        return rejector

    def log_probabilities(self, scores: Tensor) -> Tensor | None:
        """Return ln p of each class, [B, K], if the scores estimate that. Any costs then apply."""
        return None

    def stages(self) -> list["Stage"]:
        """Return the steps of training, in order."""
        return [Stage(self)]

    def tune(self, scores: Tensor, rejector: Tensor, target: Tensor, risk: Risk) -> None:
        """Set buffers, such as a temperature, from each epoch's validation outputs."""

    def departures(self) -> list[str]:
        """Say how this instance differs from the method as published, a sentence each."""
        return []

    def choices(self) -> list[str]:
        """Say what `tune` has decided, a sentence each."""
        return []


def cost_of(method: Surrogate) -> float:
    """Return the cost as it was given, which the buffer holds in float32."""
    return float(f"{method.cost:.7g}")


def overrides(method: Surrogate, hook: str) -> bool:
    return getattr(type(method), hook) is not getattr(Surrogate, hook)


def take_terms(method: Surrogate) -> dict[str, Tensor]:
    """Return and forget what the method, and any method within it, has logged."""
    return {k: v for part in method.modules() for k, v in vars(part).pop(_TERMS, {}).items()}


def require_low_cost(cost: float, method: str) -> None:
    if not 0 < cost < 0.5:
        mend = " For a higher cost, use --method chow." if 0.5 <= cost < 1 else ""
        raise InputError(f"cost must be above 0 and below 0.5 for {method}, got {cost}.{mend}")


@dataclass(frozen=True)
class Stage:
    """One step of a method's training: one `Trainer.fit`, with a fresh optimizer.

    Args:
        loss: what it minimises. Its acceptance also chooses the epoch to keep.
        trains: the parts that learn. The others are frozen and in eval mode.
        rows: the interval of the shuffled training rows that it sees.
        epochs: its length, as a multiple of `trainer.max_epochs`.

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
        named = bool(self.trains) and set(self.trains) <= set(PARTS)
        require(named, "a stage's trains", f"a tuple of one or both of {PARTS}", self.trains)
        require(0 <= self.rows[0] < self.rows[1] <= 1, "a stage's rows", "within (0, 1)", self.rows)
        require(self.epochs > 0, "a stage's epochs", "above 0", self.epochs)
