import math
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torchmetrics import MetricCollection

import abstain
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.outcomes import RiskCoverage
from abstain.decisions.summary import summarise
from abstain.metrics.samples import SampleStats
from tests.samples import sample_of
from tests.training.pretend_device import DEVICE, PretendDevice

COST = 0.3


def reference_curve(wrong, acceptance):
    levels = sorted(set(acceptance), reverse=True)
    points = [((acceptance >= t).mean(), wrong[acceptance >= t].mean(), t) for t in levels]
    return np.array(points).T


def reference_aurc(wrong, acceptance):
    coverage, risk, _ = reference_curve(wrong, acceptance)
    return coverage[0] * risk[0] + np.trapezoid(risk, coverage)


def reference_augrc(wrong, acceptance):
    error = wrong.mean()
    return (1 - roc_auc_score(~wrong, acceptance)) * error * (1 - error) + error**2 / 2


METRICS = {
    "loss": (
        partial(abstain.AbstentionLoss, COST),
        partial(abstain.abstention_loss, cost=COST),
        lambda wrong, acceptance: np.where(acceptance > 0, wrong, COST).mean(),
    ),
    "error": (
        abstain.MisclassificationError,
        abstain.misclassification_error,
        lambda wrong, acceptance: wrong[acceptance > 0].mean(),
    ),
    "rejection": (
        abstain.RejectionRatio,
        abstain.rejection_ratio,
        lambda wrong, acceptance: (acceptance <= 0).mean(),
    ),
    "curve": (abstain.RiskCoverageCurve, abstain.risk_coverage_curve, reference_curve),
    "aurc": (abstain.AURC, abstain.aurc, reference_aurc),
    "augrc": (abstain.AUGRC, abstain.augrc, reference_augrc),
}


def samples(rows=301, dtype=torch.float32):
    """With many ties, and acceptances of exactly 0."""
    torch.manual_seed(rows)
    scores, acceptance = torch.randn(rows, 3), (4 * torch.randn(rows)).round() / 4
    return scores.to(dtype), acceptance.to(dtype), torch.randint(3, (rows,))


