"""Two CPU processes over gloo run the same code as two GPUs do."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from abstain.config.trainer import TRAINER_DEFAULTS
from abstain.runs.run import Run
from abstain.scoring.scorer import load_module
from abstain.training.trainer import make_trainer
from tests.conftest import (
    assert_same_numbers,
    command_line,
    in_process_of_its_own,
    result_of,
    start_and_await,
)
from tests.saved import saved_outputs

pytestmark = pytest.mark.slow
OWN_CODE = """
import torch
from lightning import Callback

def normed(input_shape):
    return torch.nn.Sequential(
        torch.nn.Linear(input_shape[0], 32), torch.nn.BatchNorm1d(32), torch.nn.ReLU()
    )

class Spy(Callback):
    def on_train_end(self, trainer, module):
        torch.save(module.model.state_dict(), f"rank{trainer.global_rank}.pt")
"""
TWO = "--trainer.accelerator cpu --trainer.devices 2"


@pytest.mark.parametrize(
    "method",
    [
        "mcs --mend.enabled true",
        "two_stage",
        "selectivenet --trainer.weight_averaging 0.5",
        "sat --model.confidence mahalanobis",
        "confidnet",
        "defer_ova --expert.classes opel,saab",
    ],
)
def test_ranks_end_alike_and_count_as_one_process_does(cli, method):
    Path("own.py").write_text(OWN_CODE)
    own = "--model.backbone own.normed --trainer.callbacks [own.Spy] --trainer.max_epochs 8"
    table = in_process_of_its_own(f"fit --config vehicle --method {method} {own} {TWO}").ok().out
    (folder,) = Path("runs").iterdir()
    result = result_of(folder)
    assert result["hardware"]["devices"] == 2
    assert (result["val"]["samples"], result["test"]["samples"]) == (135, 169)
    assert len(saved_outputs(Run(folder), "test").index.unique()) == 169
    assert 0 < result["test"]["abstentions"] < 169
    assert cli("test --trust own --trainer.accelerator cpu", folder).ok().out == table
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)


def test_the_batch_size_is_the_global_one(cli):
    """With batches that do not divide evenly, two ranks still take the steps of one process."""
    command = (
        "fit --config vehicle --method acs --trainer.max_epochs 3 --data.batch_size 101 "
        "--optimizer SGD --optimizer.lr 0.1 --trainer.precision 64-true"
    )
    cli(f"{command} --trainer.accelerator cpu --run_dir one").ok()
    in_process_of_its_own(f"{command} {TWO} --run_dir two").ok()
    one, two = Run(Path("one")), Run(Path("two"))
    torch.testing.assert_close(load_module(one).state_dict(), load_module(two).state_dict())
    assert one.metrics() == [pytest.approx(row) for row in two.metrics()]


def test_two_nodes_with_one_slurm_task_each_take_the_steps_of_one_process(cli):
    command = (
        "fit --config vehicle --method acs --trainer.max_epochs 2 "
        "--optimizer SGD --optimizer.lr 0.1 --trainer.precision 64-true"
    )
    cli(f"{command} --trainer.accelerator cpu --run_dir one").ok()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        os.environ["MASTER_PORT"] = str(unused.getsockname()[1])
    os.environ.update(SLURM_NTASKS="2", SLURM_NNODES="2", SLURM_NODELIST="127.0.0.1,127.0.0.1")
    os.environ.update(SLURM_JOB_NAME="job", SLURM_STEP_ID="0", SLURM_LOCALID="0")
    nodes = [
        subprocess.Popen(
            command_line(f"{command} {TWO} --trainer.num_nodes 2 --run_dir four"),
            env=os.environ | {"SLURM_NODEID": number, "SLURM_PROCID": number},
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in "01"
    ]
    try:
        printed = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0]
    assert ["L0-1-c" in text for text in printed] == [True, False]
    assert result_of("four")["hardware"]["devices"] == 4
    expected = load_module(Run(Path("one"))).state_dict()
    torch.testing.assert_close(load_module(Run(Path("four"))).state_dict(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
def test_a_signal_to_one_rank_ends_both_and_the_run_resumes_exactly():
    flags = "--method two_stage --trainer.max_epochs 8 --model.backbone.dropout 0.1"
    command = f"fit --config satimage {flags} {TWO}"
    for epochs, sign in ((2, signal.SIGKILL), (9, signal.SIGTERM)):
        process = start_and_await(command, epochs)
        process.send_signal(sign)
        _, err = process.communicate(timeout=120)  # the pipes close when the last rank has gone
    assert process.returncode == 143
    assert err.count("stopped") == 1
    assert "Traceback" not in err
    for folder in ("broken", "whole"):
        in_process_of_its_own(f"{command} --run_dir {folder}").ok()
    assert_same_numbers("whole", "broken")


def test_divergence_gets_one_message_from_two_ranks():
    outcome = in_process_of_its_own(f"fit --config vehicle --optimizer.lr 1e30 {TWO}")
    outcome.refused("NaN", status=1)


def test_a_slurm_job_of_one_task_may_use_several_devices():
    os.environ.update(SLURM_NTASKS="1", SLURM_JOB_NAME="job", SLURM_PROCID="0", SLURM_LOCALID="0")
    trainer = make_trainer({**TRAINER_DEFAULTS, "accelerator": "cpu", "devices": 2})
    assert isinstance(trainer.strategy.cluster_environment, LightningEnvironment)
    assert trainer.world_size == 2
