"""Building Lightning's Trainer from the `trainer` section of a config."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import Checkpoint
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
from abstain.runtime.gpus import hide_unusable_gpus, without_tf32
from abstain.runtime.process import set_rank
from abstain.training.callbacks.stopping import Stopping

_HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")


def make_trainer(
    settings: Config, callbacks: Sequence[Callback] = (), plugins: Sequence[Any] = (), **fixed: Any
) -> Trainer:
    """Make a Trainer from the user's settings, with `callbacks` and `plugins` added to the user's.

    The `fixed` arguments override the settings.
    """
    hide_unusable_gpus()
    arguments = trainer_arguments(settings)
    callbacks = [Stopping(), *callbacks, *listed(arguments.pop("callbacks", None))]
    callbacks.append(Float32Evaluation())  # last, as other callbacks evaluate when validation ends
    plugins = [*plugins, *listed(arguments.pop("plugins", None))]
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += _environment(settings)
    arguments.pop("sync_batchnorm", None)  # see `synchronise_batch_norm`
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
    _require_meeting_point(trainer)
    set_rank(trainer.global_rank)
    cast(Any, rank_zero_only).rank = trainer.global_rank  # else guessed from the environment
    return trainer


class Float32Evaluation(Callback):
    """Turns TF32 off while a Trainer validates or predicts. Training steps keep its speed."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def _begin(self, *args: Any, **kwargs: Any) -> None:
        self._undo.enter_context(without_tf32())

    def _end(self, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    on_validation_start = on_predict_start = _begin
    on_validation_end = on_predict_end = on_exception = _end


def synchronise_batch_norm(network: torch.nn.Module) -> None:
    """Replace the batch norm layers within a network by ones that span all ranks.

    Call it before any part is frozen. Lightning would convert the layers during `fit`, and those of
    a frozen part would then stay in eval mode for good. It would also drop the activation that
    timm's layers hold within them. Outside training, the new layers work as plain ones do.
    """
    layers = list(network.modules())
    if any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in layers):
        return
    convert: Any = torch.nn.SyncBatchNorm.convert_sync_batchnorm
    if any(type(layer).__module__.startswith("timm.") for layer in layers):
        from timm.layers import convert_sync_batchnorm as convert
    convert(network)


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

    The job's tasks serve as DDP ranks if srun has started one task for each device. If it has
    started one for each node, Lightning starts each node's further ranks. Otherwise each task is a
    separate run, and Lightning starts any further ranks itself.
    """
    environ = os.environ
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in environ:
        return []
    tasks = int(environ["SLURM_NTASKS"])
    in_batch_script = "SLURMD_NODENAME" in environ and "SLURM_STEP_ID" not in environ
    if tasks == 1 or in_batch_script:
        return [LightningEnvironment()]
    devices = settings["devices"]
    nodes = settings.get("num_nodes", 1)
    if isinstance(devices, list):
        devices = len(devices)
    is_count = isinstance(devices, int) and devices > 0
    if is_count and tasks not in (nodes, devices * nodes):
        return [LightningEnvironment()]

    environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // nodes))  # Lightning requires it
    slurm = SLURMEnvironment(auto_requeue=False)
    if tasks != nodes or devices == 1:
        return [slurm]
    environ.setdefault("NODE_RANK", str(slurm.global_rank()))
    environ.setdefault("MASTER_ADDR", slurm.main_address)
    environ.setdefault("MASTER_PORT", str(slurm.main_port))
    return [LightningEnvironment()]


def _require_meeting_point(trainer: Trainer) -> None:
    """Refuse several nodes that cannot find each other, since each would wait for half an hour."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    has_launcher = not isinstance(environment, LightningEnvironment)
    if trainer.num_nodes > 1 and not has_launcher and "MASTER_PORT" not in os.environ:
        raise InputError(
            f"trainer.num_nodes is {trainer.num_nodes}, but the nodes cannot find each other. "
            "Start the command with srun, with one task for each node or for each device. Or run "
            "it on every node, with MASTER_ADDR, MASTER_PORT and NODE_RANK set."
        )


def _fastest_precision(accelerator: str) -> Any:
    if accelerator in ("auto", "gpu", "cuda") and CUDAAccelerator.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    on_cpu = accelerator == "cpu" or not torch.backends.mps.is_available()
    return "bf16-mixed" if on_cpu and torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
