"""Sharing out one machine's GPUs and cores among jobs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import joblib
import torch

from abstain.runs.sweep_folder import Trial
from abstain.runtime.errors import InputError
from abstain.runtime.gpus import hide_unusable_gpus

# A step of these networks is mostly Python, so one job leaves a GPU nearly idle.
_SMALL_BACKBONES = ("linear", "mlp", "tablenet")
_SMALL_JOBS_PER_GPU = 4  # each takes some hundred megabytes of the GPU's memory to start CUDA


@dataclass
class Slots:
    """One slot for each worker. A slot has a share of the cores, and a GPU if there are any."""

    workers: int
    cores: int
    gpus: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._free = list(range(self.workers))

    @classmethod
    def for_grid(cls, grid: Sequence[Trial], workers: int | None) -> "Slots":
        """Choose the number of workers, and return their slots.

        Finished trials count too, so that a resumed sweep uses the same number of threads and gets
        the same numbers.
        """
        trainers = [trial.config["trainer"] for trial in grid]
        gpu_counts = [trainer["devices"] for trainer in trainers if trainer["accelerator"] != "cpu"]
        gpus = _visible_gpus() if gpu_counts else []
        cores = joblib.cpu_count()
        if gpus:
            needed = max(gpu_counts)
            usable = min(len(gpus), workers or needed)
            if needed > usable:
                raise InputError(
                    f"a trial asks for {needed} GPUs, and the sweep has {usable}. "
                    "Lower --trainer.devices, or raise --workers."
                )
        total_devices = sum(trainer["devices"] for trainer in trainers)
        workers = workers or _default_workers(grid, cores, len(gpus))
        return cls(min(workers, total_devices), cores, gpus)

    def take(self, devices: int, may_use_gpu: bool) -> list[int] | None:
        """Take a job's slots, each on a different GPU. Return None if too few are free."""
        usable = self._free
        if self.gpus and may_use_gpu:
            first_slot_by_gpu = {slot % len(self.gpus): slot for slot in reversed(usable)}
            usable = list(first_slot_by_gpu.values())
        taken = sorted(usable)[:devices]
        if len(taken) < min(devices, self.workers):
            return None
        self._free = [slot for slot in self._free if slot not in taken]
        return taken

    def give_back(self, taken: list[int]) -> None:
        self._free = sorted(self._free + taken)

    def environment(self, taken: list[int], devices: int) -> dict[str, str]:
        """Return the environment variables that limit a job to the cores and GPUs of its slots.

        If OMP_NUM_THREADS is already set to fewer threads, that number is used.
        """
        threads = max(1, self.cores // self.workers * len(taken) // devices)
        limit = os.environ.get("OMP_NUM_THREADS", "")
        if limit.isdecimal() and int(limit):
            threads = min(threads, int(limit))
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        if self.gpus:
            gpus = (self.gpus[slot % len(self.gpus)] for slot in taken)
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        return variables


def _default_workers(grid: Sequence[Trial], cores: int, gpus: int) -> int:
    """Return one worker for each GPU, or several for small networks. Without GPUs, one per core."""
    if not gpus:
        return cores
    if not all(map(_can_share_gpu, grid)):
        return gpus
    return max(gpus, min(cores, gpus * _SMALL_JOBS_PER_GPU))


def _can_share_gpu(trial: Trial) -> bool:
    model = trial.config["model"]
    backbones = (spec["class_path"] for key, spec in model.items() if key.endswith("backbone"))
    return set(backbones) <= set(_SMALL_BACKBONES) and trial.config["trainer"]["devices"] == 1


def _visible_gpus() -> list[str]:
    hide_unusable_gpus()
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]
