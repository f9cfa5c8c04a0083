"""The config sections that name no class, with the types, defaults and meanings of their keys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from abstain.runtime.errors import InputError, require


@dataclass(frozen=True)
class General:
    """The top-level keys that hold plain values.

    Args:
        cost: the price of an abstention, where a wrong answer costs 1. A config needs either `cost`
            or `costs`, which is a file of prices or that file's keys. If a config and its bases set
            both, the one that is set later applies.
        seed: decides the initial weights, the order of the batches and their augmentation. It also
            decides the split, unless `data.seed` is set.
        quicker: the name of a faster config, which `fit` suggests when it trains on a CPU.
        import_path: more folders in which to look for your modules. The working folder and the
            config's folder are always searched. A run's saved config lists the folders it used.
    """

    cost: float | None = None
    seed: int = 0
    quicker: str | None = None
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
        init_from: the folder of a finished run of one network. Training starts from that run's
            predictor and input scaling, and from its rejector if the method is the same. The
            backbone must be the same. If the classes differ, the head starts anew. On the same
            data, the new run keeps the earlier split whatever its `seed` is. A table may have new
            rows, if its columns have the same names and kinds and none is free text. The new rows
            are encoded as in the earlier run, so a new category counts as unseen. If the table
            also holds the earlier rows, give new rows to test on as `data.test_path`.
        freeze: with `predictor`, only a new rejector trains. The predictor from `init_from` stays
            exactly as it is, including its batch norm. A method with no rejector, such as `chow`,
            takes one epoch to tune its rule.
        extend: the folder of a finished run, whose training this run continues up to
            `trainer.max_epochs`. It keeps the optimizer's state, the history and the best epoch so
            far. If the method has several stages, only the last one gets longer. The result equals
            that of a longer run from the start, with two exceptions. A schedule that takes
            `total_steps`, such as `OneCycleLR`, jumps to the rates of the longer run. So does the
            weight in a loss that follows `batch.progress`, as with `mend.fade`.
        extended_after: the `trainer.max_epochs` of the runs that this one extends. abstain records
            it, and you cannot set it.
    """

    init_from: str | None = None
    freeze: Literal["predictor"] | None = None
    extend: str | None = None
    extended_after: list[int] | None = None

    def __post_init__(self) -> None:
        if self.freeze and not self.init_from:
            raise InputError(
                "freeze needs a trained run whose weights it keeps. Add --init_from RUN."
            )
        if self.extended_after and not self.extend:
            raise InputError("extended_after cannot be set. Use --extend RUN.")


@dataclass(frozen=True)
class DataOptions:
    """The keys under `data` that apply to every data set.

    Args:
        seed: decides the split and any label noise, in place of the top-level `seed`. Set it to
            keep one split while the weights and the batches vary.
        label_noise: the probability that a training row's label is replaced by another class,
            chosen uniformly at random. Validation and test labels are never changed.
        held_out: classes to leave out of all splits. `abstain test --shift held_out` then shows
            how often the model refuses their rows.
    """

    seed: int | None = None
    label_noise: float = 0.0
    held_out: str | int | list[str | int] | None = None

    def __post_init__(self) -> None:
        _require_seed("data.seed", self.seed or 0)
        noise = self.label_noise
        require(0 <= noise < 1, "data.label_noise", "at least 0 and below 1", noise)


def _require_seed(key: str, seed: int) -> None:
    require(0 <= seed < 2**32, key, f"between 0 and {2**32 - 1}", seed)


@dataclass(frozen=True)
class ModelParts:
    """The keys under `model`, apart from the backbones.

    Args:
        rejector: what the rejector reads: the backbone's `features`, the predictor's `scores`, or
            the features of a `separate` backbone. `auto` means `features`, except that it means
            `scores` with the mend, and `separate` in a stage that trains only the rejector.
            `model.rejector_backbone` overrides this key.
        rejector_gap: whether the rejector also reads the gap between the top two scores.
        trees: for an ensemble, the number of extremely randomised trees in each fold's forest.
        random_forest: whether an ensemble also has a random forest of that size. By default it
            has one if mistakes differ in price.
        boosting: for an ensemble, the maximum number of boosting rounds. 0 turns boosting off.
        linear: whether an ensemble includes logistic regression.
        kernel: whether an ensemble includes kernel ridge regression.
        discriminant: whether an ensemble includes a Student's t density for each class.
        whitening: for images, put a frozen convolution first, which decorrelates small patches.
        identity_init: for images, start each convolution as one that passes its input through.
        mirror: for images, average the scores of each image and its mirror image, except in
            training.
        guard: for tables, send rows that are unlike the training rows to review.
        confidence: a post-hoc confidence score, such as `entropy` or `knn`, that decides when to
            abstain in place of the method's own rule.
    """

    rejector: Literal["auto", "features", "scores", "separate"] = "auto"
    rejector_gap: bool = False
    trees: int = 0
    random_forest: bool | None = None
    boosting: int = 0
    linear: bool = False
    kernel: bool = False
    discriminant: bool = False
    whitening: bool = False
    identity_init: bool = False
    mirror: bool = False
    guard: bool = False
    confidence: str | None = None

    def __post_init__(self) -> None:
        require(0 <= self.trees <= 1000, "model.trees", "from 0 to 1000", self.trees)
        require(0 <= self.boosting <= 5000, "model.boosting", "from 0 to 5000", self.boosting)


