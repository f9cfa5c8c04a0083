"""`abstain fit` as a function."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from abstain.api.objects import Objects
from abstain.api.run import FinishedRun, Folder
from abstain.config.identity import default_folder
from abstain.config.imports import named_modules
from abstain.config.resolve import users_keys
from abstain.runtime.errors import InputError, for_python, require, reworded
from abstain.runtime.process import isolated
from abstain.scores.config import resolve_scores
from abstain.scores.fit import fit_scores
from abstain.training import fit as training
from abstain.training.origin import config_of
from abstain.training.trainer import make_trainer

DEFAULT_CONFIG = "plain"


def fit(
    config: Folder | None = None,
    *,
    method: Any = None,
    backbone: Any = None,
    data: Any = None,
    cost: float | None = None,
    costs: Any = None,
    callbacks: Any = None,
    logger: Any = None,
    init_from: Folder | None = None,
    freeze: str | None = None,
    extend: Folder | None = None,
    run_dir: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> FinishedRun:
    """Train a run, or resume or just open it, as `abstain fit` does, and return it.

    A method or backbone that is an object is copied. The trained ones are in `run.model`.

    Args:
        config: a config's name or file. By default "plain", or that of the run to `extend`.
        method: a name, a `Surrogate`, whose cost is the run's, or a class or function of `cost`.
        backbone: a name, an `nn.Module` that gives features, or a class or function that makes one.
        data: a name, a `LightningDataModule`, a `Dataset`, or a class or function that makes one.
        cost: the price of an abstention, where a wrong answer costs 1.
        costs: in its place, `Costs` or the path of their file.
        callbacks: Lightning's, as objects or class paths.
        logger: likewise.
        init_from: a finished run, whose weights to start from.
        freeze: "predictor", to train only a rejector on those weights.
        extend: a finished run, to take to a higher "trainer.max_epochs".
        run_dir: by default a folder in runs/, named after the settings.
        overrides: any keys of the config, such as `{"trainer.max_epochs": 20}`.

    Example:
        >>> run = fit("vehicle", method=Mine(0.2), backbone=net)  # doctest: +SKIP
        >>> run.result["test"]["abstention_loss"]  # doctest: +SKIP
    """
    parts = {
        "method": method,
        "model.backbone": backbone,
        "data": data,
        "cost": cost,
        "costs": costs,
    }
    origin = {"init_from": init_from, "freeze": freeze, "extend": extend}
    objects = Objects()
    with reworded(for_python), isolated(), objects.handed_in():
        flags = objects.flags(settings_of_call(parts | origin, overrides))
        trainer = objects.trainer_flags(callbacks, logger)
        asked = flags | trainer if callbacks or logger else flags
        if config and (scores := resolve_scores(config_name(config), asked)):
            folder = Path(run_dir or default_folder(config_name(config), scores))
            fit_scores(scores, folder)
            return FinishedRun(folder, objects, [])
        flags |= trainer
        stored = config is None and flags.get("extend")
        name = config_of(flags["extend"]) if stored else config_name(config)
        resolved, folder = training.find_run(name, flags, Path(run_dir) if run_dir else None)
        several = make_trainer(resolved["trainer"]).world_size > 1
        if several and not hasattr(sys.modules["__main__"], "__file__"):
            raise InputError(
                "several devices need a script, which Lightning starts once for each. Move this "
                "call into one, or leave out trainer.devices."
            )
        training.fit(resolved, folder, list(flags) if stored else users_keys(name, flags))
        if several and torch.distributed.is_initialized():
            torch.distributed.barrier()  # until rank 0 has written the result
    return FinishedRun(folder, objects, list(named_modules(resolved)))


def config_name(config: Any) -> str:
    kind = "a config's name or file. Give objects by keyword, as method=..."
    require(isinstance(config, str | os.PathLike | None), "config", kind, type(config).__name__)
    return os.fspath(config or DEFAULT_CONFIG)


def settings_of_call(arguments: Mapping[str, Any], overrides: Any) -> dict[str, Any]:
    """Join the arguments that were given with the overrides."""
    sound = isinstance(overrides, Mapping | None) and all(
        isinstance(k, str) for k in overrides or ()
    )
    require(sound, "overrides", 'a dict such as {"trainer.max_epochs": 20}', overrides)
    given = {key: value for key, value in arguments.items() if value is not None}
    if both := given.keys() & (overrides or {}):
        raise InputError(f"{min(both)} is given twice. Leave one out.")
    return given | dict(overrides or {})
