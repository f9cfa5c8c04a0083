from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logsumexp
from torch.utils.data import DataLoader, TensorDataset

from abstain import (
    AbstentionModule,
    AdditiveCS,
    Batch,
    CrammerSinger,
    MultiplicativeCS,
    Output,
    check_calibration,
)
from tests.conftest import result_of
from tests.losses.theory import conditional_risk, departures_from_chow

COST = 0.25
FORMULAS = {
    MultiplicativeCS: lambda m, r: max(0, 1 - m) * max(0, 1 + r) + COST * max(0, 1 - 2 * r),
    AdditiveCS: lambda m, r: max(0, 1 - m + r) + COST * max(0, 1 - 2 * r),
    CrammerSinger: lambda m, r: max(0, 1 - m),
}


def made_up(rows=40, classes=5):
    scores = torch.randn(rows, classes, dtype=torch.float64, requires_grad=True)
    output = Output(scores, torch.randn(rows, dtype=torch.float64), torch.zeros(rows, 1))
    return output, Batch(None, torch.randint(classes, (rows,)), torch.arange(rows), rows)


def by_formula(formula, output, batch, temperature):
    losses = []
    for g, r, y in zip(output.scores.detach().numpy(), output.rejector, batch.target, strict=True):
        rivals = np.delete(g, y)
        rival = temperature * logsumexp(rivals / temperature) if temperature else rivals.max()
        losses.append(formula(g[y] - rival, float(r)))
    return np.mean(losses)


def test_the_floor_is_added_to_the_first_psi():
    def formula(m, r):
        return max(0, 1 - m) * (max(0, 1 + r) + 0.7) + COST * max(0, 1 - 2 * r)

    output, batch = made_up()
    loss = MultiplicativeCS(COST, floor=0.7).objective(output, batch)
    assert loss.item() == pytest.approx(by_formula(formula, output, batch, temperature=0))


@pytest.mark.parametrize(("floor", "learns"), [(0, False), (1, True)])
def test_the_floor_keeps_the_gradient_of_a_refused_row(floor, learns):
    output, batch = made_up()
    refused = output._replace(rejector=torch.full((batch.size,), -2.0))
    MultiplicativeCS(COST, floor=floor).objective(refused, batch).backward()
    assert bool(output.scores.grad.any()) == learns


@pytest.mark.parametrize("shape", ["hinge", "logistic"])
def test_mcs_with_a_floor_decides_by_chows_rule(shape):
    assert departures_from_chow(MultiplicativeCS(0.1, shape, shape, floor=1), 0.1) == 0


@pytest.mark.slow
def test_check_finds_the_hinges_with_a_floor_calibrated_at_a_linear_rate():
    verdict = check_calibration(MultiplicativeCS(0.1, floor=1, soft_margin=0.8))
    assert verdict.calibrated
    assert verdict.growth_rate == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("floor", [0, 1, 5])
@pytest.mark.parametrize(("cost", "classes"), [(0.05, 3), (0.2, 10), (0.45, 2), (0.45, 10)])
def test_hinge_mcs_obeys_the_linear_bound_in_the_docs(cost, classes, floor):
    rows = 20_000
    eta = (3 * torch.randn(rows, classes, dtype=torch.float64)).softmax(1)
    # Near the optimum, where the bound is tight, as well as far from it.
    noise = 2 * torch.rand(rows, 1, dtype=torch.float64) ** 3
    rejector = torch.randn(rows, dtype=torch.float64) * noise[:, 0]
    scores = (eta > 0.5) + noise * torch.randn_like(eta)

    least_error = 1 - eta.amax(1)
    error = 1 - eta.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    excess = torch.where(rejector > 0, error, cost) - least_error.clamp(max=cost)
    least_hinge = (2 * least_error).clamp(max=1)
    least_risk = least_hinge * floor + torch.minimum(1.5 * least_hinge, torch.tensor(3 * cost))
    risk = conditional_risk(MultiplicativeCS(cost, floor=floor), scores, rejector, eta)
    assert (excess > 0.01).sum() > 1000
    assert (excess <= (risk - least_risk) / (1 - 2 * cost) + 1e-5).all()


@pytest.mark.parametrize("method", FORMULAS)
@pytest.mark.parametrize(("progress", "temperature"), [(0, 1), (0.6, 0.25), (0.8, 0), (1, 0)])
def test_the_temperature_of_the_margin_falls_to_zero(method, progress, temperature):
    output, batch = made_up()
    loss = method(COST, soft_margin=0.8).objective(output, batch._replace(progress=progress))
    assert loss.item() == pytest.approx(by_formula(FORMULAS[method], output, batch, temperature))


def test_the_soft_margin_has_the_gradient_of_its_formula():
    output, batch = made_up(rows=6)
    method = AdditiveCS(COST, "logistic", "logistic", soft_margin=1)

    def loss(scores):
        return method.objective(output._replace(scores=scores), batch._replace(progress=0.5))

    assert torch.autograd.gradcheck(loss, output.scores)


@pytest.mark.parametrize("length", [{"max_epochs": 2}, {"max_steps": 8}])
def test_in_a_users_trainer_the_soft_phase_spans_the_run_and_validation_is_exact(length):
    seen = []

    class Watched(CrammerSinger):
        def training_scores(self, scores, target, progress):
            seen.append(progress)
            return super().training_scores(scores, target, progress)

    loader = DataLoader(TensorDataset(torch.randn(16, 3), torch.arange(16) % 3), batch_size=4)
    module = AbstentionModule(torch.nn.Identity(), Watched(COST, soft_margin=1), 3, 3)
    trainer = lightning.Trainer(**length, barebones=True, accelerator="cpu")
    trainer.fit(module, loader, loader)
    assert seen == [step / 8 for step in range(8)]


@pytest.mark.parametrize(
    "grid",
    [
        "--method.soft_margin 1 method.floor=0.5,1",
        "--method.floor 1 method.soft_margin=0,1 seed=0,1",
    ],
)
def test_a_soft_trial_of_a_stack_equals_its_lone_run(cli, grid):
    flags = "--config vehicle --trainer.max_epochs 4 --trainer.precision 64-true --cost 0.4"
    cli(f"sweep {flags} {grid} --workers 1 --sweep_dir sweep").ok()
    told = cli(f"fit {flags} --method.soft_margin 1 --method.floor 1 --run_dir lone").ok().err
    assert "floor of 1" in told
    assert "soft for the first 100%" in told

    alone = pd.read_csv("lone/metrics.csv")["train_surrogate_loss"]
    trials = [path.parent for path in Path("sweep").glob("*/result.json")]
    curves = [pd.read_csv(trial / "metrics.csv")["train_surrogate_loss"] for trial in trials]
    assert {result_of(trial)["hardware"]["stack"] for trial in trials} == {2}
    assert sum(np.allclose(curve, alone, rtol=1e-8) for curve in curves) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method.floor -1", "floor must be from 0"),
        ("--method.floor nan", "floor must be"),
        ("--method.soft_margin 80", "soft_margin must be a share from 0 to 1"),
        ("--method acs --method.floor 1", "method.floor"),
    ],
)
def test_a_bad_floor_or_share_gets_one_message(cli, flags, message):
    cli(f"fit --config vehicle {flags}").refused(message)
