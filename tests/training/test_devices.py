"""Every kind of run keeps its tensors on one side, on a pretend device and on a real GPU."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import abstain
from abstain.config.resolve import resolve
from abstain.data.public import cifar_files
from abstain.runs.run import Run
from abstain.training import trainer
from abstain.training.fit import fit_stack
from tests import loans, pictures
from tests.api.conftest import OWN
from tests.conftest import ABSTAINING, DEFERRING, result_of
from tests.saved import saved_outputs
from tests.tables import customers, fit_command
from tests.training.pretend_device import MisplacedError, PretendDevice, on_the_device

OWN_CODE = """
from pathlib import Path

import torch
from lightning import Callback

from abstain import AdditiveCS, Chow


class ForgetsTheDevice(AdditiveCS):
    def forward(self, scores, rejector, target):
        return super().forward(scores, rejector, target) * torch.ones(len(target))


class ReadsNumPy(Chow):
    def tune(self, scores, rejector, target, risk):
        scores.numpy()


class Interrupt(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1 and not Path("interrupted").exists():
            Path("interrupted").touch()
            raise InterruptedError
"""
VEHICLE = "fit --config vehicle --trainer.max_epochs 2 --run_dir run"


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(trainer, "Trainer", on_the_device(trainer.Trainer))
    Path("own.py").write_text(OWN_CODE)
    with PretendDevice() as mode:
        yield mode


@pytest.fixture(params=["xpu", pytest.param("cuda", marks=pytest.mark.gpu(1))])
def device(request):
    Path("own.py").write_text(OWN_CODE)
    mode = request.getfixturevalue("pretend") if request.param == "xpu" else None
    yield request.param
    assert mode is None or mode.operations > 100


@pytest.fixture
def real_cifar(real_data):
    """As a fixture, it skips before `device` expects to have been used."""
    real_data(cifar_files.BINARY, cifar_files.PYTHON)


def trained_on(folder="run"):
    return result_of(folder)["hardware"]["accelerator"]


@pytest.mark.parametrize(
    ("method", "fault"), [("ForgetsTheDevice", "mul got tensors"), ("ReadsNumPy", "NumPy")]
)
def test_the_pretend_device_catches_a_planted_fault(cli, pretend, method, fault):
    with pytest.raises(MisplacedError, match=fault):
        cli(f"{VEHICLE} --method own.{method}")


@pytest.mark.parametrize(
    "method",
    [
        *ABSTAINING,
        *(f"{name} --expert.classes bus" for name in DEFERRING),
        "mcs --mend.enabled true",
        "selectivenet --trainer.weight_averaging 1 --model.confidence knn",
    ],
)
def test_a_lone_run_of_each_method(cli, device, method):
    cli(f"{VEHICLE} --method {method} --trainer.test_curves true").ok()
    assert trained_on() == device
    cli("test run").ok()


@pytest.mark.parametrize("method", ["mcs", "two_stage", "auto", "margin"])
def test_a_stack(device, method):
    flags = {"method": method, "trainer.max_epochs": 2}
    configs = [resolve("vehicle", flags | {"seed": seed}) for seed in (0, 1)]
    assert not list(fit_stack(configs, [Path("a"), Path("b")], Path("stack")))
    assert trained_on("a") == trained_on("b") == device


@pytest.mark.parametrize("more", ["", "--pu.positive NA --pu.prior 0.6"])
def test_the_table_ensemble_and_its_predictions(cli, device, more):
    customers().to_csv("past.csv", index=False)
    cli(fit_command(more=more)).ok()
    assert trained_on() == device
    saved = saved_outputs(Run(Path("run")), "test")
    scores = pd.read_csv(io.StringIO(cli("predict run past.csv").ok().out))["score"]
    assert list(scores[saved.index.numpy() % 400]) == pytest.approx(saved.acceptance, abs=1e-3)


@pytest.mark.parametrize("method", ["margin", "mcs"])
def test_positive_and_unlabelled_rows(cli, device, method):
    cli(f"{VEHICLE} --method {method} --pu.positive bus --pu.prior 0.26 --pu.labelled 100").ok()
    assert trained_on() == device


def test_the_fast_recipe_resumes_and_predicts(cli, device):
    pictures.save_dataset()
    command = (
        f"{pictures.FAST} --method mcs --augment.cutout 3 --trainer.max_epochs 2 "
        "--trainer.callbacks [own.Interrupt] --run_dir run"
    )
    with pytest.raises(InterruptedError):
        cli(command)
    assert "Resuming after epoch 1" in cli(command).ok().err
    assert trained_on() == device
    assert len(abstain.load("run").predict(torch.randn(5, 3, 12, 12))) == 5


def test_a_users_datamodule_and_objective(cli, device):
    Path("theirs.py").write_text(OWN)
    flags = "--data theirs.Blobs --data.label_noise 0.1 --method theirs.Remembering"
    cli(f"{VEHICLE} {flags} --trainer.test_curves true").ok()
    assert trained_on() == device
    cli("fit --extend run --trainer.max_epochs 3").ok()


def test_costs_with_amounts(cli, device):
    loans.save()
    flags = "--data.path loans.csv --data.target class --costs costs.yaml --trainer.max_epochs 1"
    for folds in (1, 2):
        cli(
            f"fit --config table {flags} --data.folds {folds} --model.trees 0 --run_dir {folds}"
            " --model.boosting 0"
        ).ok()
        assert trained_on(str(folds)) == device


def test_two_stages_resume(cli, device):
    command = f"{VEHICLE} --method two_stage --trainer.callbacks [own.Interrupt]"
    with pytest.raises(InterruptedError):
        cli(command)
    assert "Resuming after epoch 1" in cli(command).ok().err
    assert trained_on() == device


@pytest.mark.slow
@pytest.mark.parametrize("config", ["cifar_fast", "cifar_quick"])
def test_cifar(cli, real_cifar, device, config):
    small = "--model.backbone.width 2 --data.val_size 0.01 --trainer.limit_train_batches 2"
    cli(f"fit --config {config} {small} --trainer.max_epochs 1 --run_dir run").ok()
    assert trained_on() == device


def test_a_folder_of_images_is_fine_tuned(cli, pretend):
    """Not on a real GPU too, whose node may be unable to fetch the weights."""
    pictures.save_folder(20)
    flags = "--data.encoder resnet18.a1_in1k --data.size 32 --data.batch_size 4"
    short = "--trainer.max_epochs 1 --trainer.limit_train_batches 2 --trainer.precision 32"
    cli(f"fit --config images --data.path pics --cost 0.2 --finetune true {flags} {short}").ok()
    assert trained_on(*Path("runs").iterdir()) == "xpu"


@pytest.mark.slow
def test_the_fork_server_leaves_cuda_alone():
    """Or each job of a sweep would fail to start CUDA, or would see all the GPUs."""
    code = (
        "import os, torch\n"
        "torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: os._exit(3)\n"
        "import abstain.sweeps.executors.preload\n"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    if torch.backends.cuda.is_built():
        assert (
            subprocess.run([sys.executable, "-c", f"{code}torch.cuda.is_available()"]).returncode
            == 3
        )
