import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import abstain
from abstain import (
    AdditiveCS,
    CaoGCE,
    Chow,
    CostSensitive,
    CrammerSinger,
    CrossEntropy,
    Gamblers,
    MaoSingle,
    MozannarSontag,
    MultiplicativeCS,
    OneVsAll,
    Ramaswamy,
    Stage,
    TwoStage,
)
from abstain.losses.confidence import log_odds
from tests.losses.theory import ACS_SHAPES, MCS_SHAPES

EVERY_LOSS = [
    *(
        pytest.param(partial(MultiplicativeCS, phi=a, psi=b), id=f"mcs-{a}-{b}")
        for a, b in MCS_SHAPES
    ),
    *(pytest.param(partial(AdditiveCS, phi=a, psi=b), id=f"acs-{a}-{b}") for a, b in ACS_SHAPES),
    *(CrossEntropy, CrammerSinger, Ramaswamy, TwoStage, Chow),
    *(MaoSingle, MozannarSontag, CaoGCE, CostSensitive, OneVsAll, Gamblers),
]


def batch(rows=50, classes=4):
    scores = 2 * torch.randn(rows, classes, dtype=torch.float64)
    return scores, torch.randn(rows, dtype=torch.float64), torch.randint(classes, (rows,))


C = 0.25


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (
            MultiplicativeCS(C),
            lambda m, r, p: max(0, 1 - m) * max(0, 1 + r) + C * max(0, 1 - 2 * r),
        ),
        (AdditiveCS(C), lambda m, r, p: max(0, 1 - m + r) + C * max(0, 1 - 2 * r)),
        (
            AdditiveCS(C, "logistic", "exponential"),
            lambda m, r, p: math.log(1 + math.exp(r - m)) + C * math.exp(-2 * (1 - C) * r),
        ),
        (CrossEntropy(C), lambda m, r, p: -math.log(p)),
        (Chow(C), lambda m, r, p: -math.log(p)),
        (CrammerSinger(C), lambda m, r, p: max(0, 1 - m)),
        (Ramaswamy(C), lambda m, r, p: 2 * C * max(0, 1 - m, 1 - m * (1 - C) / C)),
        (Ramaswamy(0.5), lambda m, r, p: max(0, 1 - m)),
        (TwoStage(C), lambda m, r, p: (m < 0) * math.exp(r) + C * math.exp(-r)),
        (MaoSingle(C, 2), lambda m, r, p: (1 - p) * math.exp(2 * r) + C * math.exp(-2 * r)),
    ],
)
def test_a_loss_is_its_formula(loss, formula):
    scores, rejector, target = batch()
    expected = [
        formula(g[y] - np.delete(g, y).max(), r, softmax(g)[y])
        for g, r, y in zip(scores.numpy(), rejector.tolist(), target.tolist(), strict=True)
    ]
    np.testing.assert_allclose(loss(scores, rejector, target), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (MozannarSontag(C), lambda own, others, q, rest: -np.log(q) - (1 - C) * np.log(rest)),
        (CaoGCE(C), lambda own, others, q, rest: (1 - q**0.7 + (1 - C) * (1 - rest**0.7)) / 0.7),
        (Gamblers(C), lambda own, others, q, rest: -np.log(q + rest / 2.2)),
        (OneVsAll(C), lambda own, others, q, rest: -np.log(expit([own, *-others])).sum()),
        (
            CostSensitive(C),
            lambda own, others, q, rest: C * max(0, 1 - own) + (1 - C) * (1 + others).clip(0).sum(),
        ),
        (
            CostSensitive(C, "sigmoid"),
            lambda own, others, q, rest: C * expit(-own) + (1 - C) * expit(others).sum(),
        ),
    ],
)
def test_a_loss_on_all_scores_is_its_formula(loss, formula):
    scores, rejector, target = batch()
    expected = [
        formula(g[y], np.delete(g, y), *softmax([*g, r])[[y, -1]])
        for g, r, y in zip(scores.numpy(), rejector.tolist(), target.tolist(), strict=True)
    ]
    np.testing.assert_allclose(loss(scores, rejector, target), expected, rtol=1e-6)


def test_the_cost_sensitive_rule_refuses_no_positive_score_and_two():
    scores = torch.tensor([[-1.0, -2, -3], [2, 1, -3], [-1, 2, -3]])
    assert (CostSensitive(C).acceptance(scores, torch.zeros(3)) > 0).tolist() == [0, 0, 1]


def test_gamblers_tunes_its_threshold_to_the_cheapest_and_keeps_the_budget():
    scores, _, _ = batch(2000)
    target = scores.softmax(1).multinomial(1)[:, 0]
    rejector = scores.logsumexp(1) - log_odds(scores) + 9  # it ranks well, and refuses all
    gamblers, wrong = Gamblers(C), scores.argmax(1) != target
    gamblers.tune(scores, rejector, target)
    ours = abstain.abstention_loss(scores, gamblers.acceptance(scores, rejector), target, C)
    least = min(torch.where(log_odds(scores) > t, wrong, C).mean() for t in log_odds(scores))
    assert float(ours) == pytest.approx(float(least), abs=0.003)
    assert least < C - 0.02
    assert sum(stage.epochs for stage in gamblers.stages()) == pytest.approx(1)


