"""Sharing out one machine's GPUs and cores among jobs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import joblib
import torch

from abstain.runs.sweep_folder import Trial
from abstain.runtime.errors import InputError


@dataclass
class Slots:
    """A slot for each worker, with a share of the cores and, if there are any, one GPU."""

    workers: int
    cores: int
    gpus: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._free = list(range(self.workers))

    @classmethod
    def for_grid(cls, grid: Sequence[Trial], workers: int | None) -> "Slots":
        """Size the slots by the whole grid, finished trials too, as threads decide rounding."""
        trainers = [trial.config["trainer"] for trial in grid]
        on_gpu = [each["devices"] for each in trainers if each["accelerator"] != "cpu"]
        gpus, cores = _visible_gpus() if on_gpu else [], joblib.cpu_count()
        if gpus and (most := max(on_gpu)) > (usable := min(len(gpus), workers or most)):
            raise InputError(
                f"a trial asks for {most} GPUs, and the sweep has {usable}. "
                "Lower --trainer.devices, or raise --workers."
            )
        wanted = sum(each["devices"] for each in trainers)
        return cls(min(workers or len(gpus) or cores, wanted), cores, gpus)

    def take(self, devices: int, may_use_gpu: bool) -> list[int] | None:
        """Take slots for a job, each with another GPU, or return None while too few are free."""
        usable = self._free
        if self.gpus and may_use_gpu:
            usable = list({slot % len(self.gpus): slot for slot in reversed(usable)}.values())
        taken = sorted(usable)[:devices]
        if len(taken) < min(devices, self.workers):
            return None
        self._free = [slot for slot in self._free if slot not in taken]
        return taken

    def give_back(self, taken: list[int]) -> None:
        self._free = sorted(self._free + taken)

    def environment(self, taken: list[int], devices: int) -> dict[str, str]:
        """Return the variables that keep a job to its share. OMP_NUM_THREADS may lower that."""
        threads = max(1, self.cores // self.workers * len(taken) // devices)
        if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
            threads = min(threads, int(limit))
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        if self.gpus:
            gpus = (self.gpus[slot % len(self.gpus)] for slot in taken)
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        return variables


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]
