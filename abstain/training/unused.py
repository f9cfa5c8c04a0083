"""Warning the user about each setting that has no effect on a run."""

from collections.abc import Collection, Iterator

import torch

from abstain.config import Config
from abstain.config.identity import ADDED, Settings, leaves
from abstain.config.live import shown_name
from abstain.config.sections import Augment, Mend, ModelParts, Wandb
from abstain.data.custom.module import CustomData
from abstain.ensembles import boosting, kernel
from abstain.ensembles.catalogue import suits_discriminant
from abstain.losses.surrogate import overrides
from abstain.runtime.errors import warn
from abstain.runtime.text import format_value
from abstain.training.optimizers import sets_rates
from abstain.training.setup import Setup

# Pairs of space-separated config keys and the reason why those keys have no effect.
Reasons = Iterator[tuple[str, str]]

_SECTIONS = {"model": ModelParts(), "mend": Mend(), "augment": Augment(), "wandb": Wandb()}
# A setting that has its value from here gets no warning.
_NEUTRAL = {
    **ADDED,
    **dict(leaves({name: vars(section) for name, section in _SECTIONS.items()}, ())),
    "data.val_size": 0.2,
    "data.test_size": 0.2,
    "trainer.sync_batchnorm": False,
    "trainer.benchmark": False,
}
# Our recipes set these for any run that can use them. So we warn only if the user has set them.
_SET_BY_RECIPES = (
    "mend.enabled",
    "model.rejector",
    "trainer.max_epochs",
    "optimizer.weight_decay",
    "lr_scheduler.max_lr",
    "model.guard",
    "model.trees",
    "model.boosting",
    "model.linear",
    "model.kernel",
    "model.discriminant",
    "model.identity_init",
    "optimizer.backbone_lr",
    "augment.",
    "wandb.",
    "trainer.benchmark",
)


def warn_of_unused(config: Config, asked: Collection[str], setup: Setup | None = None) -> None:
    """Warn of each setting that does nothing. `asked` holds the keys that the user has set.

    Without a `setup`, it finds only what the config alone shows.
    """
    settings = dict(leaves(config, ()))
    reasons = [*_schedule_reasons(settings), *_config_reasons(settings)]
    if setup:
        reasons.extend(_setup_reasons(setup))
    # Reversed, so that the first reason for a key overwrites any later one.
    reason_by_key = {key: reason for keys, reason in reversed(reasons) for key in keys.split()}
    for key, reason in reason_by_key.items():
        chosen = settings.get(key) not in (None, _NEUTRAL.get(key))
        if chosen and (key in asked or not key.startswith(_SET_BY_RECIPES)):
            warn(f"{key} {format_value(settings[key])} has no effect {reason}.")


def _schedule_reasons(settings: Settings) -> Reasons:
    name = settings["lr_scheduler"]
    if not (name and sets_rates(name)):
        return
    under = f"under {name}"
    yield "optimizer.lr optimizer.filter_lr", f"{under}. Set --lr_scheduler.max_lr instead"
    yield "lr_scheduler.epochs lr_scheduler.steps_per_epoch", "here. Set --trainer.max_epochs"
    if not settings.get("lr_scheduler.cycle_momentum", True):
        yield "lr_scheduler.base_momentum lr_scheduler.max_momentum", "with cycle_momentum false"
        return
    advice = "Add --lr_scheduler.cycle_momentum false"
    yield "optimizer.betas", f"{under}, but for its second value. {advice}"
    if settings["optimizer"] != "MuonAdamW":
        yield "optimizer.momentum", f"{under}. {advice}"


