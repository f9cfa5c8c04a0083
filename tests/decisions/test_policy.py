"""The policy on plain arrays, against closed forms, and its torch copy against it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import check_grad
from scipy.special import log_softmax, softmax

from abstain.decisions import calibration
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import UNFAMILIAR_SCORE, Predictions
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds
from abstain.exporting.graph import PolicyGraph
from abstain.runs.policies import pack_policy, unpack_policy
from abstain.scoring.guarding import fit_guard
from abstain.tables.schema import Schema

CLASSES = ["a", "b", "c"]
SCHEMA = Schema(CLASSES, [2], "float32")
PLAIN = Prices(Costs(0.2), CLASSES, 3)
BY_AMOUNT = {"truth": "a", "answer": "b", "cost": {"column": "amount", "times": 2}}
PRICED = Prices(Costs(3, 10, [BY_AMOUNT], reviewer_error=0.05), CLASSES, 3)


def sample(rows=2000, seed=0):
    """An overconfident scorer: the true logits are half of its own."""
    random = np.random.default_rng(seed)
    logits = (3 * random.normal(size=(rows, 3))).astype(np.float32)
    target = (logits / 2 + random.gumbel(size=logits.shape)).argmax(1)
    predictions = Predictions.from_logits(
        logits,
        confidence=np.ptp(logits, axis=1) - 3,
        log_probabilities=log_softmax(logits, 1),
        features=random.normal(size=(rows, 2)).astype(np.float32),
        amounts=random.lognormal(2, 1, (rows, 1)),
    )
    return LabelledSample(predictions, target, np.arange(rows))


def with_strangers(predictions):
    features = predictions.features.copy()
    features[:5] *= 1000
    return replace(predictions, features=features)


def guard():
    val = sample()
    return fit_guard(SCHEMA, val.predictions.features, val, PLAIN)[0]


POLICIES = {
    "own": lambda: Policy(PLAIN),
    "offset": lambda: Policy(PLAIN, guard=guard()).fit(sample()),
    "chow": lambda: Policy(PLAIN, "probability").fit(sample()),
    "priced": lambda: Policy(PRICED, "expected_cost", guard=guard()).fit(sample()),
    "repriced": lambda: Policy(PLAIN, "expected_cost"),
    "expert": lambda: Policy(PLAIN, offset=-0.1, has_expert=True),
}


def test_the_rule_on_probabilities_is_chows():
    predictions = sample().predictions
    sure = softmax(predictions.logits.astype(float), 1).max(1) > 0.8
    for rule in ("probability", "expected_cost"):
        assert (Policy(PLAIN, rule).decide(predictions).abstain == ~sure).all()


def test_a_fitted_calibration_finds_the_true_probabilities():
    new = sample(seed=1).predictions
    policy = Policy(PLAIN, "probability").fit(sample(20_000))
    probabilities = policy.decide(new, details=True).details["probabilities"]
    assert abs(probabilities - softmax(new.logits / 2, 1)).mean() < 0.01


def test_the_calibrations_gradient_is_that_of_its_loss():
    rows = sample(50)
    pieces = calibration._length_in_pieces(rows.predictions.log_probabilities, calibration._KNOTS)
    parts = [
        lambda x, n=n: calibration._loss_and_gradient(x, pieces, rows.target)[n] for n in (0, 1)
    ]
    assert check_grad(*parts, np.random.default_rng(0).normal(size=36) / 3) < 1e-5


def test_a_fitted_offset_is_the_cheapest():
    rows = sample(300)

    def cost(threshold):
        return np.where(rows.predictions.confidence > threshold, rows.wrong, 0.2).mean()

    least = min(map(cost, [-np.inf, *rows.predictions.confidence]))
    assert cost(Policy(PLAIN).fit(rows).offset) == pytest.approx(least)


def test_an_unfamiliar_row_is_reviewed_under_any_threshold_and_stays_so_when_saved():
    rows = sample(100, seed=1)
    policy = Policy(PLAIN, guard=guard(), thresholds=Thresholds(-np.inf))
    decisions = policy.decide(with_strangers(rows.predictions))
    assert decisions.abstain[:5].all()
    assert (decisions.abstain == decisions.unfamiliar).all()
    assert decisions.abstain[5:].mean() < 0.03
    assert (decisions.score[:5] == UNFAMILIAR_SCORE).all()
    final = rows.with_predictions(policy.adjust(with_strangers(rows.predictions)))
    saved = LabelledSample.from_arrays(final.to_arrays()).predictions
    assert (policy.thresholds.decide(saved).abstain == decisions.abstain).all()


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_decides_as_it_did(name):
    policy, new = POLICIES[name](), with_strangers(sample(200, seed=1).predictions)
    stored = unpack_policy(*pack_policy(policy), SCHEMA)
    np.testing.assert_equal(vars(stored.decide(new, True)), vars(policy.decide(new, True)))


@pytest.mark.parametrize("thresholds", [Thresholds(), Thresholds(-np.inf, {1: 0.5})])
@pytest.mark.parametrize("name", POLICIES)
def test_the_exported_graph_decides_as_the_policy_does(name, thresholds):
    policy = replace(POLICIES[name](), thresholds=thresholds)
    new = with_strangers(sample(500, seed=1).predictions)
    arrays = new.logits, new.confidence, new.log_probabilities, new.features, new.amounts
    outputs = PolicyGraph(policy)(*map(torch.tensor, arrays))
    decisions = policy.decide(new, details=True)
    names = "prediction", "abstain", "score", "best_guess", "answer"
    expected = {name: getattr(decisions, name) for name in names} | decisions.details
    assert outputs.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(outputs[key].double(), values, rtol=1e-4, atol=1e-4, err_msg=key)