def check(name, value, scores, acceptance, target):
    wrong = scores.double().numpy().argmax(1) != target.numpy()
    expected = METRICS[name][2](wrong, acceptance.double().numpy())
    value = torch.stack(list(value)) if name == "curve" else value
    np.testing.assert_allclose(value.numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", METRICS)
def test_function_and_batched_class_match_numpy(name, dtype):
    make, function, _ = METRICS[name]
    scores, acceptance, target = everything = samples(dtype=dtype)
    check(name, function(*everything), *everything)
    check(name, function(scores.argmax(1), acceptance, target), *everything)

    metric = make().to(dtype)
    metric.update(*samples(7))
    metric.reset()
    for part in zip(*(each.split(110) for each in everything), strict=True):
        check(name, metric(*part), *part)
    check(name, pickle.loads(pickle.dumps(metric)).compute(), *everything)


@pytest.mark.parametrize("name", [*METRICS, "deferral"])
def test_a_result_is_on_the_device_of_the_inputs(name):
    """NCCL cannot reduce a logged value that is on the CPU."""
    make, function, *_ = METRICS.get(name, (abstain.DeferralLoss, abstain.deferral_loss))
    inputs = samples()
    if name == "deferral":
        inputs = (*inputs, inputs[2].roll(1))
    expected = function(*inputs)
    with PretendDevice():
        moved = [tensor.to(DEVICE) for tensor in inputs]
        metric = make().to(DEVICE)
        for result in (function(*moved), metric(*moved), metric.compute()):
            result = torch.stack(list(result)) if name == "curve" else result
            assert result.device == DEVICE
            assert np.array_equal(result.cpu().numpy(), np.asarray(expected, float))


def rank_main(rank, rendezvous):
    """Unequal shares, and then a rank that sees nothing."""
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", world_size=2, rank=rank)
    everything = samples()
    for cut in (200, 301):
        for name, (make, _, _) in METRICS.items():
            metric = make()
            share = [each.tensor_split([cut])[rank] for each in everything]
            if len(share[0]):
                metric.update(*share)
            check(name, metric.compute(), *everything)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_match_numpy(tmp_path):
    command = [sys.executable, "-m", __name__]
    ranks = [
        subprocess.Popen(
            [*command, str(rank), tmp_path / "rendezvous"], cwd=Path(__file__).parents[2]
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_collection_may_share_states():
    collection = MetricCollection({name: METRICS[name][0]() for name in METRICS if name != "curve"})
    everything = samples()
    for part in zip(*(each.split(100) for each in everything), strict=True):
        collection.update(*part)
    for name, value in collection.compute().items():
        check(name, value, *everything)


def test_with_no_answer_the_error_is_undefined_and_the_loss_is_the_cost():
    scores, _, target = samples()
    never = torch.zeros(len(target))
    assert abstain.misclassification_error(scores, never, target).isnan()
    assert abstain.abstention_loss(scores, never, target, COST) == pytest.approx(COST)


def test_tying_every_sample_does_not_flatter_the_area():
    scores, _, target = samples()
    error = (scores.argmax(1) != target).double().mean()
    assert abstain.aurc(scores, torch.ones(len(target)), target) == pytest.approx(error)


def test_counts_are_exact_beyond_float32():
    metric = abstain.RejectionRatio()
    metric.counts += torch.tensor([0, 0, 2**40])
    metric.update(torch.tensor([0]), torch.tensor([-1.0]), torch.tensor([0]))
    assert metric.compute() == 1 / (2**40 + 1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s, a, t: (s, a[:, None], t),
        lambda s, a, t: (s, a, t[:1]),
        lambda s, a, t: (s[:, :1], a, t),
        lambda s, a, t: (s[:, 0], a, t),
        lambda s, a, t: (s, a * math.nan, t),
    ],
)
def test_inputs_that_would_give_a_wrong_number_are_refused(spoil):
    with pytest.raises(ValueError, match=r"expected preds|integers|NaN"):
        abstain.aurc(*spoil(*samples()))


@pytest.mark.parametrize("cost", [0.01, 0.6, 0.67, 0.99])
def test_the_best_threshold_matches_brute_force(cost):
    scores, confidence, target = samples()
    wrong = scores.argmax(1) != target

    def loss(threshold):
        return np.where(confidence > threshold, wrong, cost).mean()

    least = min(map(loss, [-math.inf, *confidence.tolist()]))
    curve = RiskCoverage.of_rows(confidence.numpy(), wrong.numpy())
    assert loss(curve.best_threshold(Costs(cost))) == pytest.approx(least)


def test_a_runs_areas_are_those_of_the_public_metrics():
    scores, confidence, target = samples()
    curve = RiskCoverage.of_rows(confidence.numpy(), (scores.argmax(1) != target).numpy())
    assert curve.aurc() == pytest.approx(float(abstain.aurc(scores, confidence, target)))
    assert curve.augrc() == pytest.approx(float(abstain.augrc(scores, confidence, target)))


def test_the_threshold_is_chosen_on_validation_data_alone():
    val, test = (
        sample_of(target, [0, 0], [1, 1]).with_predictions(logits=np.array([[1.0, 0], [3.0, 0]]))
        for target in ([1, 0], [0, 1])
    )
    summary = summarise({"val": val, "test": test}, Prices(Costs(0.2), "ab", 2))
    assert summary["val"]["best_threshold"]["abstention_loss"] == pytest.approx(0.1)
    assert summary["test"]["best_threshold"]["abstention_loss"] == pytest.approx(0.6)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38])
@pytest.mark.parametrize("field", ["loss", "margin", "rejector", "acceptance"])
def test_one_number_that_is_not_finite_marks_its_member_as_diverged(field, value):
    stats = SampleStats(*torch.ones(7, 3, 50))
    getattr(stats, field)[1, 20] = value
    expected = math.isnan(value) or (math.isinf(value) and field != "acceptance")
    assert stats.diverged().tolist() == [False, expected, False]


if __name__ == "__main__":
    rank_main(int(sys.argv[1]), sys.argv[2])
