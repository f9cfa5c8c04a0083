"""What makes training quick, checked without a clock."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from abstain.data.public import cifar_files
from abstain.data.public.cifar import CIFAR10
from abstain.runs.run import Run
from tests.conftest import in_process_of_its_own, result_of
from tests.sweeps.helpers import results

WATCH = '''
from pathlib import Path

import torch
from lightning import Callback
from torch.utils._python_dispatch import TorchDispatchMode

from abstain import MultiplicativeCS

# These give Python a tensor's value, or a shape that depends on its values.
WAITING = {"_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2"}


class Watch(Callback, TorchDispatchMode):
    """From the end of the first step to that of the fourth. On a GPU, CUDA itself objects."""

    def __init__(self):
        TorchDispatchMode.__init__(self)
        self.seen, self.counters = set(), []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not any(each is counter for each in args for counter in self.counters):
            self.seen.add(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if module.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error" if batch_idx < 3 else "default")
            Path("waits").touch()
        elif batch_idx == 0:
            # An optimiser that is not fused counts its steps on the CPU.
            self.counters = [state["step"] for state in trainer.optimizers[0].state.values()]
            self.__enter__()
        elif batch_idx == 3:
            self.__exit__(None, None, None)
            Path("waits").write_text(" ".join(self.seen & WAITING))


class Peeks(MultiplicativeCS):
    def forward(self, scores, rejector, target):
        scores.sum().item()
        return super().forward(scores, rejector, target)
'''
TINY = (
    "fit --model.backbone.width 2 --data.batch_size 32 --data.val_size 0.002 "
    "--trainer.max_epochs 1 --trainer.limit_train_batches 4 --trainer.callbacks [watch.Watch]"
)


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(1))])
@pytest.mark.parametrize("config", ["cifar_quick", "cifar_gpu"])
def test_no_step_on_cifar_waits_for_the_device(cli, real_data, config, accelerator):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    Path("watch.py").write_text(WATCH)
    cli(f"{TINY} --config {config} --trainer.accelerator {accelerator}").ok()
    assert Path("waits").read_text() == ""


def test_the_watch_notices_a_wait(cli):
    Path("watch.py").write_text(WATCH)
    flags = "--trainer.max_epochs 1 --trainer.accelerator cpu --trainer.callbacks [watch.Watch]"
    cli(f"fit --config vehicle --method watch.Peeks {flags}").ok()
    assert Path("waits").read_text() == "_local_scalar_dense"


def test_cifar_stays_on_the_device_as_bytes_and_a_rank_takes_its_share(real_data):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    data, device = CIFAR10(seed=0, batch_size=64), torch.device("meta")
    strategy = SimpleNamespace(root_device=device)
    data.trainer = SimpleNamespace(strategy=strategy, global_rank=1, world_size=4, current_epoch=0)
    batch = next(iter(data.train_dataloader()))
    assert {each.device for each in (*batch[:3], data.images)} == {device}
    assert (batch.inputs.dtype, batch.inputs.shape) == (torch.uint8, (16, 3, 32, 32))


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(1))])
def test_a_compiled_run_equals_an_eager_one(cli, accelerator):
    fit = (
        "fit --config vehicle --data.batch_size 1000 --trainer.max_epochs 3 "
        f"--trainer.precision 64-true --trainer.accelerator {accelerator}"
    )
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path("cache").resolve())
    cli(f"{fit} --trainer.compile true --run_dir compiled").ok()
    assert list(Path("cache").rglob("*.py"))
    cli(f"{fit} --trainer.compile false --run_dir eager").ok()
    assert "compile" not in Run(Path("eager")).config()["trainer"]
    for ours, theirs in zip(*(Run(Path(x)).metrics() for x in ("compiled", "eager")), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-9)
    cli("test compiled").ok()


@pytest.mark.parametrize(("hidden", "threads"), [("[100]", 1), ("[512,512]", 2)])
def test_only_a_tiny_network_keeps_to_one_thread(cli, hidden, threads):
    del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(2)
    outcome = cli(
        f"fit --config vehicle --model.backbone.hidden {hidden} --trainer.max_epochs 1 --run_dir r"
    )
    torch.set_num_threads(1)
    outcome.ok()
    assert result_of("r")["hardware"]["threads"] == threads


@pytest.mark.slow
def test_without_a_compiler_it_says_so():
    os.environ.update(CXX="/nowhere", TORCHINDUCTOR_CACHE_DIR=str(Path("cache").resolve()))
    command = "fit --config vehicle --trainer.accelerator cpu --trainer.compile true"
    in_process_of_its_own(command).refused("C++ compiler", "--trainer.compile", status=1)


@pytest.mark.gpu(1)
def test_a_stack_trains_on_a_gpu(cli):
    cli("sweep --config satimage seed=0..2 --trainer.max_epochs 20 --sweep_dir sweep").ok()
    for row in results():
        result = result_of(f"sweep/{row['trial']}")
        assert (result["hardware"]["accelerator"], result["hardware"]["stack"]) == ("cuda", 3)
        assert result["test"]["abstention_loss"] < 0.08


@pytest.mark.gpu(2)
def test_cifar_trains_on_two_gpus(real_data):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    in_process_of_its_own("fit --config cifar_fast --trainer.devices 2 --run_dir run").ok()
    assert result_of("run")["test"]["samples"] == 10_000
    assert result_of("run")["test"]["abstention_loss"] < 0.05