@dataclass(frozen=True)
class Mend:
    """An added cross-entropy term that keeps a model from collapsing into refusing everything.

    Args:
        enabled: whether to add the term, in the stages of training that can collapse. With false,
            the method trains on exactly its own loss.
        cross_entropy: the weight of the term.
        fade: whether that weight falls linearly to 0 during training.
    """

    enabled: bool = False
    cross_entropy: float = 1.0
    fade: bool = False

    def __post_init__(self) -> None:
        require(self.cross_entropy >= 0, "mend.cross_entropy", "at least 0", self.cross_entropy)


@dataclass(frozen=True)
class Wandb:
    """Logging to Weights & Biases.

    Args:
        enabled: whether to log to W&B. The variable `WANDB_MODE` may also be `offline` or
            `disabled`.
        project: the W&B project. By default it is `$WANDB_PROJECT`, or else `abstain`.
        entity: the W&B user or team. By default it is your account's default.
        group: the W&B group. A sweep makes a group of its own unless you name one.
        timeout: how many seconds to wait for W&B at the start of a run, and again at its end.
    """

    enabled: bool = True
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    timeout: float = 20.0

    def __post_init__(self) -> None:
        require(self.timeout > 0, "wandb.timeout", "above 0 seconds", self.timeout)


@dataclass(frozen=True)
class Augment:
    """Random augmentation of the training images.

    These keys replace the data set's own augmentation. `data.augment: false` turns both off.

    Args:
        flip: when to mirror an image. With `alternating`, any two epochs in a row show each image
            both ways.
        translate: the largest random shift, in pixels.
        cutout: the side, in pixels, of a random square that is painted in the image's mean colour.
    """

    flip: Literal["none", "random", "alternating"] = "none"
    translate: int = 0
    cutout: int = 0

    def __post_init__(self) -> None:
        for key in ("translate", "cutout"):
            require(getattr(self, key) >= 0, f"augment.{key}", "at least 0", getattr(self, key))


@dataclass(frozen=True)
class OptimizerOptions:
    """The keys under `optimizer` that apply to every optimizer.

    Args:
        backbone_lr: a separate learning rate for the backbone, while the heads keep `optimizer.lr`.
            With `OneCycleLR` and `CyclicLR`, it is the backbone's peak rate. It stays set when you
            name another optimizer. Ensembles and `MuonAdamW` do not support it, and a sweep trains
            trials that have it one by one.
    """

    backbone_lr: float | None = None

    def __post_init__(self) -> None:
        rate = self.backbone_lr or 0
        require(0 <= rate < math.inf, "optimizer.backbone_lr", "a number from 0 up", rate)


@dataclass(frozen=True)
class TrainerOptions:
    """The keys under `trainer` that abstain adds, or for which it has a default of its own.

    The other arguments of Lightning's `Trainer` are keys too. The exceptions are those that would
    prevent validating and saving after each epoch, such as `max_steps`. Callbacks can monitor any
    column of the run's metrics.csv, and a logger also gets `step_surrogate_loss`.

    Args:
        max_epochs: the number of epochs to train.
        accelerator: `auto`, `cpu`, `gpu`, or another of Lightning's names. If a GPU is present but
            CUDA cannot start, `auto` warns and uses the CPU.
        devices: the number of devices on each node. Several devices train with DDP.
        precision: `32-true`, `64-true`, `bf16-mixed` or `16-mixed`. `auto` means `bf16-mixed` on
            a GPU or CPU with native bfloat16, `16-mixed` on other CUDA GPUs, and `32-true`
            elsewhere. The heads, the loss and all evaluation use at least float32. NVIDIA's TF32
            is allowed only in training steps, unless your program calls
            `torch.set_float32_matmul_precision`.
        enable_progress_bar: whether to show the progress of training.
        weight_averaging: keep the mean of the weights over this last share of the epochs, such as
            0.4. Lightning's callbacks for averaging work too. The run then keeps the average of
            `WeightAveraging` at its best epoch, or that of `StochasticWeightAveraging` at the end.
        compile: whether to train the network through `torch.compile`.
        test_curves: whether to add `test_surrogate_loss` and `test_error_without_abstention` to
            each epoch's metrics, for learning curves. They take no part in any choice.
    """

    max_epochs: int = 200
    accelerator: str = "auto"
    devices: int = 1
    precision: str = "auto"
    enable_progress_bar: bool = True
    weight_averaging: float = 0.0
    compile: bool = False
    test_curves: bool = False


@dataclass(frozen=True)
class Expert:
    """The expert who answers the rows that the model defers. Set `column`, `labels` or `classes`.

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
                raise InputError(
                    "expert.accuracy is only for a simulated expert. Use it with --expert.classes."
                )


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
            raise InputError("pu.negatives needs fully labelled data. Add --pu.labelled N.")

    @property
    def names(self) -> list[str]:
        """The names of the positive classes."""
        return list(map(str, self.positive if isinstance(self.positive, list) else [self.positive]))
