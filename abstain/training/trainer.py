"""From a config's `trainer` to Lightning's Trainer."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from abstain.config import Config
from abstain.config.trainer import TRAINER_DEFAULTS, trainer_arguments
from abstain.runtime.errors import InputError
from abstain.training.callbacks.stopping import Stopping

_HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")


def make_trainer(
    settings: Config, callbacks: Sequence[Callback] = (), plugins: Sequence[Any] = (), **fixed: Any
) -> Trainer:
    """Make a Trainer with the user's settings and callbacks, and these besides."""
    arguments = trainer_arguments(settings)
    callbacks = [Stopping(), *callbacks, *_listed(arguments.pop("callbacks", None))]
    plugins = [*plugins, *(_listed(arguments.pop("plugins", None)) or _environment())]
    quiet = {"logger": False, "enable_model_summary": False}
    arguments = {**quiet, **arguments, **fixed}
    arguments |= {
        "enable_progress_bar": False,  # Lightning's writes to stdout, and knows only one stage
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
    }
    try:
        precision = settings["precision"]
        if precision == "auto":
            precision = _fastest_precision(settings["accelerator"])
        return Trainer(**arguments, precision=precision, callbacks=callbacks, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise misconfigured(error) from None


def misconfigured(error: Exception) -> InputError:
    cause = " ".join(str(error).split()).rstrip(".!")
    return InputError(f"trainer: {cause}. Check the --trainer flags.")


def make_evaluator(settings: Config) -> Trainer:
    """Make a Trainer for scoring, on the same hardware and in float32."""
    hardware = {key: settings[key] for key in _HARDWARE if key in settings}
    return make_trainer({**TRAINER_DEFAULTS, **hardware, "precision": "32-true"})


def describe_hardware(trainer: Trainer, stack: int) -> Config:
    device = trainer.strategy.root_device
    processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    names = {"cuda": lambda: torch.cuda.get_device_name(device), "cpu": lambda: processor}
    return {
        "accelerator": device.type,
        "name": names.get(device.type, lambda: device.type)(),
        "devices": trainer.world_size,
        "threads": torch.get_num_threads(),
        "precision": trainer.precision,
        "stack": stack,
    }


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _environment() -> list[Any]:
    """Return the Slurm plugin, if any. In a job of one task, Lightning starts the ranks itself."""
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in os.environ:
        return []
    if os.environ.get("SLURM_NTASKS") == "1":
        return [LightningEnvironment()]
    return [SLURMEnvironment(auto_requeue=False)]


def _fastest_precision(accelerator: str) -> Any:
    if accelerator in ("auto", "gpu", "cuda") and CUDAAccelerator.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    on_cpu = accelerator == "cpu" or not torch.backends.mps.is_available()
    return "bf16-mixed" if on_cpu and torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
