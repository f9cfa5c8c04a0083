"""Building the objects of a run before it trains: its data, model, plan and decision policy."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

from lightning import seed_everything
from torch import Tensor

from abstain.config import Config
from abstain.config.arguments import build
from abstain.config.layers import BACKBONE_LR
from abstain.config.scorecard import is_scorecard
from abstain.config.sections import Mend, ModelParts
from abstain.config.slots import METHOD
from abstain.data.loader import derived_seed
from abstain.data.module import Corpus, DataModule
from abstain.data.own import Fold
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.ensembles.blend import Blend
from abstain.losses.deferral import Deferring
from abstain.losses.probing import BATCH_HOOKS, Sample
from abstain.losses.risks import Risk
from abstain.losses.scorecard import THRESHOLD, Scorecard
from abstain.losses.surrogate import Stage, overrides
from abstain.networks.convolutions import identity_init
from abstain.networks.encoders import PretrainedBackbone
from abstain.networks.heads import Predictor, SeparateRejector
from abstain.networks.hugging_face import TransformersBackbone, freeze_unused_weights
from abstain.networks.network import Network
from abstain.networks.text import PretrainedText
from abstain.runs.records import BlendRecord, ModelRecord, NetworkRecord
from abstain.runtime.errors import InputError, warn
from abstain.scoring.module import ScoringModule, method_cost, method_spec
from abstain.scoring.post_hoc import require_usable_as_rule
from abstain.tables.prices import prices_for
from abstain.training.extension import describe_extension
from abstain.training.optimizers import Optimizers
from abstain.training.origin import inherited_schema, load_initial_weights
from abstain.training.parts import make_optimizers, make_risk
from abstain.training.plan import Plan, make_plan
from abstain.training.scorecard import (
    UNDER_PRICES,
    fit_regressions,
    require_readable,
    set_predictors,
)

_WHITENING_PIXELS = 5000 * 32 * 32
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Setup:
    """The objects of one run.

    Args:
        trainer: the settings of Lightning's Trainer.
        prices: the costs for the model's classes, and for any class that only test rows have.
        policy: the kind of rule that the run will have. It is not fitted yet.
        guarded: whether the policy is to get a guard.
        first_length: the `max_epochs` of the run that this one extends.
        regressions: for a scorecard, the weights of each fold's logistic regression.
        rounded_edges: the bin edges that the model gets once it has trained, if they change.
    """

    data: DataModule
    model: ScoringModule
    plan: Plan
    risk: Risk
    optimizers: Optimizers
    trainer: Config
    seed: int
    prices: Prices
    policy: Policy
    guarded: bool
    notes: tuple[str, ...] = ()
    first_length: int | None = None
    regressions: Tensor | None = None
    rounded_edges: list[list[float]] | None = None

    def stages(self) -> list[Stage]:
        return self.plan.stages(self.model.surrogate)

    @property
    def variants(self) -> int:
        """The number of networks for each fold of an ensemble; 0 for any other model."""
        return self.model.network.variants if isinstance(self.model.network, Blend) else 0

    @property
    def is_logistic_regression(self) -> bool:
        """Whether it is a scorecard with no rejector, and so with no network left to train."""
        return self.regressions is not None and self.plan.rejector is None

    def members(self) -> list["Setup"]:
        """Return a setup for each network to train.

        That is this setup alone, or for an ensemble one for each network, with its fold's rows.
        """
        blend = self.model.network
        if not isinstance(blend, Blend):
            return [self]
        record = self.model.record.replace(scorer=self.model.network_record)
        folds = [
            Fold(self.data, number, derived_seed(self.seed, "fold", number))
            for number in range(len(self.data.corpus.folds))
        ]
        members = [
            replace(
                self,
                data=folds[number // self.variants],
                model=ScoringModule(record, cast(Network, network)),
            )
            for number, network in enumerate(blend.members)
        ]
        for number, member in enumerate(members):
            method = member.model.surrogate
            if isinstance(method, Scorecard):
                method.choose(method.variants[number % self.variants])
        return members

    def is_tiny(self) -> bool:
        """Return whether a step is too small to share among threads, which would mostly wait."""
        weights = sum(weight.numel() for weight in self.model.parameters())
        return self.data.small and weights * self.data.batch_size < 2**22

    def lengths(self) -> list[int]:
        """Return the epochs of each stage."""
        if not any(self.plan.trains) and not list(self.model.surrogate.parameters()):
            return [1]
        *earlier, last = self.stages()
        epochs = self.trainer["max_epochs"]
        shares = [stage.epochs * (self.first_length or epochs) for stage in earlier]
        return [max(1, round(share)) for share in (*shares, last.epochs * epochs)]


def set_up(config: Config, data: DataModule) -> Setup:
    """Read the data and build the model. Problems with either are raised here, before training."""
    corpus = data.corpus
    risk = make_risk(config)
    parts = ModelParts(**{k: x for k, x in config["model"].items() if not k.endswith("backbone")})
    schema = inherited_schema(config, data)
    _check_trainer(config["trainer"], corpus)
    _check_backbone(config, corpus)
    if is_scorecard(config):
        require_readable(schema)
    for key in ("whitening", "identity_init", "mirror"):
        if getattr(parts, key):
            schema.require_pixels(f"model.{key}")

    classes = [*schema.classes, *corpus.test_classes]
    prices = prices_for(Costs.of(config), classes, len(schema.classes))
    calibrated = prices.costs.needs_probabilities
    policy = Policy(
        replace(prices, classes=schema.classes),
        rule="expected_cost" if calibrated else "confidence",
        has_expert=corpus.expert is not None,
    )
    network = NetworkRecord(
        method=method_spec(config),
        cost=method_cost(config),
        backbone=config["model"]["backbone"],
        rejector_backbone=config["model"].get("rejector_backbone"),
        rejector_gap=parts.rejector_gap,
        whitening=parts.whitening,
        mirror=parts.mirror,
        headless=not data.legacy_reading,
        rows=len(corpus.targets),
    )

    def record_of(network: NetworkRecord) -> ModelRecord:
        scorer = _blend_record(network, parts, corpus, calibrated) if corpus.folds else network
        return ModelRecord(data=schema, scorer=scorer, post_hoc=parts.confidence)

    require_usable_as_rule(record_of(network), calibrated, true_labels=not corpus.estimated)
    plan = _plan(config, ModelRecord(data=schema, scorer=network), data, risk)
    network = network.replace(rejector=plan.rejector)
    example = None if schema.input_shape else next(data.sample_batches(_SAMPLE_ROWS)).inputs
    seed_everything(config["seed"], verbose=False)
    model = ScoringModule(record_of(network), example=example)
    if example is not None:
        built = cast(Network, model.network)
        widths = {"features": built.features, "rejector_features": built.rejector_features}
        model.record = record_of(network.replace(**widths))

    notes = list(corpus.notes)
    if data.noise:
        notes.append(str(data.noise))
    if corpus.expert is not None and not isinstance(model.surrogate, Deferring):
        notes.append(
            "This method trains as if the expert never erred. The reported cost does include the "
            "expert's mistakes."
        )
    if is_scorecard(config) and calibrated:
        notes.append(UNDER_PRICES)
    if "init_from" in config:
        notes.append(load_initial_weights(config, model))
    else:
        _initialise(model, parts, data)
    _freeze_unused(model, data)
    regressions = _start_scorecard(model, data) if is_scorecard(config) else None
    if "extend" in config:
        notes.append(describe_extension(config))
    return Setup(
        data,
        model,
        plan,
        risk,
        _optimizers(config, model),
        config["trainer"],
        config["seed"],
        prices,
        policy,
        guarded=parts.guard and (data.small or schema.tunes_text) and len(schema.input_shape) == 1,
        notes=tuple(notes),
        first_length=config.get("extended_after", [None])[0],
        regressions=regressions,
        rounded_edges=None if "init_from" in config else corpus.rounded_edges,
    )


def model_key(config: Config) -> str:
    """Return a key that is equal for runs whose setups differ at most in their optimizers."""
    return json.dumps(config | {"optimizer": BACKBONE_LR in config["optimizer"]})


def with_optimizers(setup: Setup, config: Config) -> Setup:
    """Return the setup of a run with the same `model_key`. The two share one model."""
    return replace(setup, optimizers=_optimizers(config, setup.model))


def set_up_members(configs: Sequence[Config], data: Sequence[DataModule]) -> list[Setup]:
    """Return what `set_up` gives for each run of a stack.

    Runs that differ only in their optimizer start from equal models, so one is built and copied.
    """
    built: dict[tuple[str, DataModule], Setup] = {}
    setups = []
    for config, module in zip(configs, data, strict=True):
        key = model_key(config), module
        if key not in built:
            built[key] = set_up(config, module)
            setups.append(built[key])
            continue
        first = built[key]
        record = first.model.record  # it is immutable, so the copy can share it
        model = deepcopy(first.model, {id(record): record})
        setups.append(with_optimizers(replace(first, model=model), config))
    return setups


def _start_scorecard(model: ScoringModule, data: DataModule) -> Tensor:
    """Start each network's predictor from its fold's logistic regression, and return those."""
    blend = cast(Blend, model.network)
    regressions = fit_regressions(blend, data)
    for variant in range(blend.variants):
        set_predictors(blend, regressions, variant)
    return regressions


def _optimizers(config: Config, model: ScoringModule) -> Optimizers:
    """Return the run's optimizers, with the backbones' weights if those have their own rate."""
    optimizers = make_optimizers(config)
    if BACKBONE_LR not in config["optimizer"]:
        return optimizers
    backbones = [part.backbone for part in model.modules() if isinstance(part, Predictor)]
    if "rejector_backbone" not in config["model"]:  # a separate rejector then has a second copy
        rejectors = [part for part in model.modules() if isinstance(part, SeparateRejector)]
        backbones += [rejector.network["backbone"] for rejector in rejectors]
    weights = frozenset(weight for backbone in backbones for weight in backbone.parameters())
    return replace(optimizers, backbone=weights)


def _blend_record(
    network: NetworkRecord, parts: ModelParts, corpus: Corpus, calibrated: bool
) -> BlendRecord:
    return BlendRecord(
        network=network,
        folds=len(corpus.folds),
        trees=parts.trees,
        random_forest=calibrated if parts.random_forest is None else parts.random_forest,
        boosting=parts.boosting,
        linear=parts.linear,
        kernel=parts.kernel,
        discriminant=parts.discriminant,
    )


def _plan(config: Config, record: ModelRecord, data: DataModule, risk: Risk) -> Plan:
    """Probe the method to plan its training.

    A method that needs more than the logits is probed on a throwaway network, built from `record`.
    """
    method = build(METHOD, method_spec(config), cost=method_cost(config))
    sample = None
    losses = [method, *(stage.loss for stage in method.stages())]
    if any(overrides(loss, hook) for loss in losses for hook in (*BATCH_HOOKS, "build_state")):
        batch = next(data.sample_batches(_SAMPLE_ROWS))._replace(risk=risk)
        model = ScoringModule(record, example=batch.inputs)
        method = model.surrogate
        last_epoch = config["trainer"]["max_epochs"] - 1
        sample = Sample(batch, cast(Network, model.network).features, last_epoch)
    classes = len(record.data.classes)
    mend = Mend(**config["mend"])
    rejector = config["model"]["rejector"]
    own_backbone = "rejector_backbone" in config["model"]
    has_rejectors = isinstance(method, Scorecard) and method.variants != [THRESHOLD]
    if is_scorecard(config) and not has_rejectors:
        # Logistic regression is the whole model, so nothing is left to train.
        return Plan([()], [False], None, None, [], per_sample=True)
    plan = make_plan(method, classes, mend, rejector, "freeze" in config, sample, own_backbone)
    if data.corpus.folds and (not plan.per_sample or overrides(method, "build_rejector")):
        raise InputError(
            f"an ensemble blends its members by their scores, and {type(method).__name__} needs "
            "more than those. Train one network with --data.folds 1."
        )
    return plan


def _initialise(model: ScoringModule, parts: ModelParts, data: DataModule) -> None:
    """Fit the whitening layer, apply identity initialisation and fetch pretrained weights."""
    if parts.whitening:
        standardise, whitening = cast(Any, model.network).preprocess
        _, height, width = data.corpus.schema.input_shape
        batches = data.sample_batches(max(1, _WHITENING_PIXELS // (height * width)))
        whitening.fit(standardise(batch.inputs) for batch in batches)
    if parts.identity_init and not identity_init(model):
        name = model.network_record.backbone["class_path"]
        warn(f"model.identity_init true has no effect on {name}, which has no convolution.")
    for part in model.modules():
        if isinstance(part, PretrainedBackbone):
            part.fetch()


def _freeze_unused(model: ScoringModule, data: DataModule) -> None:
    for part in model.modules():
        if isinstance(part, TransformersBackbone | PretrainedText):
            inputs = next(data.sample_batches(2)).inputs
            freeze_unused_weights(part, cast(Network, model.network).preprocess(inputs))


def _check_backbone(config: Config, corpus: Corpus) -> None:
    if corpus.folds and BACKBONE_LR in config["optimizer"]:
        raise InputError(
            "the networks of an ensemble learn at one rate. Leave out --optimizer.backbone_lr, or "
            "train one network with --data.folds 1."
        )
    if corpus.schema.tunes_text and config["model"]["backbone"]["class_path"] != "pretrained_text":
        raise InputError(
            "in fine-tuning, the text encoder is the backbone. Give --finetune true and no other "
            "backbone, and choose the model with --data.encoder."
        )


def _check_trainer(settings: Config, corpus: Corpus) -> None:
    if corpus.folds and (settings["devices"] != 1 or "compile" in settings):
        raise InputError(
            "an ensemble trains as one stack, on one device and without torch.compile. Leave out "
            "--trainer.devices and --trainer.compile, or train one network with --data.folds 1."
        )
    lacks_curves = corpus.folds or "test" in corpus.estimated or not len(corpus.splits.test)
    if (lacks_curves or corpus.test_classes) and "test_curves" in settings:
        raise InputError(
            "trainer.test_curves needs one network and true test labels of known classes. "
            "Leave it out."
        )
