"""The message of a run that meets a NaN. An epoch of vehicle has five steps."""

from pathlib import Path

import pytest

from tests.sweeps.helpers import results
from tests.tables import customers, fit_command

FIT = "fit --config vehicle --trainer.max_epochs 4"
OWN = """
import torch

from abstain import Chow, CrossEntropy, Stage


def spoilt(value, where):
    return value * torch.where(torch.as_tensor(where), torch.nan, 1.0)


class Loss(Chow):
    def due(self, batch):
        return (self.cost < 0.25) & (self.training and round(20 * batch.progress) == 11)

    def objective(self, output, batch):
        return spoilt(super().objective(output, batch), self.due(batch))


class Term(Loss):
    def objective(self, output, batch):
        self.log("harmless", torch.nan if batch.progress == 0.5 else 0.0)
        entropy = spoilt(output.scores.mean(), self.due(batch))
        self.log("entropy", entropy)
        return Chow.objective(self, output, batch) + entropy


class Gradient(Loss):
    def objective(self, output, batch):
        zero = 0 * output.scores.sum()
        return Chow.objective(self, output, batch) + (zero + ~self.due(batch)).sqrt()


class LastGradient(Gradient):
    def due(self, batch):
        return torch.tensor(self.training and round(20 * batch.progress) == 9)


class Validation(Loss):
    def due(self, batch):
        return not self.training and batch.epoch == 1


class Staged(Loss):
    def stages(self):
        return [Stage(CrossEntropy(0.2), epochs=0.5), Stage(self)]


class Root(Chow):
    def forward(self, scores, rejector, target):
        return super().forward(scores, rejector, target) + (0 * scores[:, 0]).sqrt()
"""
AT_12 = "NaN or infinite in epoch 3, at step 12 (batch 2 of 5)"


@pytest.fixture(autouse=True)
def own(isolated):
    Path("own.py").write_text(OWN)


@pytest.mark.parametrize(
    ("flags", "what", "when"),
    [
        ("--method own.Loss", "error: the loss turned", AT_12),
        ("--method own.Term", "the loss and its term 'entropy' turned", AT_12),
        ("--method own.Gradient", "a gradient", AT_12),
        ("--method own.Gradient --trainer.gradient_clip_val 1", "a gradient", AT_12),
        ("--method own.LastGradient", "a gradient", "epoch 2, at step 10 (batch 5 of 5)"),
        ("--method own.Validation", "the loss turned", "epoch 2, in the validation after step 10"),
        ("--method own.Staged", "the loss turned", "epoch 5, at step 22 (batch 2 of 5)"),
        ("--optimizer.lr 1e30", "the network's outputs", "epoch 1, at step 2 "),
    ],
)
def test_it_says_what_failed_first_and_when(cli, flags, what, when):
    cli(f"{FIT} {flags}").refused(what, when, "--trainer.detect_anomaly", status=1)


@pytest.mark.parametrize(("method", "what"), [("Term", "'entropy'"), ("Gradient", "a gradient")])
def test_a_member_of_a_stack_gets_its_own_message(cli, method, what):
    grid = f"--method own.{method} cost=0.1,0.3 optimizer.lr=0.01,0.02 --workers 1"
    outcome = cli(f"{FIT.replace('fit', 'sweep')} {grid} --sweep_dir stacked")
    assert "in 1 stack" in outcome.err
    for row in results("stacked"):
        failed = what in row["error"] and AT_12 in row["error"]
        assert failed == (float(row["cost"]) == 0.1)


def test_an_ensemble_gets_the_first_failure_of_its_networks(cli):
    customers().to_csv("past.csv", index=False)
    command = fit_command(more="--method own.Root --data.folds 2")
    cli(command).refused("a gradient", "at step 1 ", status=1)


def test_detect_anomaly_names_the_operation(cli):
    with pytest.raises(RuntimeError, match="MulBackward"):
        cli(f"{FIT} --method own.Root --trainer.detect_anomaly true")
