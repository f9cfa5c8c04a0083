"""The trained baselines and the deferral losses, against plain loops over their formulas."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import abstain
from abstain import Batch, Output, Sizes

N, K, F = 7, 4, 5


def made_up():
    output = Output(2 * torch.randn(N, K), torch.randn(N), torch.randn(N, F))
    extras = {"expert": torch.randint(K, (N,))}
    return output, Batch(None, torch.randint(K, (N,)), torch.arange(N) + 2, N, extras=extras)


def built(method):
    method.build_state(Sizes(K, F, N + 2))
    return method


def softmax(values):
    return [math.exp(each) / sum(map(math.exp, values)) for each in values]


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def rows(output, batch):
    return list(zip(*(x.tolist() for x in (*output[:2], batch.target)), strict=True))


def test_selectivenet():
    method, (output, batch) = built(abstain.SelectiveNet(0.1, 0.9, 20, 0.3)), made_up()
    coverage = np.mean([sigmoid(r) for _, r, _ in rows(output, batch)])
    risk = np.mean([-sigmoid(r) * math.log(softmax(g)[y]) for g, r, y in rows(output, batch)])
    second = zip(method.auxiliary(output.features).tolist(), batch.target, strict=True)
    auxiliary = np.mean([-math.log(softmax(g)[y]) for g, y in second])
    expected = 0.3 * (risk / coverage + 20 * (0.9 - coverage) ** 2) + 0.7 * auxiliary
    assert method.objective(output, batch).item() == pytest.approx(expected, rel=1e-5)
    assert method.objective(output._replace(rejector=output.rejector - 1e4), batch).isfinite()


@pytest.mark.parametrize("beta", [0, 0.3])
def test_self_adaptive_training_over_three_visits(beta):
    method, t = built(abstain.SelfAdaptive(0.1, entropy=beta)), [1.0] * N
    batch = made_up()[1]
    for _ in range(3):
        output, losses = made_up()[0], []
        for n, (g, r, y) in enumerate(rows(output, batch)):
            t[n], q = 0.9 * t[n] + 0.1 * softmax(g)[y], softmax([*g, r])
            entropy = -sum(p * math.log(p) for p in softmax(g))
            losses.append(-t[n] * math.log(q[y]) - (1 - t[n]) * math.log(q[-1]) + beta * entropy)
        assert method.train().objective(output, batch) == pytest.approx(np.mean(losses), rel=1e-5)
        method.eval().objective(*made_up())
    assert method.targets.tolist() == pytest.approx([1, 1, *t])
    ranks = [max(softmax(g)) if beta else -softmax([*g, r])[-1] for g, r, _ in rows(output, batch)]
    assert method.acceptance(*output[:2]).argsort().tolist() == list(np.argsort(ranks))


def test_confidnet():
    output, batch = made_up()
    expected = np.mean([(sigmoid(r) - softmax(g)[y]) ** 2 for g, r, y in rows(output, batch)])
    assert abstain.ConfidNet(0.1).objective(output, batch) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("epochs", [2, 5, 7, 10, 200])
@pytest.mark.parametrize("method", [abstain.SelfAdaptive, abstain.ConfidNet])
def test_the_stages_share_the_epochs(method, epochs):
    assert sum(round(stage.epochs * epochs) for stage in method(0.1).stages()) == epochs


def test_the_deferral_losses_and_their_published_rule():
    output, batch = made_up()
    softmaxed, one_vs_all = [], []
    for (g, r, y), answer in zip(rows(output, batch), batch.extras["expert"], strict=True):
        q, right = softmax([*g, r]), answer == y
        softmaxed.append(-0.5 * math.log(q[y]) - math.log(q[-1]) if right else -math.log(q[y]))
        signed = [x if j == y else -x for j, x in enumerate(g)] + [r if right else -r]
        one_vs_all.append(-sum(math.log(sigmoid(x)) for x in signed))
    methods = abstain.SoftmaxDeferral(0.0, alpha=0.5), abstain.OneVsAllDeferral(0.0)
    scores, rejector = 3 * torch.randn(500, K), 6 * torch.randn(500)
    for method, losses in zip(methods, (softmaxed, one_vs_all), strict=True):
        assert method.objective(output, batch) == pytest.approx(np.mean(losses), rel=1e-5)
        assert (method.acceptance(scores, rejector) > 0).equal(scores.amax(1) > rejector)


@pytest.mark.parametrize("kind", [abstain.SoftmaxDeferral, abstain.OneVsAllDeferral])
def test_at_the_minimiser_the_acceptance_is_what_answering_saves(kind):
    method, eta, accuracy = kind(0.05).double(), torch.tensor([0.7, 0.2, 0.1]).double(), 0.85

    def risk(point):
        outputs = torch.tensor(point).expand(3, -1)
        both = (
            method.losses(outputs[:, :3], outputs[:, 3], torch.arange(3), torch.full((3,), v))
            for v in (0.0, 1.0)
        )
        return float(eta @ torch.lerp(*both, accuracy))

    best = torch.tensor(minimize(risk, np.zeros(4)).x)[None]
    saved = (0.05 + 1 - accuracy) - (1 - 0.7)
    assert method.acceptance(best[:, :3], best[:, 3]) == pytest.approx(saved, abs=1e-3)


def test_the_plug_in_recovers_an_experts_accuracy_on_each_class():
    accuracies, scores = torch.tensor([0.95, 0.6, 0.3, 0.8]), 3 * torch.randn(20_000, K)
    target = scores.softmax(1).multinomial(1)[:, 0]
    expert = torch.where(torch.rand(len(target)) < accuracies[target], target, (target + 1) % K)
    method, rejector = built(abstain.PlugInDeferral(0.1)), torch.zeros(len(target))
    method.tune(scores, rejector, target, expert=expert)
    truth = scores.softmax(1).amax(1) - scores.softmax(1) @ accuracies + 0.1
    assert (method.acceptance(scores, rejector) - truth).abs().max() < 0.03


@pytest.mark.slow
def test_check_passes_the_consistent_losses_and_fails_another():
    assert abstain.check_calibration(abstain.OneVsAllDeferral(0.1), classes=[3])
    assert abstain.check_calibration(abstain.SoftmaxDeferral(0.0), classes=[3])
    verdict = abstain.check_calibration(abstain.SoftmaxDeferral(0.0, alpha=0.5), classes=[3])
    # q_y ∝ η_y·(αa + 1 − a) and q_r ∝ a, so at a = 0.65 it answers only above η = 0.65 / 0.675.
    assert verdict.real_cost == pytest.approx((1 - 0.65 / 0.675,) * 2, abs=0.002)
    assert "experts of accuracy 0.65" in " ".join(str(verdict).split())


def test_the_deferral_metric_counts_both_kinds_of_mistake():
    (scores, acceptance, _), batch = made_up()
    expert, metric = batch.extras["expert"], abstain.DeferralLoss(0.2)
    costs = [
        float(np.argmax(g) != y) if r > 0 else 0.2 + float(expert[n] != y)
        for n, (g, r, y) in enumerate(rows((scores, acceptance), batch))
    ]
    for part in torch.arange(N).split(3):
        metric.update(scores[part], acceptance[part], batch.target[part], expert[part])
    assert metric.compute() == pytest.approx(np.mean(costs))
