"""The config sections that name no class. jsonargparse reads their types and defaults here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from abstain.runtime.errors import InputError, require


@dataclass(frozen=True)
class General:
    """The top-level keys that hold plain values."""

    cost: float | None = None
    seed: int = 0
    quicker: str | None = None  # a faster config to suggest when training on a CPU
    import_path: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require_seed("seed", self.seed)

    def require_cost(self, config: Mapping[str, Any]) -> None:
        if self.cost is None and "costs" not in config:
            raise InputError(
                "cost needs a value. Give --cost, the price of a review where a mistake costs 1, "
                "or --costs, a file of prices."
            )


@dataclass(frozen=True)
class Origin:
    """The earlier run that this run starts from.

    Args:
        extend: a finished run, whose training this run continues for more epochs.
        extended_after: the `trainer.max_epochs` of that run, and of the runs that it extended.
    """

    init_from: str | None = None
    freeze: Literal["predictor"] | None = None
    extend: str | None = None
    extended_after: list[int] | None = None

    def __post_init__(self) -> None:
        if self.freeze and not self.init_from:
            raise InputError("freeze keeps the weights of a trained run. Add --init_from RUN.")
        if self.extended_after and not self.extend:
            raise InputError("extended_after cannot be set. Use --extend RUN.")


@dataclass(frozen=True)
class DataOptions:
    """The keys under `data` that apply to every data set."""

    seed: int | None = None
    label_noise: float = 0.0
    held_out: str | int | list[str | int] | None = None  # classes that the model never trains on

    def __post_init__(self) -> None:
        _require_seed("data.seed", self.seed or 0)
        noise = self.label_noise
        require(0 <= noise < 1, "data.label_noise", "at least 0 and below 1", noise)


def _require_seed(key: str, seed: int) -> None:
    require(0 <= seed < 2**32, key, f"between 0 and {2**32 - 1}", seed)


@dataclass(frozen=True)
class ModelParts:
    """The keys under `model`, apart from the backbones."""

    rejector: Literal["auto", "features", "scores", "separate"] = "auto"
    rejector_gap: bool = False  # whether it also reads the gap between the top two scores
    trees: int = 0
    random_forest: bool | None = None  # by default, on if mistakes differ in price
    boosting: int = 0  # the maximum number of boosting rounds
    linear: bool = False
    kernel: bool = False
    discriminant: bool = False
    whitening: bool = False
    identity_init: bool = False
    mirror: bool = False
    guard: bool = False  # whether unfamiliar rows go to review
    confidence: str | None = None  # a post-hoc confidence score that replaces the method's rule

    def __post_init__(self) -> None:
        require(0 <= self.trees <= 1000, "model.trees", "from 0 to 1000", self.trees)
        require(0 <= self.boosting <= 5000, "model.boosting", "from 0 to 5000", self.boosting)


@dataclass(frozen=True)
class Mend:
    """An added cross-entropy term that keeps a model from collapsing into refusing everything.

    It applies to the stages that `Plan.may_collapse` names.
    """

    enabled: bool = False
    cross_entropy: float = 1.0
    fade: bool = False

    def __post_init__(self) -> None:
        require(self.cross_entropy >= 0, "mend.cross_entropy", "at least 0", self.cross_entropy)


@dataclass(frozen=True)
class Wandb:
    enabled: bool = True
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    timeout: float = 20.0

    def __post_init__(self) -> None:
        require(self.timeout > 0, "wandb.timeout", "above 0 seconds", self.timeout)


@dataclass(frozen=True)
class Augment:
    """Random augmentation of the training images."""

    flip: Literal["none", "random", "alternating"] = "none"
    translate: int = 0
    cutout: int = 0

    def __post_init__(self) -> None:
        for key in ("translate", "cutout"):
            require(getattr(self, key) >= 0, f"augment.{key}", "at least 0", getattr(self, key))


@dataclass(frozen=True)
class Expert:
    """The expert who answers the rows that the model defers.

    Args:
        column: the table column with the expert's answers, or their key in the batches of a user's
            DataModule.
        labels: a public set of human labels for CIFAR-10.
        classes: the classes that a simulated expert knows. On the others it guesses at random.
        accuracy: the simulated expert's accuracy on those classes; by default 1.
    """

    column: str | None = None
    labels: Literal["cifar10n", "cifar10h"] | None = None
    classes: str | int | list[str | int] | None = None
    accuracy: float | None = None

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.column, self.labels, self.classes)) != 1:
            raise InputError("give one of --expert.column, --expert.labels and --expert.classes.")
        if self.accuracy is not None:
            require(0 <= self.accuracy <= 1, "expert.accuracy", "from 0 to 1", self.accuracy)
            if self.classes is None:
                raise InputError("expert.accuracy is for a simulated expert: --expert.classes.")


@dataclass(frozen=True)
class PURule:
    """How a data set is split into labelled positives and unlabelled rows.

    Args:
        positive: the classes that count as positive.
        prior: the share of the positives among all rows, labelled or not.
        labelled: the number of training positives that keep their label. The test rows keep their
            true labels. If None, only positives were ever labelled, and the other rows' classes are
            unknown.
        negatives: the number of true negatives to use instead of the unlabelled rows.
    """

    positive: str | int | list[str | int]
    prior: float
    labelled: int | None = None
    negatives: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.prior < 1, "pu.prior", "above 0 and below 1", self.prior)
        require(bool(self.names), "pu.positive", "a class, or a list of classes", self.positive)
        for key, number in (("labelled", self.labelled), ("negatives", self.negatives)):
            require(number is None or number > 0, f"pu.{key}", "at least 1", number)
        if self.negatives and not self.labelled:
            raise InputError("pu.negatives needs fully labelled data, and so --pu.labelled.")

    @property
    def names(self) -> list[str]:
        """The names of the positive classes."""
        return list(map(str, self.positive if isinstance(self.positive, list) else [self.positive]))
