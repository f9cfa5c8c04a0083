"""`decision_outputs` and `training_loss`, with the examples of docs/extending.md."""

import re
import runpy
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.plugins.precision import MixedPrecision
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import abstain
from abstain.config.resolve import resolve
from abstain.runs.run import Run
from abstain.scoring.scorer import load_module
from abstain.training.parts import make_data
from tests.conftest import assert_same_numbers, in_process_of_its_own
from tests.saved import saved_outputs
from tests.sweeps.helpers import finished
from tests.sweeps.test_stacks import assert_equal_but_for_rounding, sizes
from tests.training.test_resume import Crash, crash_at

PAGE = Path(__file__).parents[2] / "docs/extending.md"
FIT = "fit --config vehicle --trainer.max_epochs 3"
OWN = """
import torch
from steps import Mixup, SharpnessAware
from two_heads import TwoHeads

import abstain


class Spelt(abstain.MultiplicativeCS):
    def training_loss(self, network, batch):
        return self.objective(network(batch.inputs), batch)


class Unreduced(abstain.Chow):
    def training_loss(self, network, batch):
        return network(batch.inputs).scores[:, 0]


class Riskless(abstain.Chow):
    def training_loss(self, network, batch):
        return network(batch.inputs).scores.mean()


class ScoresOnly(abstain.Chow):
    def decision_outputs(self, output):
        return output.scores


class Everything(TwoHeads):
    def training_loss(self, network, batch):
        inputs = batch.inputs.clone().requires_grad_()
        (slope,) = torch.autograd.grad(self.objective(network(inputs), batch), inputs)
        batch = batch._replace(inputs=batch.inputs + 100 * slope + torch.randn_like(slope))
        few = network(batch.inputs[:7]).scores.square().mean()
        mixed = Mixup.training_loss(self, network, batch)
        return mixed + SharpnessAware.training_loss(self, network, batch) + 0.01 * few
"""


@pytest.fixture(autouse=True)
def examples(isolated):
    for code, name in re.findall(
        r"```python\n(# (\w+\.py)\n.*?)```", PAGE.read_text("utf-8"), re.S
    ):
        Path(name).write_text(code, encoding="utf-8")
    Path("own.py").write_text(OWN)


def vehicle_rows(rows):
    """Return these rows as the network's inputs, and as a table for `predict`."""
    data = make_data(resolve("vehicle", {}))
    names = [column["name"] for column in data.corpus.schema.columns]
    inputs = data.inputs_of(rows)
    return inputs, pd.DataFrame(inputs.numpy(), columns=names)


def test_a_methods_head_decides_in_the_metrics_the_saved_outputs_and_predict(cli):
    cli(f"{FIT} --method two_heads.TwoHeads --run_dir run").ok()
    run = Run(Path("run"))
    model = abstain.load("run", trust=["two_heads"])
    saved = saved_outputs(run, "val")
    inputs, table = vehicle_rows(saved.index)
    with torch.no_grad():
        first, _, features = model.network(inputs)
        second = model.method.second(features)
    scores = (first + second) / 2
    top = (scores / model.method.temperature).double().softmax(1).amax(1)
    difference = (first.softmax(1) - second.softmax(1)).abs().sum(1)
    acceptance = (top.logit() - np.log(4) - difference).numpy()
    assert difference.mean() > 0.05

    torch.testing.assert_close(saved.scores, scores)
    assert run.outputs("val").predictions.confidence == pytest.approx(acceptance, abs=1e-4)
    assert list(model.predict(table)["score"]) == pytest.approx(acceptance, abs=1e-4)
    paid = np.where(acceptance > 0, scores.argmax(1) != saved.target, 0.2).mean()
    kept = run.metrics()[run.result()["selected_epochs"][0] - 1]
    assert kept["val_abstention_loss"] == pytest.approx(paid)


@pytest.mark.slow
def test_a_methods_head_decides_under_a_certificate_and_in_onnx(cli):
    cli(f"{FIT} --method two_heads.TwoHeads --run_dir run").ok()
    cli("certify run --max_rejection 0.5").ok()
    path = cli("export run --certified --trust two_heads").ok().out.strip()
    inputs, table = vehicle_rows(torch.arange(300))
    expected = abstain.load("run", certified=True, trust=["two_heads"]).predict(table)
    _, refused, score, _ = onnxruntime.InferenceSession(path).run(None, {"inputs": inputs.numpy()})
    assert score == pytest.approx(expected["score"], abs=1e-3)
    assert list(refused) == list(expected["abstain"])
    assert 0.25 < refused.mean() < 0.55


def test_a_head_that_decides_stacks_and_a_training_loss_runs_alone(cli):
    sweep = "sweep --config vehicle --trainer.max_epochs 2 --trainer.precision 64 --workers 1"
    cli(f"{sweep} --method two_heads.TwoHeads cost=0.2,0.4 --sweep_dir stacked").ok()
    cli(f"{sweep} --method two_heads.TwoHeads cost=0.2,0.4 --sweep_dir alone --stack false").ok()
    assert sizes() == [2, 2]
    for name in finished("stacked"):
        assert_equal_but_for_rounding(name)
    cli(f"{sweep} --method steps.SharpnessAware cost=0.2,0.4 --sweep_dir sharp").ok()
    assert sizes("sharp") == [1, 1]


