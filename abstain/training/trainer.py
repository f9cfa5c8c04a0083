"""Building Lightning's Trainer from the `trainer` section of a config."""

import os
from collections.abc import Sequence
from typing import Any, cast

import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from abstain.config import Config
from abstain.config.trainer import TRAINER_DEFAULTS, listed, trainer_arguments
from abstain.runtime.errors import InputError
from abstain.runtime.process import set_rank
from abstain.training.callbacks.stopping import Stopping

_HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")


def make_trainer(
    settings: Config, callbacks: Sequence[Callback] = (), plugins: Sequence[Any] = (), **fixed: Any
) -> Trainer:
    """Make a Trainer from the user's settings, with `callbacks` and `plugins` added to the user's.

    The `fixed` arguments override the settings.
    """
    arguments = trainer_arguments(settings)
    callbacks = [Stopping(), *callbacks, *listed(arguments.pop("callbacks", None))]
    plugins = [*plugins, *listed(arguments.pop("plugins", None))]
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += _environment(settings)
    if arguments.get("sync_batchnorm") and not any(isinstance(x, LayerSync) for x in plugins):
        plugins.append(SyncBatchNorm())
    quiet = {"logger": False, "enable_model_summary": False}
    arguments = {**quiet, **arguments, **fixed}
    arguments |= {
        "enable_progress_bar": False,  # Lightning's writes to stdout, and knows only one stage
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
    }
    try:
        precision = settings["precision"]
        if precision == "auto":
            precision = _fastest_precision(settings["accelerator"])
        trainer = Trainer(**arguments, precision=precision, callbacks=callbacks, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise misconfigured(error) from None
    set_rank(trainer.global_rank)
    cast(Any, rank_zero_only).rank = trainer.global_rank  # else guessed from the environment
    return trainer


class SyncBatchNorm(TorchSyncBatchNorm):
    """Synchronises batch norm, and keeps the activation that timm's layers hold within them."""

    def apply(self, model: Any) -> Any:
        layers = list(model.network.modules())
        if not any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in layers):
            convert: Any = torch.nn.SyncBatchNorm.convert_sync_batchnorm
            if any(type(layer).__module__.startswith("timm.") for layer in layers):
                from timm.layers import convert_sync_batchnorm as convert
            convert(model.network)
        return model

    def revert(self, model: Any) -> Any:
        return model  # outside training, the layers work as plain ones do


def misconfigured(error: Exception) -> InputError:
    """Turn Lightning's error about a Trainer setting into an `InputError`."""
    cause = " ".join(str(error).split()).rstrip(".!")
    return InputError(f"trainer: {cause}. Check the --trainer flags.")


def make_evaluator(settings: Config) -> Trainer:
    """Make a Trainer for scoring, on the same hardware and in float32."""
    hardware = {key: settings[key] for key in _HARDWARE if key in settings}
    return make_trainer({**TRAINER_DEFAULTS, **hardware, "precision": "32-true"})


def describe_hardware(trainer: Trainer, stack: int) -> Config:
    """Return the run's hardware record. `stack` is the number of runs that train together."""
    device = trainer.strategy.root_device
    processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "cpu":
        name = processor
    else:
        name = device.type
    return {
        "accelerator": device.type,
        "name": name,
        "devices": trainer.world_size,
        "threads": torch.get_num_threads(),
        "precision": trainer.precision,
        "stack": stack,
    }


def _environment(settings: Config) -> list[Any]:
    """Return the plugin for a Slurm job, if this is one.

    The job's tasks serve as DDP ranks only if srun has started one task for each device. Otherwise
    each task is a separate run, and Lightning starts any further ranks itself.
    """
    environ = os.environ
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in environ:
        return []
    tasks = int(environ["SLURM_NTASKS"])
    devices = settings["devices"]
    nodes = settings.get("num_nodes", 1)
    if isinstance(devices, list):
        devices = len(devices)
    matching = not (isinstance(devices, int) and devices > 0) or tasks == devices * nodes
    in_batch_script = "SLURMD_NODENAME" in environ and "SLURM_STEP_ID" not in environ
    if tasks == 1 or not matching or in_batch_script:
        return [LightningEnvironment()]
    environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // nodes))  # Lightning requires it
    return [SLURMEnvironment(auto_requeue=False)]


def _fastest_precision(accelerator: str) -> Any:
    if accelerator in ("auto", "gpu", "cuda") and CUDAAccelerator.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    on_cpu = accelerator == "cpu" or not torch.backends.mps.is_available()
    return "bf16-mixed" if on_cpu and torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
