"""The `trainer` section of a config: the arguments of Lightning's Trainer, and a few of ours."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

from lightning import Trainer

from abstain.config import Config
from abstain.config.arguments import Signature
from abstain.config.live import CALLBACKS_KEY, TRAINER_KEY, find_live, is_live
from abstain.config.sections import TrainerOptions
from abstain.runtime.errors import parse_switch, require

_PRECISIONS = {
    "auto": "auto",
    "32": "32-true",
    "64": "64-true",
    "16": "16-mixed",
    "bf16": "bf16-mixed",
}
_WHOLE_EPOCHS_HINT = (
    "A run validates and saves after every epoch. "
    "To shorten it, use --trainer.max_epochs and --trainer.limit_train_batches."
)
_REFUSED = {
    **dict.fromkeys(
        (
            "max_steps",
            "min_steps",
            "fast_dev_run",
            "overfit_batches",
            "barebones",
            "val_check_interval",
            "check_val_every_n_epoch",
            "num_sanity_val_steps",
            "enable_checkpointing",
        ),
        _WHOLE_EPOCHS_HINT,
    ),
    "limit_test_batches": "A result always counts the whole test split.",
    "limit_predict_batches": "A result always counts the whole test split.",
    "use_distributed_sampler": "The loaders share each batch among the ranks themselves.",
    "default_root_dir": "Use --run_dir.",
}
_SWITCHES = ("compile", "test_curves")
AVERAGING = "weight_averaging"
# Keys that abstain adds to Lightning's. A config holds them only if they are set.
_OPTIONAL = (TRAINER_KEY, CALLBACKS_KEY, AVERAGING, *_SWITCHES)
_ABSTAIN_KEYS = ("precision", *_OPTIONAL)
TRAINER_DEFAULTS: Config = {
    key: default for key, default in vars(TrainerOptions()).items() if key not in _OPTIONAL
}


@cache
def trainer_signature() -> Signature:
    return Signature(Trainer, "trainer", _REFUSED, others=_ABSTAIN_KEYS)


def check_trainer(section: Config) -> Config:
    """Validate the `trainer` section, and return it with normalised values.

    Lightning's defaults are not filled in, because an upgrade of Lightning would then change the
    config.
    """
    precision = _PRECISIONS.get(str(section["precision"]), section["precision"])
    precisions = list(_PRECISIONS.values())
    require(
        precision in precisions, "trainer.precision", f"one of {', '.join(precisions)}", precision
    )
    lightning_settings = {key: section[key] for key in section if key not in _ABSTAIN_KEYS}
    checked = trainer_signature().check(lightning_settings)
    checked["precision"] = precision
    settings: Config = {key: checked[key] for key in section if key not in _OPTIONAL}
    live = section.get(TRAINER_KEY)
    if live:
        require(isinstance(live, dict), f"trainer.{TRAINER_KEY}", "left to abstain.fit", live)
        settings[TRAINER_KEY] = live
    callbacks = section.get(CALLBACKS_KEY)
    if callbacks:
        require(is_live(callbacks), f"trainer.{CALLBACKS_KEY}", "left to abstain.fit", callbacks)
        settings[CALLBACKS_KEY] = callbacks
    for key in _SWITCHES:
        if parse_switch(f"trainer.{key}", section.get(key, False)):
            settings[key] = True

    share = _averaging_share(section.get(AVERAGING) or 0)
    if share:
        settings[AVERAGING] = share
    if str(settings["devices"]).removeprefix("-").isdecimal():
        settings["devices"] = int(settings["devices"])
    epochs = settings["max_epochs"]
    require(epochs is not None and epochs > 0, "trainer.max_epochs", "at least 1", epochs)
    for key in ("limit_train_batches", "limit_val_batches", "accumulate_grad_batches"):
        value = settings.get(key)
        if value is not None:
            require(value > 0, f"trainer.{key}", "above 0", value)
    strategy = settings.get("strategy", "auto")
    if isinstance(strategy, str):
        supported = ("auto", "ddp", "ddp_find_unused_parameters_true")
        require(
            strategy in supported, "trainer.strategy", f"one of {', '.join(supported)}", strategy
        )
    return settings


def _averaging_share(value: Any) -> float:
    """Parse `trainer.weight_averaging`, which is a share of the epochs."""
    share = math.nan
    with suppress(TypeError, ValueError):
        share = float(str(value))
    require(0 <= share <= 1, f"trainer.{AVERAGING}", "a share of the epochs, as 0.25 is", value)
    return share


def trainer_arguments(settings: Config) -> Config:
    """Return the arguments for Lightning's Trainer, except `precision`.

    Callbacks, loggers and other objects that the settings name are built.
    """
    lightning_settings = {key: value for key, value in settings.items() if key not in _ABSTAIN_KEYS}
    arguments = trainer_signature().instantiate(lightning_settings)
    if TRAINER_KEY in settings:
        for key, parts in find_live("callbacks", TRAINER_KEY)().items():
            arguments[key] = [*listed(arguments.get(key)), *parts]
    return arguments


def listed(value: Any) -> list[Any]:
    """Return a value as a list: a list's or tuple's items, a single item, or nothing if falsy."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value] if value else []
