"""The baselines do the work that they are timed on."""

import pandas as pd
import torch
from torch import nn

from abstain import MultiplicativeCS
from abstain.networks.backbones import ResNet
from benchmarks import bare_stack, costs, year
from benchmarks.cases import Case, table
from benchmarks.measuring import Command, Cost
from benchmarks.plain import PlainMCS
from benchmarks.plain_cifar import PlainResNet
from benchmarks.plain_tables import train
from benchmarks.tables import DEVELOPED_ON, FIGURES, HELD_BACK, summary
from benchmarks.trials import Trial
from reproduce.pages import RESULTS


def test_the_baselines_have_our_loss_and_network():
    outputs, target = torch.randn(64, 5), torch.randint(4, (64,))
    plain = PlainMCS(nn.Identity(), 5, 4, cost=0.2)
    ours = MultiplicativeCS(0.2)(*plain(outputs), target).mean()
    torch.testing.assert_close(plain.training_step([outputs, target], 0), ours)

    network, same, images = ResNet((3, 8, 8)), PlainResNet((3, 8, 8)), torch.randn(16, 3, 8, 8)
    same.load_state_dict(network.state_dict())
    torch.testing.assert_close(same(images), network(images), atol=1e-3, rtol=1e-3)


def test_the_baseline_and_the_bare_stack_learn():
    trial = Trial("satimage", epochs=8, seed=0, cost=0.1, rate=0.01, decay=1e-4)
    assert train(trial)["loss"] < 0.08
    assert bare_stack.train([trial, trial._replace(seed=1)]).max() < 0.08


def test_a_ratio_is_the_median_over_pairs():
    case = Case("work", Command("ours"), Command("theirs"))
    costs = [Cost(s, 10**9) for s in (1, 2, 10)], [Cost(s, 0) for s in (3, 40, 20)]
    row = table([(case, *costs)], ["a", "b"]).splitlines()[-1]
    assert row == "| work | 2.0 | 20.0 | **3.00** (2.00–20.00) | 1.00, 0.00 |"


def test_the_table_of_peers_is_that_of_the_committed_figures():
    for tasks in (DEVELOPED_ON, HELD_BACK):
        assert summary(pd.read_csv(FIGURES), tasks) in RESULTS.read_text(encoding="utf-8")


def test_the_table_of_real_costs_is_that_of_the_committed_figures():
    assert costs.summary(pd.read_csv(costs.FIGURES)) in RESULTS.read_text(encoding="utf-8")


def test_the_tables_of_a_year_are_those_of_the_committed_years():
    for made in year.tables(year.stored_scenarios()).values():
        assert made in RESULTS.read_text(encoding="utf-8")
