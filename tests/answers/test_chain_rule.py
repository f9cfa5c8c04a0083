"""The pool and the stopping rule, against independent answers."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from abstain.decisions.answers.logit import Choices, fit_logit
from abstain.decisions.answers.planning import GradedReplies, choose_order, fit_chain
from abstain.decisions.answers.replies import Replies
from abstain.decisions.costs import Costs
from abstain.decisions.measures import auroc_of_rows

# Each model shows a signal of 0 or 1, equally often, and is right with these chances.
CHANCES = np.array([[0.4, 0.9], [0.5, 0.95], [0.7, 0.99]])
SIGNALS = np.array(list(product([0, 1], repeat=3)))


def small_world(prices):
    """Every combination of signals and grades, weighted by its exact probability."""
    signals = SIGNALS.repeat(8, axis=0)
    right = np.tile(SIGNALS, (8, 1)).astype(bool)
    chances = CHANCES[np.arange(3), signals]
    weights = 1e5 * np.where(right, chances, 1 - chances).prod(1)
    yes = np.ones(64, bool)
    unknown = np.zeros(64, np.int64)
    replies = [
        Replies(yes, yes, unknown, unknown, signals[:, [model]].astype(float), np.full(64, price))
        for model, price in enumerate(prices)
    ]
    return GradedReplies(replies, right, weights, exclusive=False)


def least_cost(order, prices, review):
    """Try every table of whether to go on, for each history of signals."""
    stopping = np.minimum(1 - np.maximum.accumulate(CHANCES[order, SIGNALS[:, order]], 1), review)
    totals = stopping + np.cumsum(np.array(prices)[order])
    first = SIGNALS[:, order[0]]
    second = 2 * first + SIGNALS[:, order[1 % len(order)]]
    costs = []
    for goes_on in map(np.array, product([0, 1], repeat=6)):
        depth = np.minimum(goes_on[first] * (1 + goes_on[2 + second]), len(order) - 1)
        costs.append(totals[np.arange(8), depth].mean())
    return min(costs)


@pytest.mark.parametrize(
    ("prices", "review"),
    [((0.001, 0.02, 0.06), 0.35), ((0.01, 0.012, 0.3), 0.25), ((0.09, 0.1, 0.01), 0.15)],
)
def test_the_rule_and_the_order_equal_brute_force(prices, review):
    graded = small_world(prices)

    def true_cost(order):
        chosen = graded.of_models(order)
        route = fit_chain(chosen, Costs(review)).route(chosen.replies)
        paid = np.where(1 - route.chance < review, ~chosen.is_right(route.model), review)
        return np.average(paid + route.paid, weights=graded.weights)

    orders = [list(x) for size in (1, 2, 3) for x in permutations(range(3), size)]
    least = [least_cost(order, prices, review) for order in orders]
    assert list(map(true_cost, orders)) == pytest.approx(least)
    assert true_cost(choose_order(graded, Costs(review))) == pytest.approx(min(least))


def graded_without_answers(signals, right):
    """Replies of which only the grades and one signal are known. The calls are free."""
    yes = np.ones(len(right), bool)
    zeros = np.zeros(len(right), np.int64)
    replies = [Replies(yes, yes, zeros, zeros, x[:, None], zeros) for x in signals.T]
    return GradedReplies(replies, right, np.ones(len(right)), exclusive=False)


def test_few_labels_rarely_add_a_useless_model():
    lengths = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        signals = random.normal(size=(200, 5))
        right = random.random((200, 5)) < 0.4
        right[:, 0] = random.random(200) < expit(1.5 + signals[:, 0])
        lengths.append(len(choose_order(graded_without_answers(signals, right), Costs(0.2))))
    assert lengths.count(1) >= 9


def test_a_weak_models_confidence_counts_less_where_a_strong_one_is_unsure():
    random = np.random.default_rng(0)
    signals = random.uniform(-1, 1, (6000, 2))
    strong, weak = signals.T
    chances = expit(np.column_stack([-1 + 0.5 * strong, 1 + 1.5 * weak * (1 + strong)]))
    graded = graded_without_answers(signals, random.random((6000, 2)) < chances)
    chain = fit_chain(graded, Costs(0.2))
    terms = [x.terms(reply.signals) for x, reply in zip(chain.scales, graded.replies, strict=True)]
    fitted = chain.pools[0, 1].chances(terms, np.zeros((6000, 2), np.int64))
    assert abs(fitted - chances)[:, 1].mean() < 0.025


def test_one_option_is_logistic_regression():
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 3))
    right = features @ [1, -2, 0.5] > random.logistic(size=3000)
    choices = Choices(features[:, None], np.ones((3000, 1), bool), right[:, None], np.ones(3000))
    weights = fit_logit(choices, np.zeros(3, int), np.array([100.0]), np.zeros(3))
    peer = LogisticRegression(C=1e4, fit_intercept=False, tol=1e-8).fit(features, right)
    assert weights == pytest.approx(peer.coef_[0], abs=1e-3)


def test_a_conditional_logit_is_recovered():
    random = np.random.default_rng(0)
    features = random.normal(size=(8000, 3, 2))
    offered = random.random((8000, 3)) < 0.7
    logits = np.column_stack([np.where(offered, features @ [1.5, -1], -np.inf), np.zeros(8000)])
    chosen = random.multinomial(1, softmax(logits, axis=1))[:, :3].astype(bool)
    choices = Choices(features, offered, chosen, np.ones(8000))
    weights = fit_logit(choices, np.zeros(2, int), np.ones(1), np.zeros(2))
    assert weights == pytest.approx([1.5, -1], abs=0.08)


def test_the_auroc_with_ties_and_weights():
    random = np.random.default_rng(0)
    confidence = random.integers(5, size=200)
    right = random.random(200) < confidence / 5
    weights = random.random(200)
    expected = roc_auc_score(right, confidence, sample_weight=weights)
    assert auroc_of_rows(confidence, right, weights) == pytest.approx(expected)
