"""Training under what a scheduler, another library or the caller has set up."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment

import abstain
from abstain.config.trainer import TRAINER_DEFAULTS
from abstain.exporting import onnx as export
from abstain.networks.pretrained import Pretrained
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.errors import InputError
from abstain.sweeps import worker
from abstain.sweeps.executors import forkserver
from abstain.sweeps.jobs import Job
from abstain.training import trainer as trainers
from tests.conftest import assert_same_numbers, command_line, result_of
from tests.sweeps.helpers import results, start, until

SHORT = "--config vehicle --trainer.max_epochs 2"
SRUN = {
    "SLURM_JOB_NAME": "job",
    "SLURM_STEP_ID": "0",
    "SLURM_NODEID": "0",
    "SLURM_NODELIST": "localhost",
}


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": "2"},
        {"SLURM_NTASKS": "8"},
        {"SLURM_NTASKS": "8", "SLURM_PROCID": "2", "SLURM_LOCALID": "2", **SRUN},
        {"RANK": "1"},
    ],
)
def test_a_task_among_several_is_a_run_of_its_own(cli, variables):
    os.environ.update(variables)
    assert "L0-1-c" in cli(f"fit {SHORT} --run_dir run").ok().out
    assert result_of("run")["hardware"]["devices"] == 1


def test_tasks_are_ranks_where_srun_has_started_one_for_each_device(monkeypatch):
    monkeypatch.setattr(trainers, "set_rank", lambda rank: None)
    monkeypatch.setattr(trainers.rank_zero_only, "rank", 0)
    os.environ.update(
        SRUN, SLURM_NTASKS="2", SLURM_PROCID="1", SLURM_LOCALID="1", SLURMD_NODENAME="a"
    )
    settings = TRAINER_DEFAULTS | {"accelerator": "cpu", "devices": 2}
    assert trainers.make_trainer(settings).global_rank == 1
    del os.environ["SLURM_STEP_ID"]  # as in the batch script itself
    made = trainers.make_trainer(settings)
    assert not isinstance(made.strategy.cluster_environment, SLURMEnvironment)


@pytest.mark.parametrize(("devices", "rank"), [(1, 1), (2, 2), ("auto", 1)])
def test_a_task_on_each_node_is_that_nodes_first_rank(monkeypatch, devices, rank):
    monkeypatch.setattr(trainers, "set_rank", lambda rank: None)
    monkeypatch.setattr(trainers.rank_zero_only, "rank", 0)
    os.environ.update(SRUN, SLURM_NTASKS="2", SLURM_PROCID="1", SLURM_LOCALID="0")
    os.environ.update(SLURM_NODEID="1", SLURM_NODELIST="node[3-4]", SLURM_JOB_ID="42")
    settings = TRAINER_DEFAULTS | {"accelerator": "cpu", "devices": devices, "num_nodes": 2}
    made = trainers.make_trainer(settings)
    assert made.global_rank == rank
    environment = made.strategy.cluster_environment
    assert (environment.main_address, environment.main_port) == ("node3", 15042)


@pytest.mark.parametrize("variables", [{}, {"SLURM_NTASKS": "2", "SLURMD_NODENAME": "a"}])
def test_nodes_that_cannot_find_each_other_are_refused(variables):
    os.environ.update(variables)
    with pytest.raises(InputError, match=r"srun.*MASTER_PORT"):
        trainers.make_trainer(TRAINER_DEFAULTS | {"accelerator": "cpu", "num_nodes": 2})


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
@pytest.mark.parametrize(
    ("variables", "expected"),
    [({"NODE_RANK": "1"}, 0), ({"NODE_RANK": "1", "LOCAL_RANK": "1"}, signal.SIGKILL)],
)
def test_only_a_rank_that_another_has_started_dies_with_its_parent(variables, expected):
    code = (
        "import ctypes, sys\n"
        "from abstain.runtime.process import prepare_process\n"
        "prepare_process()\n"
        "number = ctypes.c_int()\n"
        "ctypes.CDLL(None).prctl(2, ctypes.byref(number))  # PR_GET_PDEATHSIG\n"
        "sys.exit(number.value)\n"
    )
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables)
    assert done.returncode == expected


def test_synchronised_batch_norm_keeps_timms_activation():
    backbone, images = (
        timm.create_model("test_efficientnet", num_classes=0),
        torch.rand(2, 3, 32, 32),
    )
    module = abstain.AbstentionModule(backbone, abstain.Chow(0.2), 2, backbone.num_features).eval()
    before = module(images).features
    for _ in range(2):  # as over two stages
        trainers.synchronise_batch_norm(module.network)
        assert torch.equal(module(images).features, before)
    assert any(isinstance(each, torch.nn.SyncBatchNorm) for each in module.modules())


def test_an_encoder_of_fixed_size_names_that_size():
    with pytest.raises(InputError, match=r"Give --data\.size 224"):
        Pretrained([3, 100, 100], "maxvit_tiny_rw_224.sw_in1k")
    assert Pretrained([3, 32, 32], "test_vit.r160_in1k")(torch.rand(1, 3, 32, 32)).ndim == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_mode_changes_nothing(cli, mode):
    cli(f"fit {SHORT} --run_dir plain").ok()
    with mode():
        cli(f"fit {SHORT} --run_dir run").ok()
        assert abstain.check_calibration(abstain.AdditiveCS(0.2), [2])
    assert_same_numbers("plain", "run")


def test_a_stack_whose_precision_turns_out_to_be_float16_trains_one_by_one(cli, monkeypatch):
    monkeypatch.setattr("abstain.sweeps.sweep.run_locally", lambda *_: None)
    cli(f"sweep {SHORT} seed=0,1 --trainer.precision auto --workers 1 --sweep_dir sweep").ok()
    folder, alone = SweepFolder(Path("sweep")), []
    trials = list(folder.read().trials.values())
    assert trials[0].stack
    monkeypatch.setattr(trainers.Trainer, "precision", "16-mixed")  # as on an older GPU
    monkeypatch.setattr(worker, "fit", lambda config, run: alone.append(config["seed"]))
    worker._work(Job(folder, trials))
    assert alone == [0, 1]


def test_a_model_too_large_for_onnx_is_refused(cli, monkeypatch):
    cli(f"fit {SHORT} --run_dir run").ok()
    monkeypatch.setattr(export, "MOST_BYTES", 1000)
    cli("export run").refused("ends at 2 GB")


def test_macos_starts_its_jobs_without_a_fork(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert forkserver.process_class.__wrapped__().__name__ == "SpawnProcess"


@pytest.mark.slow
def test_a_large_sweep_needs_few_open_files():
    done = subprocess.run(
        command_line(f"sweep {SHORT} seed=0..99 --workers 4 --sweep_dir sweep"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in results()] == ["finished"] * 100


@pytest.mark.slow
@pytest.mark.usefixtures("wandb_on")
def test_sigterm_to_all_its_processes_prints_no_traceback():
    process = start("fit --config satimage --trainer.max_epochs 5000 --run_dir run")
    until(lambda: Path("run/checkpoints/stage1/last.ckpt").exists(), process)
    service = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True)
    for pid in (*map(int, service.stdout.split()), process.pid):  # as Slurm and systemd do
        os.kill(pid, signal.SIGTERM)
    _, said = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in said) == (143, False), said
