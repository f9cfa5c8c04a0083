"""`abstain fit` as a function."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.api.handed import HandedObjects
from abstain.api.run import FinishedRun, Folder, optional_path
from abstain.config import Config
from abstain.config.identity import default_folder
from abstain.config.imports import named_modules
from abstain.config.scores import is_scores_config, resolve_scores
from abstain.config.slots import ANSWERS
from abstain.deploy.answers.fit import fit_answers
from abstain.deploy.fit_scores import fit_scores
from abstain.runs.records import Command
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, caller_wording, is_command, require
from abstain.runtime.process import importing_torch, training_context

DEFAULT_CONFIG = "plain"


@dataclass(frozen=True)
class PlannedRun:
    """A call to `fit`, resolved. `command` is None for a run from scores, which trains nothing."""

    config: Config
    folder: Path
    objects: HandedObjects
    command: Command | None = None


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
    """Train a model, as `abstain fit` does, and return the run.

    If the run's folder already holds this run, training resumes there. A finished run is only
    opened. Any argument that you leave out comes from the config.

    A method or backbone with other initial weights makes another run, in a folder of its own. On
    several devices, `fit` asks you to name that folder. If you name the `run_dir` of a run from
    other initial weights, that run is resumed or opened, with a warning.

    A method or backbone that you pass is copied, so your object stays unchanged. The trained copies
    are `run.model.method` and `run.model.backbone`. Your random state, number of threads and signal
    handlers are restored afterwards, and an interrupt reaches your own handler.

    To train on several devices, call `fit` from a script. Lightning starts the script once for each
    device, and `fit` returns the run in every process.

    Args:
        config: a config's name or file. The default is "plain". With `extend`, the default is the
            config of that run.
        method: a method's short name, a `Surrogate`, or a class or function that makes one from
            `cost`. A `Surrogate` object also sets the run's cost.
        backbone: a backbone's short name, an `nn.Module` that returns features, or a class or
            function that makes one. A model from `transformers` works as it is. An object starts
            from its current weights, whereas a class or function is called after seeding. If your
            object cannot be copied, for example because it holds a lock, pass a function.
        data: a data set's short name, a `LightningDataModule`, a `Dataset`, the class of either, or
            a function that makes a DataModule. Hugging Face's `Dataset` and `DatasetDict` work too.
        cost: the price of an abstention, where a wrong answer costs 1.
        costs: a `Costs` object or the path of a costs file, to use instead of `cost`.
        callbacks: one Lightning callback or a list, as objects or class paths. Each stage of
            training gets a callback in the state in which you first passed it. If you change the
            callbacks, `fit` starts a new run.
        logger: one Lightning logger or a list, as objects or class paths.
        init_from: a finished run, from whose weights training starts.
        freeze: pass "predictor" to keep the weights from `init_from`, and train only a rejector.
        extend: a finished run, whose training continues up to a higher "trainer.max_epochs".
        run_dir: the run's folder. The default is a folder in runs/, named after the settings.
        overrides: values for any keys of the config, such as `{"trainer.max_epochs": 20}`. The keys
            "optimizer" and "lr_scheduler" also take a class, or a function whose argument is
            `params` or `optimizer`.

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
    settings = settings_of_call(parts | origin, overrides)
    with plan_run(config, settings, run_dir, callbacks, logger) as planned:
        folder = carry_out(planned)
    return FinishedRun(folder, planned.objects, list(named_modules(planned.config)))


@contextmanager
def plan_run(
    config: Folder | None,
    settings: Mapping[str, Any],
    run_dir: Folder | None,
    callbacks: Any = None,
    logger: Any = None,
) -> Iterator[PlannedRun]:
    """Resolve a call to its config and its folder. Within the context, it can be carried out."""
    with caller_wording():
        name = config_name(config)
        if config and is_scores_config(name, settings):
            objects = HandedObjects()
            unusable = {"trainer": "given"} if callbacks or logger else {}
            flags = {key: objects.plain(key, value) for key, value in settings.items()}
            resolved = resolve_scores(name, flags | unusable)
            yield PlannedRun(resolved, Path(run_dir or default_folder(name, resolved)), objects)
            return

        with importing_torch():
            from abstain.api.callbacks import TrainerParts
            from abstain.api.objects import Objects
            from abstain.training import commands, origin, unused
            from abstain.training import fit as _  # noqa: F401  so that all is imported here
            from abstain.training.initial_weights import folder_for_weights
        live = Objects([run_dir, settings.get("extend")])
        with training_context(), live.handed_in(), TrainerParts(callbacks, logger) as parts:
            flags = live.flags(settings)
            if not is_command():
                parts.register_with(live)
                flags |= parts.flags(live.stored_runs(), run_dir, flags.get("extend"))
            if config is None and flags.get("extend"):
                name = origin.config_of(flags["extend"])
                command = Command(recipes=[], keys=list(flags))
            else:
                command = commands.command_of(name, flags)
            resolved, folder = commands.find_run(name, flags, optional_path(run_dir))
            if "extend" in resolved:
                weights = Run(Path(resolved["extend"])).record().initial_weights
            else:
                weights = live.initial_weights()
            if weights:
                command = command.replace(initial_weights=weights)
                folder = folder_for_weights(resolved, folder, weights, is_named=bool(run_dir))
            if is_command():  # which may stop at printing the config
                unused.warn_of_unused(resolved, command.keys)
            yield PlannedRun(resolved, folder, live, command)


def carry_out(planned: PlannedRun) -> Path:
    """Train or calibrate the run, or resume it, and return its folder."""
    if planned.command is None:
        is_answers = planned.config["data"]["class_path"] == ANSWERS
        fit_untrained = fit_answers if is_answers else fit_scores
        fit_untrained(planned.config, planned.folder)
        return planned.folder

    import torch

    from abstain.training.fit import fit as train
    from abstain.training.trainer import make_trainer

    # A command's other ranks just end. In a script, each of them goes on with the run.
    shares_script = not is_command() and make_trainer(planned.config["trainer"]).world_size > 1
    if shares_script and not hasattr(sys.modules["__main__"], "__file__"):
        raise InputError(
            "training on several devices needs a script, because Lightning starts the script again "
            "for each device. Move this call into a script, or leave out trainer.devices."
        )
    train(planned.config, planned.folder, planned.command)
    folders = [planned.folder]
    if shares_script and torch.distributed.is_initialized():
        # A live object may differ between ranks, as one that holds the time does. Only rank 0's
        # folder is written, so the other ranks wait here for its name.
        torch.distributed.broadcast_object_list(folders)
    return folders[0]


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
