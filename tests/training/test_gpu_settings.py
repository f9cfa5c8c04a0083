"""What a GPU's driver and defaults would do to a run, emulated without the GPU."""

import os
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

import abstain
from abstain.evaluation.subject import Subject
from abstain.runs.run import Run
from abstain.runtime.errors import AbstainWarning
from abstain.scoring.scorer import load_weights
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.grid import read_grid
from abstain.sweeps.trials import make_trials
from tests.conftest import result_of

FIT = "fit --config vehicle --trainer.max_epochs 2"
OWN_CODE = """
import torch

def normed(input_shape):
    return torch.nn.Sequential(
        torch.nn.Linear(input_shape[0], 8), torch.nn.BatchNorm1d(8), torch.nn.ReLU()
    )
"""


def slots_for(config, settings):
    points, _ = read_grid([config], {"seed": list(range(20))}, settings)
    return Slots.for_grid(make_trials(points), None)


@pytest.fixture
def old_driver(monkeypatch):
    """The driver's management library reports a GPU, but CUDA refuses to start."""
    if not torch.backends.cuda.is_built() or torch.cuda.device_count():
        pytest.skip("needs a CUDA build of torch, and no real GPU")

    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch._C, "_cuda_init", start)
    assert torch.cuda.is_available()


@pytest.mark.usefixtures("old_driver")
class TestOldDriver:
    @pytest.mark.parametrize("accelerator", ["auto", "cpu"])
    def test_a_command_warns_and_uses_the_cpu(self, cli, accelerator):
        flags = f"--trainer.accelerator {accelerator} --trainer.precision auto"
        assert cli(f"{FIT} {flags} --run_dir run").ok().err.count("too old") == 1
        assert result_of("run")["hardware"]["accelerator"] == "cpu"

    def test_a_command_that_demands_the_gpu_is_refused(self, cli):
        outcome = cli(f"{FIT} --trainer.accelerator gpu")
        outcome.refused("gpu")
        assert "too old" in outcome.err

    def test_a_program_keeps_its_environment(self):
        with pytest.warns(AbstainWarning, match="too old"):
            abstain.fit("vehicle", run_dir="run", overrides={"trainer.max_epochs": 1})
        assert "CUDA_VISIBLE_DEVICES" not in os.environ

    def test_a_sweep_shares_out_no_gpu(self):
        with pytest.warns(AbstainWarning, match="too old"):
            assert not slots_for("vehicle", {}).gpus


@pytest.mark.parametrize(
    ("config", "settings", "gpus", "cores", "workers"),
    [
        ("vehicle", {}, 1, 16, 4),
        ("vehicle", {}, 1, 2, 2),
        ("vehicle", {}, 4, 2, 4),
        ("vehicle", {"trainer.devices": "2"}, 2, 16, 2),
        ("cifar_mcs", {}, 1, 16, 1),
    ],
)
def test_only_small_networks_share_a_gpu(monkeypatch, config, settings, gpus, cores, workers):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    slots = slots_for(config, settings)
    assert slots.workers == workers
    shares = [slots.environment(slots.take(1, True), 1) for _ in range(workers)]
    used = [int(share["CUDA_VISIBLE_DEVICES"]) for share in shares]
    assert list(np.bincount(used)) == [workers // gpus] * gpus


def test_only_training_steps_may_use_tf32(cli):
    seen = set()

    def record(layer, inputs):
        if isinstance(layer, torch.nn.Linear) and len(inputs[0]) > 10:  # not a made-up example
            seen.add((layer.training, torch.backends.cudnn.conv.fp32_precision))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        cli(f"{FIT} --model.confidence knn --trainer.test_curves true --run_dir run").ok()
        Subject(Run(Path("run"))).predictions([torch.randn(20, 18)])
    assert seen == {(True, "tf32"), (False, "ieee")}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("score", ["mahalanobis", "entropy"])
def test_a_model_that_needs_float64_avoids_an_apple_gpu(cli, score):
    cli(f"{FIT} --model.confidence {score} --run_dir run").ok()
    inputs = torch.randn(5, 18)
    on_cpu = Subject(Run(Path("run")), accelerator="cpu").predictions([inputs])
    subject = Subject(Run(Path("run")), accelerator="gpu")
    subject.device = torch.device("mps")
    with pytest.warns(AbstainWarning, match="runs on the CPU"):
        assert list(subject.predictions([inputs]).confidence) == list(on_cpu.confidence)


def test_a_part_that_was_frozen_trains_its_synchronised_batch_norm(cli, monkeypatch):
    """On one rank, synchronising changes nothing. The patches let torch do it on the CPU."""
    monkeypatch.setattr(torch.nn.SyncBatchNorm, "forward", _BatchNorm.forward)
    handed_over = []
    monkeypatch.setattr(
        DistributedDataParallel,
        "_passing_sync_batchnorm_handle",
        lambda _, x: handed_over.append(x),
    )
    Path("own.py").write_text(OWN_CODE)
    command = f"{FIT} --method two_stage --model.backbone own.normed --trainer.accelerator cpu"
    try:
        for sync in ("false", "true"):
            flags = f"--trainer.strategy ddp --trainer.sync_batchnorm {sync} --run_dir {sync}"
            cli(f"{command} {flags}").ok()
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    assert any(isinstance(x, torch.nn.SyncBatchNorm) for x in handed_over[-1].modules())
    weights = load_weights(Run(Path("true")))
    counts = [value for name, value in weights.items() if name.endswith("num_batches_tracked")]
    assert len(counts) == 2
    assert all(counts)
    torch.testing.assert_close(weights, load_weights(Run(Path("false"))))
