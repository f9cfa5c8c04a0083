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
from abstain.losses.risks import Risk
from abstain.losses.surrogate import Stage
from abstain.models.convolutions import identity_init
from abstain.models.ensemble import Ensemble
from abstain.models.network import Network
from abstain.models.pretrained import Pretrained
from abstain.runs.model import Description, Model
from abstain.runtime.errors import InputError, warn
from abstain.training.optimizers import Optimizers
from abstain.training.parts import make_optimizers, make_risk
from abstain.training.plan import Plan, make_plan

_WHITENING_PIXELS = 5000 * 32 * 32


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
        folds = [Fold(self.data, n, derived_seed(self.data.seed, "fold", n)) for n in numbers]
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
        epochs = self.trainer["max_epochs"]
        return [max(1, round(stage.epochs * epochs)) for stage in self.stages()]


def set_up(config: Config, data: DataModule) -> Setup:
    """Read the data and build the model. Whatever is wrong with either shows here."""
    method, cost, trainer = config["method"], config["cost"], config["trainer"]
    settings = dict(config["model"])
    backbone, parts = settings.pop("backbone"), ModelParts(**settings)
    schema, folds = data.corpus.schema, len(data.corpus.folds)
    surrogate = build(METHOD, method, cost=cost)
    plan = make_plan(surrogate, len(schema.classes), Mend(**config["mend"]), parts.rejector)
    _check_trainer(trainer, data.corpus)
    for key in ("whitening", "identity_init", "mirror"):
        if getattr(parts, key):
            schema.require_pixels(f"model.{key}")

    seed_everything(config["seed"], verbose=False)
    extras = folds, parts.trees if folds else 0, parts.whitening, parts.mirror, data.revision > 1
    model = Model(Description(method, cost, backbone, plan.rejector, schema, *extras))
    if parts.whitening:
        _fit_whitening(model, data)
    if parts.identity_init and not identity_init(model):
        name = backbone["class_path"]
        name = backbone["class_path"]
        warn(f"model.identity_init true has no effect on {name}, which has no convolution.")
    for part in model.modules():
        if isinstance(part, Pretrained):
            part.fetch()
    return Setup(
        data, model, plan, make_risk(config), make_optimizers(config), trainer, config["seed"]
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


def _fit_whitening(model: Model, data: DataModule) -> None:
    standardise, whitening = cast(Any, model.network).preprocess
    _, height, width = data.corpus.schema.input_shape
    rows = data.corpus.splits.train[: max(1, _WHITENING_PIXELS // (height * width))]
    whitening.fit(standardise(each.cpu()) for each in data.read(list(rows.split(256)), False))
