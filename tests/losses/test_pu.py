"""By simulation: positives are N(1, 1), negatives N(−1, 1), and the score is 3x."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from abstain import NonNegativePU, UnbiasedPU
from abstain.losses.baselines import MarginThreshold
from abstain.losses.risks import PN, labels_under, with_true_gradient
from abstain.losses.rule import TensorDecision

PRIOR, DRAWS = 0.4, 20_000
X = np.linspace(-10, 10, 4001)


def sample(positives, others, draws=(), share=PRIOR):
    """`others` come from a population with this `share` of positives."""
    sign = torch.where(torch.rand(*draws, others) < share, 1.0, -1.0)
    centres = torch.cat([torch.ones(*draws, positives), sign], -1).double()
    target = (torch.arange(positives + others) < positives).long().expand_as(centres)
    return centres + torch.randn_like(centres), target


def sigmoid_loss(score):
    return lambda labels: torch.sigmoid(-score * (2 * labels - 1))


def true_risk():
    wrong = 1 / (1 + np.exp(3 * X))
    return np.trapezoid(
        PRIOR * norm.pdf(X - 1) * wrong + (1 - PRIOR) * norm.pdf(X + 1) * (1 - wrong), X
    )


@pytest.mark.parametrize(("risk", "share"), [(UnbiasedPU(PRIOR), PRIOR), (PN(PRIOR), 0)])
def test_upu_and_pn_are_unbiased(risk, share):
    x, target = sample(5, 10, [DRAWS], share)
    estimates = risk(sigmoid_loss(3 * x), target)
    assert abs(estimates.mean() - true_risk()) < 3 * estimates.std() / DRAWS**0.5


@pytest.mark.slow
def test_nnpu_has_a_positive_bias_that_vanishes_and_no_larger_squared_error():
    biases = []
    for size in (5, 20, 80):
        x, target = sample(size, 2 * size, [DRAWS])
        upu, nnpu = (
            kind(PRIOR)(sigmoid_loss(3 * x), target) for kind in (UnbiasedPU, NonNegativePU)
        )
        biases.append(float((nnpu - upu).mean()))  # paired, as uPU has no bias
        assert (nnpu - true_risk()).square().mean() <= (upu - true_risk()).square().mean()
    assert biases[0] > 0.005
    assert biases[0] > 5 * biases[1] > 100 * biases[2] >= 0


@pytest.mark.parametrize(
    ("unlabelled", "beta", "value", "gradient"),
    [
        (0.5, 0.0, 0.08 + 0.18, [[-0.4, 0.4], [1, 0]]),  # B = 0.18: A + B
        (0.3, 0.0, 0.08, [[0.2, 0], [-0.5, 0]]),  # B = −0.02: −γB
        (0.3, 0.1, 0.08, [[-0.4, 0.4], [1, 0]]),  # the same B is within β
    ],
)
def test_nnpu_reports_the_risk_and_descends_what_the_paper_does(unlabelled, beta, value, gradient):
    losses = torch.tensor([[0.8, 0.2], [unlabelled, 9.0]], requires_grad=True)
    risk = NonNegativePU(PRIOR, beta, gamma=0.5)(
        lambda y: losses[range(2), y], torch.tensor([1, 0])
    )
    risk.backward()
    assert risk.item() == pytest.approx(value)
    torch.testing.assert_close(losses.grad, torch.tensor(gradient))


@pytest.mark.parametrize("unlabelled", [0.5, 0.3])  # B above and below 0
def test_a_line_search_gets_the_gradient_of_the_value(unlabelled):
    losses = torch.tensor([[0.8, 0.2], [unlabelled, 9.0]], dtype=torch.float64, requires_grad=True)
    risk = with_true_gradient(NonNegativePU(PRIOR))
    assert torch.autograd.gradcheck(
        lambda table: risk(lambda y: table[range(2), y], torch.tensor([1, 0])), losses
    )


def test_the_estimate_of_l01c_and_its_threshold_match_the_truth():
    x, target = sample(100_000, 200_000)
    counts = labels_under(UnbiasedPU(PRIOR), target).count(
        TensorDecision((x > 0).long(), x.abs() <= 0.5)
    )
    errors, refused = counts.errors / counts.samples, counts.rejection_ratio()
    assert errors == pytest.approx(norm.cdf(-1.5), abs=0.003)
    assert refused == pytest.approx(norm.cdf(-0.5) - norm.cdf(-1.5), abs=0.003)

    log_odds = 2 * x + np.log(PRIOR / (1 - PRIOR))
    method, scores = MarginThreshold(0.2), torch.column_stack([0 * x, log_odds])
    method.tune(scores, 0 * x, target, NonNegativePU(PRIOR))
    assert float(method.threshold) == pytest.approx(np.log(0.8 / 0.2), abs=0.25)  # Chow's rule
