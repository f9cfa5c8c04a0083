"""The check against closed forms, and against the gradient descent of theory.py."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from scipy.optimize import brentq

from abstain import (
    AdditiveCS,
    CaoGCE,
    Chow,
    CostSensitive,
    CrossEntropy,
    MaoSingle,
    MozannarSontag,
    MultiplicativeCS,
    OneVsAll,
    Ramaswamy,
    TwoStage,
    check_calibration,
)
from abstain.runtime.errors import AbstainWarning
from tests.losses import flawed
from tests.losses.theory import conditional_risk, minimise


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "convex"),
    [
        (MultiplicativeCS(0.3), False),
        (AdditiveCS(0.01, "logistic", "logistic"), True),
        (Ramaswamy(0.1), True),
        (TwoStage(0.2), True),
        (Chow(0.7), True),
        (MaoSingle(0.2), False),
        (MozannarSontag(0.1), True),
        (CaoGCE(0.4), False),
        (CostSensitive(0.2), True),
        (CostSensitive(0.05, "sigmoid"), False),
        (OneVsAll(0.3), True),
    ],
    ids=lambda each: type(each).__name__,
)
def test_it_passes_what_claims_calibration(method, convex):
    verdict = check_calibration(method, classes=[5])
    assert verdict, str(verdict)
    assert verdict.convex == convex


def test_hinge_acs_grows_linearly_and_meets_the_bound_of_theorem_5_1():
    verdict = check_calibration(AdditiveCS(0.2))
    assert verdict.growth_rate == pytest.approx(1, abs=0.05)
    assert (verdict.growth.loss <= verdict.growth.risk / (1 - 2 * 0.2) + 1e-6).all()
    # At an error of c + ε, the least risk is 3c, and at r = 0 it is 2(c + ε) + c. At c − ε, the
    # least is 3(c − ε), and at r = 0 it is ε more.
    assert verdict.growth.risk[:6] == pytest.approx(verdict.growth.loss[:6], rel=0.01)


def test_exponential_mcs_grows_as_a_square_root_with_its_closed_form():
    cost, alpha = 0.2, 4

    def excess(error):
        h = 2 * math.sqrt(error * (1 - error))
        r = math.log(alpha * cost / h) / (alpha + 1)
        return h + cost - (h * math.exp(r) + cost * math.exp(-alpha * r))

    verdict = check_calibration(MultiplicativeCS(cost, "exponential", "exponential"))
    assert verdict.growth_rate == pytest.approx(0.5, abs=0.05)
    expected = [min(excess(cost - each), excess(cost + each)) for each in verdict.growth.loss[:6]]
    assert verdict.growth.risk[:6] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("alpha", "real"), [(1.2, 0.12), (2.04, 0.204)])
def test_it_catches_a_wrong_alpha_and_names_the_real_cost(alpha, real):
    with pytest.warns(AbstainWarning):
        verdict = check_calibration(MultiplicativeCS(0.2, alpha=alpha))
    assert not verdict
    assert verdict.real_cost == (real, real)
    assert min(0.2, real) < 1 - max(verdict.counter_example.posterior) < max(0.2, real)
    assert verdict.growth_rate is None


def test_it_catches_a_loss_that_is_calibrated_for_two_classes_alone():
    method = flawed.OnlyForTwo(0.2)
    verdict = check_calibration(method)
    assert verdict.classes == (2, 3)
    assert "With 2 classes, it seems calibrated" in str(verdict)
    # It answers where (Σ√η)² − 1 is below α·c.
    even = brentq(lambda e: (math.sqrt(1 - e) + math.sqrt(2 * e)) ** 2 - 1.8, 0, 0.2)
    assert verdict.real_cost[0] == pytest.approx(even, abs=0.001)
    assert even + 0.01 < verdict.real_cost[1] < 0.2

    example = verdict.counter_example
    eta, scores = (torch.tensor([each]).double() for each in (example.posterior, example.scores))
    claimed = conditional_risk(method, scores, torch.tensor([example.rejector]).double(), eta)
    descended = conditional_risk(method, *minimise(method, eta), eta)
    assert float(claimed) == pytest.approx(float(descended), rel=1e-4)
    assert (example.prediction, example.rejector < 0, eta.max() > 0.8) == (None, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "words"),
    [
        (flawed.Misprinted(0.2), "never abstains"),
        (CrossEntropy(0.2), "never abstains"),
        (flawed.Backwards(0.2), "optimises no cost"),
        (flawed.Indifferent(0.2), "NOT calibrated"),
    ],
    ids=["misprinted", "ce", "backwards", "indifferent"],
)
def test_it_catches_other_flaws(method, words):
    verdict = check_calibration(method)
    assert not verdict.calibrated
    assert words in str(verdict)


def test_it_minds_no_scale_and_leaves_no_trace():
    class Tiny(AdditiveCS):
        def forward(self, scores, rejector, target):
            return 1e-9 * super().forward(scores, rejector, target)

    method, state = Tiny(0.2), torch.get_rng_state()
    with torch.no_grad():
        assert check_calibration(method, classes=[3])
    assert torch.get_rng_state().equal(state)
    assert (method.cost.dtype, method.training) == (torch.float32, True)


def test_the_command_draws_its_plot_and_exits_with_1_on_a_counter_example(cli):
    shutil.copy(flawed.__file__, "mine.py")
    passed = cli("check --method mine.OnlyForTwo --cost 0.2 --classes 2").ok()
    assert "numerical evidence, not proof" in passed.out
    failed = cli("check --method acs --method.alpha 3 --cost 0.1 --output plot")
    assert failed.status == 1
    assert "really optimises a cost of 0.15." in failed.out
    for folder in ("runs/check-mine.OnlyForTwo-c0.2", "plot"):
        assert Path(folder, "growth.png").stat().st_size > 20_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method acs", "--cost"),
        ("--method asc --cost 0.2", "Did you mean acs?"),
        ("--method acs --cost 0.7", "below 0.5"),
        ("--method acs --cost 0.2 --classes 1", "from 2 to 100"),
        ("--method acs --cost 0.2 --classes many", "whole numbers"),
        ("--method acs --cost 0.2 --seed 1", "unexpected '--seed'"),
        ("--method acs --cost 0.2 --method.phy hinge", "Did you mean method.phi?"),
        ("--method gamblers --cost 0.2 --method.payoff 2.2", "below the number of classes, 2"),
        ("--method mine.Reduced --cost 0.2", "unreduced"),
        ("--method mine.Undefined --cost 0.2", "NaN"),
    ],
)
def test_bad_input_gets_one_message(cli, flags, message):
    shutil.copy(flawed.__file__, "mine.py")
    cli(f"check {flags}").refused(message)
    assert not Path("runs").exists()


def test_a_class_is_no_method():
    with pytest.raises(ValueError, match="given its cost"):
        check_calibration(AdditiveCS)
