"""The `trainer` section of a config: the arguments of Lightning's Trainer, and a few of ours."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

from lightning import Trainer

from abstain.config import Config
from abstain.config.arguments import Signature
from abstain.config.live import TRAINER_KEY, find_live
from abstain.runtime.errors import parse_switch, require

TRAINER_DEFAULTS: Config = {
    "max_epochs": 200,
    "accelerator": "auto",
    "devices": 1,
    "precision": "auto",
    "enable_progress_bar": True,
}
_PRECISIONS = {
    "auto": "auto",
    "32": "32-true",
    "64": "64-true",
    "16": "16-mixed",
    "bf16": "bf16-mixed",
}
_BY_EPOCH = (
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
        _BY_EPOCH,
    ),
    "limit_test_batches": "A result always counts the whole test split.",
    "limit_predict_batches": "A result always counts the whole test split.",
    "use_distributed_sampler": "The loaders share each batch among the ranks themselves.",
    "default_root_dir": "Use --run_dir.",
}
_SWITCHES = ("compile", "test_curves")
AVERAGING = "weight_averaging"
_OPTIONAL = (TRAINER_KEY, AVERAGING, *_SWITCHES)  # ours, and in a config only once they are set
_OURS = ("precision", *_OPTIONAL)


@cache
def trainer_signature() -> Signature:
    return Signature(Trainer, "trainer", _REFUSED, others=_OURS)


def check_trainer(given: Config) -> Config:
    """Check the `trainer` section. Defaults stay out, or a new Lightning would change it."""
    precision = _PRECISIONS.get(str(given["precision"]), given["precision"])
    known = list(_PRECISIONS.values())
    require(precision in known, "trainer.precision", f"one of {', '.join(known)}", precision)
    checked = trainer_signature().check({key: given[key] for key in given if key not in _OURS})
    checked["precision"] = precision
    settings: Config = {key: checked[key] for key in given if key not in _OPTIONAL}
    if live := given.get(TRAINER_KEY):
        require(isinstance(live, dict), f"trainer.{TRAINER_KEY}", "left to abstain.fit", live)
        settings[TRAINER_KEY] = live
    settings |= {k: True for k in _SWITCHES if parse_switch(f"trainer.{k}", given.get(k, False))}

    if share := _share(given.get(AVERAGING) or 0):
        settings[AVERAGING] = share
    if str(settings["devices"]).removeprefix("-").isdecimal():
        settings["devices"] = int(settings["devices"])
    epochs, strategy = settings["max_epochs"], settings.get("strategy", "auto")
    require(epochs is not None and epochs > 0, "trainer.max_epochs", "at least 1", epochs)
    for key in ("limit_train_batches", "limit_val_batches", "accumulate_grad_batches"):
        if (value := settings.get(key)) is not None:
            require(value > 0, f"trainer.{key}", "above 0", value)
    if isinstance(strategy, str):
        scripted = ("auto", "ddp", "ddp_find_unused_parameters_true")
        require(strategy in scripted, "trainer.strategy", f"one of {', '.join(scripted)}", strategy)
    return settings


def _share(given: Any) -> float:
    share = math.nan
    with suppress(TypeError, ValueError):
        share = float(str(given))
    require(0 <= share <= 1, f"trainer.{AVERAGING}", "a share of the epochs, as 0.25 is", given)
    return share


def trainer_arguments(settings: Config) -> Config:
    """Return the Trainer's own arguments but `precision`, with callbacks and the like built."""
    named = {key: value for key, value in settings.items() if key not in _OURS}
    arguments = trainer_signature().instantiate(named)
    if TRAINER_KEY in settings:
        for key, parts in find_live("callbacks", TRAINER_KEY)().items():
            arguments[key] = [*listed(arguments.get(key)), *parts]
    return arguments


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
