"""The metrics that are computed from saved outputs, against peers and brute force."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torchmetrics.functional.classification import multiclass_calibration_error

from abstain import Chow
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.measures import fit_temperature, measure
from abstain.decisions.predictions import Predictions, log_softmax
from abstain.decisions.sample import LabelledSample

PRICES = Prices(Costs(0.2), ["a", "b", "c"], 3)
ALL = ("auroc", "ece", "nll", "coverage@20", "balanced_loss", "balanced_error")


def overconfident(rows, seed):
    """Unequal classes, logits that are three times too large, tied and unfamiliar rows."""
    random = np.random.default_rng(seed)
    true_logits = 1.5 * random.normal(size=(rows, 3)) + [1, 0, -1]
    target = (true_logits + random.gumbel(size=(rows, 3))).argmax(1)
    confidence = (log_softmax(true_logits).max(1) + 0.4).round(1)
    predictions = Predictions.from_logits(3 * true_logits, confidence)
    predictions = replace(predictions, unfamiliar=np.arange(rows) < 5)
    return LabelledSample(predictions, target, np.arange(rows))


TEST = overconfident(400, seed=0)
VAL = overconfident(3000, seed=1)


def test_the_ranking_metrics_are_those_of_brute_force():
    ranking = TEST.predictions.ranking
    right = ranking[~TEST.wrong, None]
    wrong = ranking[TEST.wrong]
    pairs = (right > wrong).mean() + (right == wrong).mean() / 2
    assert measure("auroc", TEST, VAL, PRICES) == pytest.approx(pairs)
    for percent in (0, 10, 20, 90):
        answered = (ranking >= level for level in ranking)
        kept = [x.mean() for x in answered if 100 * TEST.wrong[x].sum() <= percent * x.sum()]
        assert measure(f"coverage@{percent}", TEST, VAL, PRICES) == max(kept, default=0)


@pytest.mark.parametrize("has_probabilities", [False, True])
def test_ece_and_nll_are_those_of_torch(has_probabilities):
    logits = torch.tensor(TEST.predictions.logits)
    samples = [TEST, VAL]
    if has_probabilities:
        samples = [
            x.with_predictions(log_probabilities=log_softmax(x.predictions.logits)) for x in samples
        ]
    else:
        chow = Chow(0.2)
        chow.tune(torch.tensor(VAL.predictions.logits), None, torch.tensor(VAL.target))
        assert fit_temperature(VAL) == pytest.approx(3, rel=0.1)
        logits = logits / chow.temperature
    target = torch.tensor(TEST.target)
    calibration_error = multiclass_calibration_error(logits.softmax(1), target, 3, n_bins=15)
    assert measure("ece", *samples, PRICES) == pytest.approx(calibration_error.item(), abs=1e-3)
    cross_entropy = torch.nn.functional.cross_entropy(logits, target)
    assert measure("nll", *samples, PRICES) == pytest.approx(cross_entropy.item(), abs=1e-3)


def test_balanced_metrics_weigh_the_classes_equally():
    answered = TEST.predictions.ranking > 0
    paid = np.where(answered, TEST.wrong, 0.2)
    by_class = [paid[TEST.target == label].mean() for label in range(3)]
    assert measure("balanced_loss", TEST, VAL, PRICES) == pytest.approx(np.mean(by_class))
    accuracy = balanced_accuracy_score(TEST.target[answered], TEST.predictions.answer[answered])
    assert measure("balanced_error", TEST, VAL, PRICES) == pytest.approx(1 - accuracy)


@pytest.mark.parametrize("metric", ALL)
def test_a_sampling_weight_counts_as_that_many_copies(metric):
    copies = np.arange(len(TEST)) % 3
    weighted = replace(TEST, sampling_weight=copies / 2)
    repeated = TEST.select(np.repeat(np.arange(len(TEST)), copies))
    assert measure(metric, weighted, VAL, PRICES) == pytest.approx(
        measure(metric, repeated, VAL, PRICES)
    )


def test_what_is_not_defined_has_no_figure():
    assert measure("auroc", TEST.select(~TEST.wrong), VAL, PRICES) is None
    refused = TEST.with_predictions(confidence=np.full(len(TEST), -1.0))
    assert measure("balanced_error", refused, VAL, PRICES) is None
    new_class = replace(TEST, target=np.full(len(TEST), 3))
    assert measure("nll", new_class, VAL, PRICES) is None
    positive_unlabelled = replace(VAL, weights=np.ones((len(VAL), 2)))
    assert measure("ece", TEST, positive_unlabelled, PRICES) is None
    assert measure("balanced_loss", positive_unlabelled, VAL, PRICES) is None