@pytest.mark.parametrize("flags", ["--trainer.precision bf16-mixed", "--mend.enabled true"])
def test_a_training_loss_that_spells_out_the_default_trains_alike(cli, flags):
    flags += " --optimizer SGD --optimizer.lr 0.1"
    cli(f"{FIT} {flags} --method mcs --run_dir plain").ok()
    cli(f"{FIT} {flags} --method own.Spelt --run_dir spelt").ok()
    plain, spelt = (Run(Path(name)).metrics() for name in ("plain", "spelt"))
    assert spelt == [pytest.approx(row, abs=1e-6) for row in plain]


def test_mixup_resumes_exactly_and_its_metrics_are_those_of_the_true_rows(cli, monkeypatch):
    command = f"{FIT} --method steps.Mixup --model.backbone.dropout 0.1"
    cli(f"{command} --run_dir whole").ok()
    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 2)
        with pytest.raises(Crash):
            cli(f"{command} --run_dir broken")
    cli(f"{command} --run_dir broken").ok()
    assert_same_numbers("whole", "broken")

    still = f"{FIT} --optimizer.lr 0 --trainer.max_epochs 1"
    cli(f"{still} --method steps.Mixup --run_dir mixed").ok()
    cli(f"{still} --method chow --run_dir plain").ok()
    (mixed,), (plain,) = (Run(Path(name)).metrics() for name in ("mixed", "plain"))
    assert mixed["train_error_without_abstention"] == plain["train_error_without_abstention"]
    assert mixed["train_surrogate_loss"] != plain["train_surrogate_loss"]


def one_step(method, scale=None):
    """Return a network before and after one step of SGD, and that step's batch."""
    inputs, target = torch.randn(32, 4), torch.randint(3, (32,))
    backbone = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh())
    optimizer = partial(torch.optim.SGD, lr=0.5)
    module = abstain.AbstentionModule(backbone, method, 3, 8, optimizer=optimizer)
    before = deepcopy(module.network)
    plugins = []
    if scale:
        plugins = [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", scale))]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_steps=1, limit_val_batches=0, accelerator="cpu", plugins=plugins, **quiet)
    trainer.fit(module, DataLoader(TensorDataset(inputs, target), 32))
    return before, module.network, inputs, target


@pytest.mark.parametrize(("scale", "tolerance"), [(None, 1e-6), (1024.0, 5e-4)])
def test_a_sharpness_aware_step_is_the_one_made_by_hand(scale, tolerance):
    method = runpy.run_path("steps.py")["SharpnessAware"](0.2)
    start, trained, inputs, target = one_step(method, scale)

    def gradients(network):
        loss = F.cross_entropy(network(inputs).scores, target)
        return torch.autograd.grad(loss, list(network.parameters()))

    first = gradients(start)  # which also moves the batch norm statistics, once
    length = sum(gradient.square().sum() for gradient in first).sqrt()
    moved = deepcopy(start)
    for weight, gradient in zip(moved.parameters(), first, strict=True):
        weight.data += 0.05 * gradient / length
    for weight, gradient in zip(start.parameters(), gradients(moved), strict=True):
        weight.data -= 0.5 * gradient
    torch.testing.assert_close(trained.state_dict(), start.state_dict(), atol=tolerance, rtol=0)


def test_an_overflow_in_float16_skips_a_sharpness_aware_step_and_spoils_nothing():
    class Watched(runpy.run_path("steps.py")["SharpnessAware"]):
        def training_loss(self, network, batch):
            self.last = super().training_loss(network, batch)
            return self.last

    method = Watched(0.2)
    start, trained, *_ = one_step(method, scale=2.0**40)
    assert method.last.isfinite()
    torch.testing.assert_close(list(trained.parameters()), list(start.parameters()))


def test_a_wrong_hook_gets_a_message(cli):
    cli(f"{FIT} --method own.Unreduced").refused("training_loss must return one number")
    cli(f"{FIT} --method own.ScoresOnly").refused("must return the scores and the rejector")
    pu = "--pu.positive bus --pu.prior 0.3 --pu.labelled 80"
    cli(f"{FIT} --method own.Riskless {pu}").refused("batch.risk")
    cli("check --method steps.Mixup --cost 0.2").refused("cannot be checked")


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one_under_every_hook(cli):
    command = (
        f"{FIT} --method own.Everything --data.batch_size 101 --optimizer SGD --optimizer.lr 0.1 "
        "--trainer.precision 64-true --trainer.accelerator cpu"
    )
    cli(f"{command} --run_dir one").ok()
    in_process_of_its_own(f"{command} --trainer.devices 2 --run_dir two").ok()
    one, two = Run(Path("one")), Run(Path("two"))
    weights = [load_module(run, ["own"]).state_dict() for run in (one, two)]
    torch.testing.assert_close(*weights)
    assert one.metrics() == [pytest.approx(row) for row in two.metrics()]
