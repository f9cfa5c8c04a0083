import math
import re

import pytest
import torch

from abstain import (
    AdditiveCS,
    CaoGCE,
    Chow,
    CostSensitive,
    MaoSingle,
    MozannarSontag,
    MultiplicativeCS,
    OneVsAll,
    Ramaswamy,
    TwoStage,
)
from abstain.runtime.errors import AbstainWarning
from tests.losses.flawed import Misprinted
from tests.losses.theory import (
    ACS_SHAPES,
    MCS_SHAPES,
    conditional_risk,
    departures_from_chow,
    minimise,
    posteriors,
)

PAPERS = [(MultiplicativeCS, *s) for s in MCS_SHAPES] + [(AdditiveCS, *s) for s in ACS_SHAPES]
SETTINGS = [(0.05, 3), (0.2, 10), (0.4, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("cost", "classes"), SETTINGS)
@pytest.mark.parametrize(("method", "phi", "psi"), PAPERS)
def test_the_papers_losses_decide_by_chows_rule(method, phi, psi, cost, classes):
    assert departures_from_chow(method(cost, phi, psi), cost, classes) == 0


@pytest.mark.parametrize(("cost", "classes"), SETTINGS)
@pytest.mark.parametrize(
    "method",
    [Ramaswamy, TwoStage, Chow, MaoSingle, MozannarSontag, CaoGCE, CostSensitive, OneVsAll],
)
def test_the_calibrated_baselines_decide_by_chows_rule(method, cost, classes):
    assert departures_from_chow(method(cost), cost, classes) == 0


@pytest.mark.parametrize("method", [TwoStage, Chow])
def test_some_baselines_stay_calibrated_above_one_half(method):
    assert departures_from_chow(method(0.7), 0.7, classes=10) == 0


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.6, 1.25])
@pytest.mark.parametrize("shape", ["hinge", "exponential", "logistic"])
@pytest.mark.parametrize("method", [MultiplicativeCS, AdditiveCS])
def test_a_wrong_alpha_fails_and_is_calibrated_for_the_cost_it_names(method, shape, factor):
    alpha = factor * float(method(0.15, shape, shape).alpha)
    with pytest.warns(AbstainWarning, match="optimises a cost of") as warned:
        loss = method(0.15, shape, shape, alpha)
    named = float(re.search(r"cost of ([\d.]+),", str(warned[0].message))[1])
    assert departures_from_chow(loss, 0.15) > 0
    assert departures_from_chow(loss, named) == 0
    assert loss.departures()


def test_the_calibrated_alpha_given_by_hand_is_no_departure(recwarn):
    assert MultiplicativeCS(0.1, alpha=2).departures() == []
    assert not recwarn


def test_the_misprinted_psi_fails():
    assert departures_from_chow(Misprinted(0.2), 0.2) > 0


def test_hinge_acs_has_its_closed_form_minimiser():
    """By brute force, as Adam only creeps along the hinge's ridges."""
    steps = torch.arange(-2, 2.01, 0.25, dtype=torch.float64)
    grid = torch.cartesian_prod(steps, steps, steps)
    scores, rejector = torch.nn.functional.pad(grid[:, :2], (0, 1)), grid[:, 2]
    for eta in posteriors(0.3, classes=3):
        risk = conditional_risk(AdditiveCS(0.3), scores, rejector, eta.expand(len(grid), 3))
        assert rejector[risk.argmin()] == (0.5 if eta.max() > 0.7 else -1)
        assert float(risk.min()) == pytest.approx(3 * min(1 - float(eta.max()), 0.3))


def test_exponential_mcs_has_its_closed_form_minimiser():
    eta = posteriors(0.2, classes=3)
    eta = eta[(eta.amax(1) >= 0.5) & (eta.amax(1) < 0.98)]
    _, rejector = minimise(MultiplicativeCS(0.2, "exponential", "exponential"), eta)
    alpha, top = 2 * math.sqrt(0.8 / 0.2), eta.amax(1)
    expected = (alpha * 0.2 / (2 * (top * (1 - top)).sqrt())).log() / (alpha + 1)
    torch.testing.assert_close(rejector, expected, atol=0.005, rtol=0)


@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize("cost", [0.05, 0.2, 0.45])
def test_hinge_acs_obeys_the_linear_bound_of_theorem_5_1(cost, classes):
    rows = 20_000
    eta = (3 * torch.randn(rows, classes, dtype=torch.float64)).softmax(1)
    # Near the optimum, where the bound is tight, as well as far from it.
    noise = 2 * torch.rand(rows, 1, dtype=torch.float64) ** 3
    rejector = torch.randn(rows, dtype=torch.float64) * noise[:, 0]
    best = torch.nn.functional.one_hot(eta.argmax(1), classes) * (1 + rejector[:, None])
    scores = best + noise * torch.randn_like(eta)

    least = (1 - eta.amax(1)).clamp(max=cost)
    wrong = 1 - eta.gather(1, scores.argmax(1, keepdim=True))[:, 0]
    excess = torch.where(rejector > 0, wrong, cost) - least
    surrogate_excess = conditional_risk(AdditiveCS(cost), scores, rejector, eta) - 3 * least
    assert (excess > 0.01).sum() > 1000
    assert (excess <= surrogate_excess / (1 - 2 * cost) + 1e-6).all()
