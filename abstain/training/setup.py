"""All that a run is made of before it trains."""

from dataclasses import dataclass, replace
from typing import Any, cast

from lightning import seed_everything

from abstain.data.loader import derived_seed
from abstain.data.module import DataModule
from abstain.data.own import Fold
from abstain.errors import InputError, warn
from abstain.losses.surrogate import Stage
from abstain.models.convolutions import identity_init
from abstain.models.ensemble import Ensemble
from abstain.models.network import Network
from abstain.models.pretrained import Pretrained
from abstain.runs.model import Description, Model
from abstain.specs.arguments import build
from abstain.specs.slots import METHOD
from abstain.training.config import Config
from abstain.training.plan import Plan, make_plan

_WHITENING_PIXELS = 5000 * 32 * 32


@dataclass(frozen=True)
class Setup:
    config: Config
    data: DataModule
    plan: Plan
    model: Model

    def stages(self) -> list[Stage]:
        return self.plan.stages(self.model.surrogate)

    @property
    def variants(self) -> int:
        """For each fold of an ensemble; 0 for any other model."""
        return self.model.network.variants if isinstance(self.model.network, Ensemble) else 0

    def members(self) -> list["Setup"]:
        """What trains: itself, or the networks of its ensemble, each with the rows of its fold."""
        if not isinstance(ensemble := self.model.network, Ensemble):
            return [self]
        numbers, lone = range(len(self.data.corpus.folds)), replace(self.model.description, folds=0)
        folds = [Fold(self.data, n, derived_seed(self.data.seed, "fold", n)) for n in numbers]
        return [
            replace(self, data=folds[n // self.variants], model=Model(lone, cast(Network, network)))
            for n, network in enumerate(ensemble.members)
        ]

    def is_tiny(self) -> bool:
        """Too small a step to share among threads, which on a busy machine wait for each other."""
        weights = sum(each.numel() for each in self.model.parameters())
        return self.data.small and weights * self.data.batch_size < 2**22

    def lengths(self) -> list[int]:
        """The epochs of each stage."""
        epochs = self.config["trainer"]["max_epochs"]
        return [max(1, round(stage.epochs * epochs)) for stage in self.stages()]


def set_up(config: Config, data: DataModule) -> Setup:
    """Reads the data. What can be wrong with it, the method or the backbone shows here."""
    schema, method, cost = data.corpus.schema, config["method"], config["cost"]
    plan = make_plan(build(METHOD, method, cost=cost), len(schema.classes), config)
    seed_everything(config["seed"], verbose=False)
    backbone, folds = config["model"]["backbone"], len(data.corpus.folds)
    if folds and (config["trainer"]["devices"] != 1 or "compile" in config["trainer"]):
        raise InputError(
            "an ensemble trains as one stack, on one device and without torch.compile. Leave out "
            "--trainer.devices and --trainer.compile, or train one network with --data.folds 1."
        )
    lacks_curves = folds or "test" in data.corpus.estimated or not len(data.corpus.splits.test)
    if lacks_curves and "test_curves" in config["trainer"]:
        raise InputError(
            "trainer.test_curves needs one network and a test split with true labels. Leave it out."
        )
    trees = config["model"].get("trees", 0) if folds else 0
    for key in {"whitening", "identity_init", "mirror"} & config["model"].keys():
        schema.require_pixels(f"model.{key}")
    parts = {key: key in config["model"] for key in ("whitening", "mirror")}
    model = Model(Description(method, cost, backbone, plan.rejector, schema, folds, trees, **parts))
    if "whitening" in config["model"]:
        _fit_whitening(model, data)
    if "identity_init" in config["model"] and not identity_init(model):
        warn(f"model.identity_init has no effect: {backbone['class_path']} has no convolution.")
    for part in model.modules():
        if isinstance(part, Pretrained):
            part.fetch()
    return Setup(config, data, plan, model)


def _fit_whitening(model: Model, data: DataModule) -> None:
    standardise, whitening = cast(Any, model.network).preprocess
    _, height, width = data.corpus.schema.input_shape
    rows = data.corpus.splits.train[: max(1, _WHITENING_PIXELS // (height * width))]
    whitening.fit(standardise(each.cpu()) for each in data.read(list(rows.split(256)), False))
