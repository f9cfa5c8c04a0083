"""The closed form of the Fenchel–Young loss against a numerical solution of its definition."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import entr

from abstain import check_calibration
from abstain.losses.fenchel_young import FenchelYoung
from abstain.runtime.errors import InputError


def conjugate(scores, cost):
    """Maximise ⟨g, p⟩ + entropy(p) + the least expected L0-1-c under p. Return the value and p.

    The last unknown is that least loss, which no answer's error nor the cost may lie below.
    """
    classes = len(scores)
    solution = minimize(
        lambda x: -(scores @ x[:-1] + entr(x[:-1]).sum() + x[-1]),
        np.r_[np.full(classes, 1 / classes), 0],
        jac=lambda x: -np.r_[scores - np.log(x[:-1]) - 1, 1],
        bounds=[(1e-12, 1)] * classes + [(0, cost)],
        constraints=[
            {"type": "eq", "fun": lambda x: x[:-1].sum() - 1},
            {"type": "ineq", "fun": lambda x: 1 - x[:-1] - x[-1]},
        ],
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return -solution.fun, solution.x[:-1]


@pytest.mark.parametrize(("cost", "classes"), [(0.05, 2), (0.2, 3), (0.45, 6)])
def test_the_loss_its_gradient_and_its_probabilities_solve_the_definition(cost, classes):
    scores = 0.5 * torch.randn(30, classes, dtype=torch.float64)
    scores[:, 1] += torch.linspace(0, 5.5, 30)
    scores.requires_grad_()
    target = torch.randint(classes, (30,))
    method = FenchelYoung(cost).double()
    losses = method(scores, torch.zeros(30), target)
    losses.sum().backward()

    plain = scores.detach().numpy()
    values, p = map(np.array, zip(*(conjugate(row, cost) for row in plain), strict=True))
    regimes = np.sign(np.round(p.max(1) - (1 - cost), 5))
    assert set(regimes) == {-1, 0, 1}  # π is 0, between, and 1
    np.testing.assert_allclose(losses.detach(), values - plain[range(30), target], atol=1e-6)
    np.testing.assert_allclose(scores.grad, p - np.eye(classes)[target], atol=1e-4)
    np.testing.assert_allclose(method.log_probabilities(scores).detach().exp(), p, atol=1e-4)


def test_it_is_calibrated_and_convex_with_a_linear_growth_rate():
    verdict = check_calibration(FenchelYoung(0.2), classes=[3])
    assert verdict, str(verdict)
    assert verdict.convex
    assert verdict.growth_rate == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_it_is_finite_at_any_scores(dtype):
    limit = torch.finfo(dtype).max
    values = torch.tensor([-limit, -100, 0, 1, 100, limit], dtype=dtype)
    scores = torch.cartesian_prod(values, values).requires_grad_()
    losses = FenchelYoung(0.01)(scores, torch.zeros(36), torch.zeros(36, dtype=torch.long))
    losses.sum().backward()
    assert losses.isfinite().all()
    assert scores.grad.isfinite().all()


def test_a_cost_of_one_half_is_refused():
    with pytest.raises(InputError, match=r"below 0\.5"):
        FenchelYoung(0.5)