def test_exponential_acs_is_exponential_mcs():
    inputs = batch()
    acs, mcs = (each(0.2, "exponential", "exponential") for each in (AdditiveCS, MultiplicativeCS))
    torch.testing.assert_close(acs(*inputs), mcs(*inputs))


def convexity_violations(loss, scale):
    (g, r, target), (h, s, _) = batch(5000), batch(5000)
    g, r, h, s = (scale * each for each in (g, r, h, s))
    t = torch.rand(5000, dtype=torch.float64)
    between = loss(torch.lerp(g, h, t[:, None]), torch.lerp(r, s, t), target)
    chord = torch.lerp(loss(g, r, target), loss(h, s, target), t)
    return int((between > chord * (1 + 1e-9) + 1e-9).sum())


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize(("phi", "psi"), ACS_SHAPES)
def test_acs_is_jointly_convex(phi, psi, scale):
    assert convexity_violations(AdditiveCS(0.2, phi, psi), scale) == 0


def test_hinge_mcs_is_not_jointly_convex():
    assert convexity_violations(MultiplicativeCS(0.2), 1) > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("make", EVERY_LOSS)
def test_losses_and_gradients_are_finite_at_any_scores(make, dtype):
    limit = torch.finfo(dtype).max
    values = torch.tensor([-limit, -6e4, -100, 0, 1, 100, 6e4, limit], dtype=dtype)
    grid = torch.cartesian_prod(values, values, values)
    scores, rejector = grid[:, :2].clone().requires_grad_(), grid[:, 2].clone().requires_grad_()
    method = make(0.01).to(dtype)
    loss = method(scores, rejector, torch.zeros(len(grid), dtype=torch.long))
    loss.sum().backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite().all()
    assert all(each.grad is None or each.grad.isfinite().all() for each in (scores, rejector))
    assert not method.acceptance(scores, rejector).isnan().any()


def test_a_far_wrong_score_still_gets_a_gradient_under_the_exponential():
    scores = torch.tensor([[0.0, 500.0]], requires_grad=True)
    AdditiveCS(0.1, "exponential")(scores, torch.zeros(1), torch.tensor([0])).backward()
    assert scores.grad[0, 0] < 0 < scores.grad[0, 1]


@pytest.mark.parametrize("make", EVERY_LOSS)
def test_losses_map_over_stacked_costs(make):
    methods, inputs = [make(cost) for cost in (0.1, 0.3)], batch()
    _, buffers = torch.func.stack_module_state(methods)
    stacked = torch.vmap(lambda state: torch.func.functional_call(methods[0], state, inputs))(
        buffers
    )
    torch.testing.assert_close(stacked, torch.stack([method(*inputs) for method in methods]))


@pytest.mark.parametrize("method", [CrossEntropy, CrammerSinger])
def test_plain_classifiers_answer_even_on_a_tie(method):
    assert (method(0.1).acceptance(torch.zeros(1, 1000), torch.tensor([-9.0])) > 0).all()


def test_confidence_does_not_saturate_into_ties():
    scores = torch.tensor([[50.0, 0, 0], [60.0, 0, 0], [900.0, 0, 0]])
    np.testing.assert_allclose(log_odds(scores), scores[:, 0] - math.log(2), rtol=1e-6)


@pytest.mark.parametrize("truth", [0.05, 1.0, 7.0])
def test_chow_finds_the_likeliest_temperature(truth):
    logits, rejector, _ = batch(2000)
    target, scores = logits.softmax(1).multinomial(1)[:, 0], logits * truth
    chow = Chow(0.2)
    chow.tune(scores, rejector, target)
    best = minimize_scalar(
        lambda t: log_loss(target, softmax(scores.numpy() / t, axis=1)),
        bounds=(truth / 2, truth * 2),
    )
    assert float(chow.temperature) == pytest.approx(best.x, rel=0.005)
    confident = (scores / chow.temperature).softmax(1).amax(1) > 0.8
    assert torch.equal(chow.acceptance(scores, rejector) > 0, confident)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MultiplicativeCS(0.7), "below 0.5 for MCS, got 0.7. For a higher cost, use"),
        (lambda: AdditiveCS(0), "above 0"),
        (lambda: AdditiveCS(math.nan), "got nan"),
        (lambda: Ramaswamy(0.6), "at most 0.5"),
        (lambda: CostSensitive(0.5), "below 0.5"),
        (lambda: CaoGCE(0.1, power=0), "power"),
        (lambda: Gamblers(0.1, payoff=1), "payoff"),
        (lambda: Gamblers(0.1, warm_up=1), "warm_up"),
        (lambda: Chow(1), "below 1"),
        (lambda: AdditiveCS(0.1, alpha=-1), "alpha must be above 0"),
        (lambda: AdditiveCS(0.1, phi="hinje"), "Did you mean hinge"),
        (lambda: AdditiveCS(0.1, phi="logistic"), "smooth psi"),
        (lambda: Stage(Chow(0.1), trains=("trunk",)), "predictor"),
        (lambda: Stage(Chow(0.1), rows=(0.5, 0.5)), "rows"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_every_public_name_resolves_and_no_other():
    assert all(getattr(abstain, name).__name__.endswith(name) for name in abstain.__all__)
    assert not hasattr(abstain, "hinge")
