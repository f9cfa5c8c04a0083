"""A member of a stack against the same trial run alone."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from abstain.config.resolve import resolve
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder
from abstain.runs.writer import dump_config
from abstain.sweeps import stacks
from abstain.training import stages
from abstain.training.fit import fit_stack
from abstain.training.run_module import LEADERS
from tests.conftest import ABSTAINING, result_of
from tests.sweeps.helpers import finished, results

SWEEP = "sweep --config vehicle --trainer.max_epochs 4 --trainer.precision 64-true --workers 2"
OWN = """
import torch
from torch import nn

from abstain import Chow, MultiplicativeCS, Surrogate, margin


class Explodes(MultiplicativeCS):
    def forward(self, scores, rejector, target):
        poison = torch.where((self.cost > 0.25) & (len(target) == 128), torch.nan, 1.0)
        return super().forward(scores, rejector, target) * poison


class KeepsANumber(Surrogate):
    def __init__(self, cost: float):
        super().__init__(cost)
        self.prices = [cost]

    def forward(self, scores, rejector, target):
        refusing = self.prices[0] * (1 - rejector).relu()
        return (1 - margin(scores, target) + rejector).relu() + refusing


class Focal(Chow):
    def __init__(self, cost: float, gamma: float = 1.0):
        super().__init__(cost)
        self.gamma = gamma

    def forward(self, scores, rejector, target):
        log_p = scores.log_softmax(-1).gather(-1, target[:, None])[:, 0]
        return -log_p * (1.1 - log_p.exp()) ** self.gamma


class Branches(Focal):
    def forward(self, scores, rejector, target):
        return super().forward(scores, rejector, target) * (2 if self.gamma > 1 else 1)


class TunesByAList(Chow):
    def __init__(self, cost: float, warmth: float = 1.0):
        super().__init__(cost)
        self.warmths = [warmth]

    def tune(self, scores, rejector, target, risk):
        self.temperature = self.warmths[0] * scores.std()


class Drifts(Surrogate):
    def __init__(self, cost: float):
        super().__init__(cost)
        self.register_buffer("usual", torch.tensor(1.0))

    def build_state(self, sizes):
        self.head = nn.Linear(sizes.features, 1)

    def objective(self, output, batch):
        missed = (1 - margin(output.scores, batch.target) + output.rejector).relu()
        loss = (missed + self.cost * (1 - output.rejector).relu()).mean() / self.usual
        if self.training:
            self.usual = 0.9 * self.usual + 0.1 * missed.mean().detach()
        self.log("usual", self.usual)
        return loss + batch.progress * (self.head(output.features)[:, 0] - missed).square().mean()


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
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)  # scored in float32


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        f"method={','.join(sorted(ABSTAINING))}",
        "method=chow,gamblers --trainer.weight_averaging 0.7 --model.confidence sirc",
        "method=mcs,acs --method.phi logistic --method.psi exponential --mend.enabled true",
        "--model.backbone own.Normed --optimizer SGD --optimizer.momentum 0.9 "
        "optimizer.lr=0.01,0.1 --trainer.accumulate_grad_batches 2",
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


@pytest.mark.parametrize(
    ("grid", "stacked", "networks"),
    [
        ("method=ce,chow,auto cost=0.2,0.4 optimizer.lr=0.01,0.05", [12], 2),
        ("optimizer.weight_decay=0,0.1 method.alpha=1,3 --model.backbone.hidden [8,8]", [4], 4),
        ("method=gamblers method.payoff=1.5,3", [2], 2),
        ("method=selectivenet cost=0.2,0.4 optimizer.lr=0.01,0.02", [4], 2),
        ("method=own.Drifts cost=0.2,0.4", [2], 2),
        ("method=own.Focal method.gamma=0.5,2 cost=0.2,0.4", [4], 2),
        ("method=own.Branches method.gamma=0.5,2 seed=0,1", [2, 2], 2),
        ("method=own.TunesByAList method.warmth=0.5,2 cost=0.2,0.4", [2, 2], 1),
    ],
)
def test_trials_of_other_rates_arguments_or_rules_stack(cli, grid, stacked, networks):
    Path("own.py").write_text(OWN)
    cli(f"{SWEEP} {grid} --workers 1 --sweep_dir stacked").ok()
    assert sizes() == [size for size in stacked for _ in range(size)]
    state = torch.load(max(Path("stacked").rglob("last.ckpt")))["state_dict"]
    assert len(state["members.member.model.network.predictor.head.bias"]) == networks
    for trial in SweepFolder(Path("stacked")).read().trials.values():
        Path("trial.yaml").write_text(dump_config(trial.config))
        cli(f"fit --config trial.yaml --run_dir alone/{trial.name}").ok()
        assert_equal_but_for_rounding(trial.name)


def test_a_stack_of_shared_networks_and_several_rates_goes_on_as_if_unbroken(cli):
    command = f"{SWEEP} method=ce,chow optimizer.lr=0.01,0.05 --workers 1"
    cli(f"{command} --sweep_dir whole").ok()
    cli(f"{command} --trainer.max_epochs 2 --sweep_dir half").ok()
    cli("sweep --extend half --trainer.max_epochs 4 --sweep_dir rest").ok()
    assert sizes("rest") == [4] * 4
    for whole, rest in zip(results("whole"), results("rest"), strict=True):
        ours, theirs = Run(Path("whole", whole["trial"])), Run(Path("rest", rest["trial"]))
        assert ours.metrics() == theirs.metrics()
        assert ours.result()["test"] == theirs.result()["test"]


def test_a_checkpoint_with_a_network_for_each_member_keeps_them(monkeypatch):
    """As those of earlier releases have."""
    flags = {"method": "chow", "trainer.max_epochs": 2}
    configs = [resolve("vehicle", flags | {"cost": cost}) for cost in (0.2, 0.4)]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "find_leaders", lambda *_: [])
        assert not list(fit_stack(configs, [Path("a"), Path("b")], Path("stack")))
    (path,) = Path("stack").rglob("last.ckpt")
    torch.save({k: v for k, v in torch.load(path).items() if k != LEADERS}, path)
    expected = result_of("b")["test"]
    Path("b/result.json").unlink()
    assert not list(fit_stack(configs, [Path("a"), Path("b")], Path("stack")))
    assert result_of("b")["test"] == expected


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
