"""Prices, the rule and the budget, against plain loops."""

from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
import torch

from abstain import Auto, Costs
from abstain.decisions.budget import Budget, least_sure
from abstain.decisions.calibration import Calibration
from abstain.decisions.thresholds import best_threshold_by_row
from abstain.tables.prices import prices_for


def random_costs(random, classes):
    def price():
        by_row = {
            "column": random.choice(["a", "b"]),
            "times": random.random(),
            "plus": random.integers(3),
        }
        return [0, 10 * random.random(), by_row][random.integers(3)]

    pairs = [pair for pair in product(classes, repeat=2) if len(set(pair)) > 1]
    listed = [{"truth": t, "answer": a, "cost": price()} for t, a in pairs if random.random() < 0.7]
    return Costs(
        random.random(), 1 + 5 * random.random(), listed, reviewer_error=random.choice([0, 0.1])
    )


def price_of(costs, classes, truth, action, row):
    """What the file means, spelt out. An action of None is a review."""
    if action is None:
        slips = [price_of(costs, classes, truth, other, row) for other in classes if other != truth]
        return costs.review + costs.reviewer_error * np.mean(slips)
    for each in costs.mistakes:
        if (each["truth"], each["answer"]) == (truth, action):
            cost = each["cost"]
            return (
                cost["plus"] + cost["times"] * row[cost["column"]]
                if isinstance(cost, dict)
                else cost
            )
    return 0 if truth == action else costs.mistake


@pytest.mark.parametrize("seed", range(40))
def test_the_rule_and_the_budget_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    classes, rows = list("wxyz"[: random.integers(2, 5)]), 7
    costs = random_costs(random, classes)
    chances = random.dirichlet([0.3] * len(classes), rows)
    cells = [{"a": 20 * random.random(), "b": 0} for _ in range(rows)]
    amounts = np.array([[row[name] for name in costs.columns] for row in cells], float)
    expected = np.array(
        [
            [
                sum(
                    p * price_of(costs, classes, y, action, row)
                    for y, p in zip(classes, own, strict=True)
                )
                for action in (*classes, None)
            ]
            for own, row in zip(chances, cells, strict=True)
        ]
    )

    prices = prices_for(costs, classes)
    answer, acceptance = prices.choose(np.log(chances), amounts)
    answering = expected[range(rows), answer]
    assert answering == pytest.approx(expected[:, :-1].min(1), abs=1e-5)
    assert acceptance == pytest.approx(expected[:, -1] - answering, abs=1e-5)

    for budget in range(rows + 1):
        choices = (each for size in range(budget + 1) for each in combinations(range(rows), size))
        least = min(
            np.where(np.isin(range(rows), each), expected[:, -1], answering).sum()
            for each in choices
        )
        reviewed = (acceptance <= 0) & least_sure(acceptance, budget)
        assert np.where(reviewed, expected[:, -1], answering).sum() == pytest.approx(
            least, abs=1e-4
        )

    target, abstain = random.integers(len(classes), size=rows), acceptance <= 0
    actions = [None if no else classes[n] for n, no in zip(answer, abstain, strict=True)]
    paid = [
        price_of(costs, classes, classes[y], *pair)
        for y, *pair in zip(target, actions, cells, strict=True)
    ]
    assert prices.paid(target, np.where(abstain, -1, answer), amounts).tolist() == pytest.approx(
        paid, abs=1e-5
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_plain_threshold_is_the_cheapest(seed):
    torch.manual_seed(seed)
    confidence, answering, reviewing = (
        torch.randint(6, (30,)).double(),
        3 * torch.rand(30) ** 3,
        torch.rand(30),
    )
    best = best_threshold_by_row(confidence.numpy(), answering.numpy(), reviewing.numpy())
    totals = [
        torch.where(confidence > t, answering, reviewing).sum() for t in (*range(-1, 6), best)
    ]
    assert totals[-1] == min(totals)


@pytest.mark.parametrize(
    ("given", "rows"), [(200, 200), ("7", 7), ("5%", 50), ("29%", 290), (5000, 1000)]
)
def test_a_budget_is_rows_or_a_share(given, rows):
    assert Budget.parse(given).rows(1000) == rows


def test_unquoted_words_and_numbers_are_the_classes():
    Path("costs.yaml").write_text(
        "review: 3\nmistake: 10\nmistakes:\n- {truth: Yes, answer: No, cost: 0}\n"
        "- {truth: 01, answer: null, cost: 2.5e1}\n"
    )
    table = prices_for(Costs.read("costs.yaml"), ["1", "01", "No", "null", "yes"]).table[0]
    assert (table[4, 2], table[1, 3], table[0, 3], table[2, 4], table[0, 5]) == (0, 25, 10, 10, 3)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("mistake: 1", "in costs.yaml, review is missing"),
        ("review: -1\nmistake: 1", "review must be a plain number, 0 or more"),
        ("review: 3", "must say what a mistake costs"),
        ("review: 1\nmistake: .nan", "mistake must be a plain number"),
        ("review: 1\nmistak: 2", "Did you mean mistake"),
        (
            "review: 1\nmistakes: [{truth: a, answer: b}]",
            "mistake 1 of costs.yaml, cost is missing",
        ),
        ("review: 1\nmistakes: [{truth: a, answer: b, cost: 1,5}]", "number with a comma"),
        (
            "review: 1\nmistakes: [{truth: a, answer: b, cost: 2}]",
            "'a' where the truth is 'b' has no price",
        ),
        ("review: 1\nmistakes: [{truth: a, answer: a, cost: 2}]", "right answer"),
        (
            "review: 1\nmistakes: [{truth: a, answer: bb, cost: 2}]",
            "mistake 1 of costs.yaml.*Did you mean b",
        ),
        ("review: 1\nmistakes: [&m {truth: a, answer: b, cost: 2}, *m]", "mistake 2 .* repeats"),
        ("review: 1\nmistakes: [{truth: a, answer: b, cost: {times: 2}}]", "column is missing"),
        ("review: 1\nmistake: 2\nreviewer_error: 5", "share below 1"),
        ("- 1", "keys and values"),
    ],
)
def test_a_bad_file_is_named_with_the_place(text, phrase):
    Path("costs.yaml").write_text(text)
    with pytest.raises(ValueError, match=phrase):
        prices_for(Costs.read("costs.yaml"), ["a", "b"])


def test_calibration_recovers_a_rare_class_near_zero():
    """The model is right above 5%, and too sure below, which no temperature mends."""
    truth = torch.sigmoid(2 * torch.randn(200_000) - 5)
    said = torch.where(truth < 0.05, 0.05 * (truth / 0.05) ** 2, truth)
    scores = torch.stack([1 - said, said], 1).log().numpy()
    calibration = Calibration.fit(scores, torch.bernoulli(truth).long().numpy())
    ratio = torch.tensor(calibration.apply(scores)).exp()[:, 1] / truth
    for low, high in ((0.001, 0.003), (0.003, 0.01), (0.01, 0.05), (0.05, 1)):
        assert ratio[(truth > low) & (truth <= high)].mean() == pytest.approx(1, abs=0.15)


def test_a_learned_rejectors_probabilities_give_its_own_rule():
    method, scores = Auto(0.2), 3 * torch.randn(500, 4)
    method.weights.copy_(torch.tensor([0.7, 0.2, -0.1, 0.1, 0.1]))
    found = method.log_probabilities(scores).exp()
    assert torch.equal(found.argmax(1), scores.argmax(1))
    assert torch.equal(found.amax(1) > 0.8, method.acceptance(scores, torch.zeros(500)) > 0)
