"""A member of a stack against the same trial run alone."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from abstain.runs.reader import Run
from abstain.sweeps import stacks
from tests.conftest import ABSTAINING, result_of
from tests.sweeps.helpers import finished, results

SWEEP = "sweep --config vehicle --trainer.max_epochs 4 --trainer.precision 64-true --workers 2"
OWN = """
import torch
from torch import nn

from abstain import MultiplicativeCS, Surrogate, margin


class Explodes(MultiplicativeCS):
    def forward(self, scores, rejector, target):
        poison = torch.where((self.cost > 0.25) & (len(target) == 128), torch.nan, 1.0)
        return super().forward(scores, rejector, target) * poison


class KeepsANumber(Surrogate):
    def __init__(self, cost: float):
        super().__init__(cost)
        self.price = cost

    def forward(self, scores, rejector, target):
        return (1 - margin(scores, target) + rejector).relu() + self.price * (1 - rejector).relu()


class Normed(nn.Sequential):
    def __init__(self, input_shape):
        super().__init__(nn.Linear(input_shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())
"""


def sizes(folder="stacked"):
    return [result_of(f"{folder}/{row['trial']}")["hardware"]["stack"] for row in results(folder)]


def assert_equal_but_for_rounding(name):
    one, other = Run(Path("stacked", name)), Run(Path("alone", name))
    assert one.result()["selected_epochs"] == other.result()["selected_epochs"]
    for ours, theirs in zip(one.metrics(), other.metrics(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-9)
    for file in ("model/weights.safetensors", "outputs/test.safetensors"):
        ours, theirs = load_file(one.folder / file), load_file(other.folder / file)
        torch.testing.assert_close(ours, theirs)  # these are stored in float32


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        f"method={','.join(sorted(set(ABSTAINING) - {'selectivenet', 'sat'}))}",
        "method=chow,gamblers --trainer.weight_averaging 0.7 --model.confidence sirc",
        "method=mcs,acs --method.phi logistic --method.psi exponential --mend.enabled true",
        "--model.backbone own.Normed --optimizer SGD --optimizer.momentum 0.9",
    ],
)
def test_a_member_equals_the_same_trial_alone(cli, grid):
    Path("own.py").write_text(OWN)
    cli(f"{SWEEP} {grid} cost=0.2,0.4 seed=0,1 --sweep_dir stacked").ok()
    cli(f"{SWEEP} {grid} cost=0.2,0.4 seed=0,1 --sweep_dir alone --stack false").ok()
    assert min(sizes()) > 1
    assert set(sizes("alone")) == {1}
    for name in finished("stacked"):
        assert_equal_but_for_rounding(name)


def test_a_member_that_diverges_harms_no_other(cli):
    Path("own.py").write_text(OWN)
    command = f"{SWEEP} --method own.Explodes"
    outcome = cli(f"{command} cost=0.1,0.3,0.2 --sweep_dir stacked")
    assert outcome.status == 1
    assert "3 of them in 1 stack" in outcome.err
    assert [row["status"] for row in results("stacked")] == ["finished", "failed", "finished"]
    assert "NaN" in results("stacked")[1]["error"]
    cli(f"{command} cost=0.1,0.2 --sweep_dir alone --stack false").ok()
    for name in finished("alone"):
        assert_equal_but_for_rounding(name)


@pytest.mark.parametrize(
    "setting",
    [
        "--model.backbone.dropout 0.5",
        "--trainer.gradient_clip_val 1",
        "--lr_scheduler ReduceLROnPlateau",
        "--optimizer Adafactor",
        "--method own.KeepsANumber",
    ],
)
def test_trials_that_a_stack_would_change_run_alone(cli, setting):
    Path("own.py").write_text(OWN)
    cli(f"{SWEEP} {setting} cost=0.1,0.2 --sweep_dir stacked").ok()
    assert sizes() == [1, 1]


def test_stacks_keep_to_the_memory_budget(cli, monkeypatch):
    monkeypatch.setattr(stacks, "member_bytes", lambda setup: stacks.MEMORY // 3)
    cli(f"{SWEEP} seed=0..7 --sweep_dir stacked").ok()
    assert sorted(sizes()) == [2] * 2 + [3] * 6