def _config_reasons(settings: Settings) -> Reasons:
    if not settings.get("mend.enabled"):
        yield "mend.cross_entropy mend.fade", "with the mend off. Add --mend.enabled true"
    elif not settings.get("mend.cross_entropy"):
        yield "mend.fade", "with mend.cross_entropy 0"
    if settings.get("model.rejector_backbone") and settings["model.rejector"] != "separate":
        yield "model.rejector", "beside model.rejector_backbone"
    if settings.get("init_from"):
        yield "model.identity_init", "with init_from"
    if not settings.get("wandb.enabled"):
        yield "wandb.project wandb.entity wandb.group wandb.timeout", "with W&B off"
    if settings.get("data.augment") is False:
        yield "augment.flip augment.translate augment.cutout", "with data.augment false"
    if settings["data"] in ("table", "images", "dataset"):
        if settings.get("data.folds", 1) > 1:
            yield "data.val_size", "with folds, which validate. Add --data.folds 1"
        if settings.get("data.test_path") or settings.get("data.test_dataset"):
            yield "data.test_size", "beside a separate test set"
        if settings.get("data.time_column"):
            yield "data.group_copies", "where time decides the split"
    if not (settings.get("trainer.logger") or settings.get("trainer.live.logger")):
        yield "trainer.log_every_n_steps", "without a trainer.logger"
    if not settings.get("trainer.gradient_clip_val"):
        yield "trainer.gradient_clip_algorithm", "without trainer.gradient_clip_val"
    if not any(
        settings.get(f"trainer.{key}") for key in ("callbacks", "live.callbacks", "max_time")
    ):
        yield "trainer.min_epochs", "where nothing stops training early"
    if settings.get("trainer.devices") == 1 and settings.get("trainer.num_nodes", 1) == 1:
        yield "trainer.sync_batchnorm", "on one device"
    if settings.get("trainer.accelerator") == "cpu":
        yield "trainer.benchmark", "on a CPU"


def _setup_reasons(setup: Setup) -> Reasons:
    method = shown_name(setup.model.network_record.method["class_path"])
    schema = setup.model.schema
    scorer = setup.model.record.scorer
    if setup.is_logistic_regression:
        yield (
            "trainer.max_epochs optimizer.weight_decay lr_scheduler.max_lr data.batch_size "
            "model.rejector_backbone model.rejector_gap",
            "where the scorecard is logistic regression alone",
        )
        if setup.policy.rule != "confidence":
            yield "method.candidates", "under costs that need probabilities"
    if not setup.data.corpus.folds:
        yield (
            "model.trees model.boosting model.linear model.kernel model.discriminant",
            "without the folds of an ensemble",
        )
    if schema.only_text:
        yield (
            "model.trees model.random_forest model.boosting model.discriminant",
            "where all columns are text",
        )
    elif setup.data.corpus.folds and not suits_discriminant(schema):
        yield "model.discriminant", "with so many classes and features"
    if len(schema.classes) > boosting.MOST_CLASSES:
        yield "model.boosting", f"with over {boosting.MOST_CLASSES} classes"
    if len(torch.cat(setup.data.corpus.splits[:2]).unique()) > kernel.MOST_ROWS:
        yield "model.kernel", f"with over {kernel.MOST_ROWS:,} rows to learn from"
    backbone_learns = any(weight.requires_grad for weight in setup.optimizers.backbone)
    if not (backbone_learns and any(setup.plan.trains)):
        yield "optimizer.backbone_lr", "where no weight of the backbone learns"
    if not setup.guarded:
        yield "model.guard", "where the inputs are neither a table nor frozen embeddings"
    if not (scorer.kind == "blend" and scorer.trees):
        yield "model.random_forest", "without the model.trees of an ensemble"
    if setup.plan.rejector is None:
        keys = "model.rejector model.rejector_backbone model.rejector_gap"
        yield keys, f"for {method}, which has no rejector"
    elif setup.plan.rejector == "scores":
        yield "model.rejector_gap", "for a rejector on the scores, which reads that gap already"
    elif not setup.model.network_record.rejector_backbone and overrides(
        setup.model.surrogate, "build_rejector"
    ):
        yield "model.rejector", f"for {method}, which builds its own"
    if isinstance(setup.data, CustomData):
        yield "augment.flip augment.translate augment.cutout", "on a DataModule of your own"
    if not any(setup.plan.may_collapse):
        yield "mend.enabled mend.cross_entropy mend.fade", f"for {method}, which needs no mend"
