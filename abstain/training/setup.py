"""All that a run is made of before it trains."""

from dataclasses import dataclass, replace
from typing import Any, cast

from lightning import seed_everything

from abstain.config import Config
from abstain.config.arguments import build
from abstain.config.sections import Mend, ModelParts
from abstain.config.slots import METHOD
from abstain.data.loader import derived_seed
from abstain.data.module import Corpus, DataModule
from abstain.data.own import Fold
from abstain.decisions.costs import Costs, Prices
from abstain.ensemble.blend import Ensemble
from abstain.losses.deferral import Deferring
from abstain.losses.probing import Sample
from abstain.losses.risks import Risk
from abstain.losses.surrogate import Stage, overrides
from abstain.networks.convolutions import identity_init
from abstain.networks.network import Network
from abstain.networks.pretrained import Pretrained
from abstain.runs.model import Description, Model, check_confidence, method_cost
from abstain.runtime.errors import InputError, warn
from abstain.tables.prices import prices_for
from abstain.training.extension import describe_extension
from abstain.training.optimizers import Optimizers
from abstain.training.origin import inherited_schema, load_initial_weights
from abstain.training.parts import make_optimizers, make_risk
from abstain.training.plan import Plan, make_plan

_WHITENING_PIXELS = 5000 * 32 * 32
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Setup:
    """The objects of one run. `trainer` holds the settings of Lightning's Trainer."""

    data: DataModule
    model: Model
    plan: Plan
    risk: Risk
    optimizers: Optimizers
    trainer: Config
    seed: int
    prices: Prices
    notes: tuple[str, ...] = ()
    first_length: int | None = None  # the `max_epochs` of the run that this one extends

    def stages(self) -> list[Stage]:
        return self.plan.stages(self.model.surrogate)

    @property
    def variants(self) -> int:
        """The number of networks for each fold of an ensemble; 0 for any other model."""
        return self.model.network.variants if isinstance(self.model.network, Ensemble) else 0

    def members(self) -> list["Setup"]:
        """Return what trains: itself, or its ensemble's networks, each with its fold's rows."""
        if not isinstance(ensemble := self.model.network, Ensemble):
            return [self]
        numbers, lone = range(len(self.data.corpus.folds)), replace(self.model.description, folds=0)
        folds = [Fold(self.data, n, derived_seed(self.seed, "fold", n)) for n in numbers]
        return [
            replace(self, data=folds[n // self.variants], model=Model(lone, cast(Network, network)))
            for n, network in enumerate(ensemble.members)
        ]

    def is_tiny(self) -> bool:
        """Return whether a step is too small to share among threads, which would mostly wait."""
        weights = sum(each.numel() for each in self.model.parameters())
        return self.data.small and weights * self.data.batch_size < 2**22

    def lengths(self) -> list[int]:
        """Return the epochs of each stage."""
        if not any(self.plan.trains) and not list(self.model.surrogate.parameters()):
            return [1]
        *earlier, last = self.stages()
        epochs = self.trainer["max_epochs"]
        shares = [each.epochs * (self.first_length or epochs) for each in earlier]
        return [max(1, round(share)) for share in (*shares, last.epochs * epochs)]


def set_up(config: Config, data: DataModule) -> Setup:
    """Read the data and build the model. Whatever is wrong with either shows here."""
    corpus, trainer, risk = data.corpus, config["trainer"], make_risk(config)
    settings = dict(config["model"])
    backbone, parts = settings.pop("backbone"), ModelParts(**settings)
    schema, folds = inherited_schema(config, corpus), len(corpus.folds)
    _check_trainer(trainer, corpus)
    for key in ("whitening", "identity_init", "mirror"):
        if getattr(parts, key):
            schema.require_pixels(f"model.{key}")
    classes = [*schema.classes, *corpus.test_classes]
    prices = prices_for(Costs.of(config), classes, len(schema.classes))
    description = Description(
        *(config["method"], method_cost(config), backbone, None, schema),
        folds=folds,
        trees=parts.trees if folds else 0,
        random_forest=prices.costs.decides if parts.random_forest is None else parts.random_forest,
        boosting=parts.boosting if folds else 0,
        linear=parts.linear and bool(folds),
        kernel=parts.kernel and bool(folds),
        discriminant=parts.discriminant and bool(folds),
        whitening=parts.whitening,
        mirror=parts.mirror,
        headless=data.revision > 1,
        rows=len(corpus.targets),
        costs=prices.costs.to_dict() if "costs" in config else None,
        calibrated=prices.costs.decides,
        expert=corpus.expert is not None,
        confidence=parts.confidence,
        guard=parts.guard and data.small and len(schema.input_shape) == 1,
    )
    check_confidence(description, exact=not corpus.estimated)
    plan = _plan(config, description, data, risk)
    example = None if schema.input_shape else next(data.sample_batches(_SAMPLE_ROWS)).inputs

    seed_everything(config["seed"], verbose=False)
    model = Model(replace(description, rejector=plan.rejector), example=example)
    if example is not None:
        features = cast(Network, model.network).features
        model.description = replace(model.description, features=features)
    notes = [*corpus.notes, *([str(data.noise)] if data.noise else [])]
    if corpus.expert is not None and not isinstance(model.surrogate, Deferring):
        notes.append("This method takes the expert for flawless. Its cost counts their mistakes.")
    if "init_from" in config:
        notes.append(load_initial_weights(config, model))
    else:
        _initialise(model, parts, data)
    if "extend" in config:
        notes.append(describe_extension(config))
    optimizers, first = make_optimizers(config), config.get("extended_after", [None])[0]
    seed = config["seed"]
    return Setup(data, model, plan, risk, optimizers, trainer, seed, prices, tuple(notes), first)


def _plan(config: Config, description: Description, data: DataModule, risk: Risk) -> Plan:
    """Probe the method. One that needs more than scores is tried with a throwaway model."""
    method, sample = build(METHOD, description.method, cost=description.cost), None
    losses = [method, *(stage.loss for stage in method.stages())]
    if any(overrides(loss, hook) for loss in losses for hook in ("objective", "build_state")):
        batch = next(data.sample_batches(_SAMPLE_ROWS))._replace(risk=risk)
        model = Model(replace(description, folds=0), example=batch.inputs)
        features = cast(Network, model.network).features
        method, sample = (
            model.surrogate,
            Sample(batch, features, config["trainer"]["max_epochs"] - 1),
        )
    classes, mend = len(description.data.classes), Mend(**config["mend"])
    plan = make_plan(method, classes, mend, config["model"]["rejector"], "freeze" in config, sample)
    if description.folds and (not plan.per_sample or overrides(method, "build_rejector")):
        raise InputError(
            f"an ensemble blends its members by their scores, and {type(method).__name__} needs "
            "more than those. Train one network with --data.folds 1."
        )
    return plan


def _initialise(model: Model, parts: ModelParts, data: DataModule) -> None:
    if parts.whitening:
        standardise, whitening = cast(Any, model.network).preprocess
        _, height, width = data.corpus.schema.input_shape
        batches = data.sample_batches(max(1, _WHITENING_PIXELS // (height * width)))
        whitening.fit(standardise(batch.inputs) for batch in batches)
    if parts.identity_init and not identity_init(model):
        name = model.description.backbone["class_path"]
        warn(f"model.identity_init true has no effect on {name}, which has no convolution.")
    for part in model.modules():
        if isinstance(part, Pretrained):
            part.fetch()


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
