"""No model file or page holds a column's exact least or greatest value, unless many share it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import abstain
from abstain.data.tabular.table import Table
from abstain.decisions.costs import Costs, Prices
from abstain.networks.tables import TableNet
from abstain.runs.run import Run
from abstain.scoring.guarding import fit_guard
from abstain.tables.columns import encode, fit_column
from abstain.tables.extremes import Rounding
from abstain.tables.schema import Schema
from abstain.tables.spread import describe_columns
from tests.samples import sample_of
from tests.tables import fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def people(lowest, highest):
    random = np.random.default_rng(0)
    salary = random.uniform(30_000, 90_000, 200).round(2)
    label = np.where(salary + random.normal(0, 9000, 200) > 60_000, "yes", "no")
    salary[:2] = lowest, highest
    return pd.DataFrame({"salary": salary, "label": label})


def stored_ends(cli, table, folder, flags=""):
    """Return all that a run stores of the ends of its one column."""
    table.to_csv("past.csv", index=False)
    cli(fit_command(more=f"--data.test_size 0 --trainer.max_epochs 2 {flags}", run=folder)).ok()
    run = Run(Path(folder))
    guard = run.policy().guard
    return {
        "least and most": [*guard.least, *guard.most],
        "bounds": [*guard.low, *guard.high],
        "histogram": run.reference()["columns"]["salary"]["edges"],
        "bins": run.model_record().data.edges,
        "notes": run.result()["notes"],
    }


def test_tables_that_differ_a_little_in_their_extremes_store_the_same_ends(cli):
    one = stored_ends(cli, people(21_234.56, 412_345.67), "one")
    other = stored_ends(cli, people(21_876.54, 417_654.32), "other")
    assert one == other
    exact = stored_ends(cli, people(21_234.56, 412_345.67), "exact", "--data.min_rows 1")
    assert all(exact[part] != one[part] for part in one)
    assert "between 21234.6 and 412346" in json.dumps(exact["notes"])

    # Both have trained alike, and the saved model is the one whose outputs the run reports.
    assert Run(Path("one")).metrics() == Run(Path("exact")).metrics()
    rows = people(21_234.56, 412_345.67)
    scores = [abstain.load(run).predict(rows)["score"].to_numpy() for run in ("one", "exact")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize("variant", [0, 1])
def test_a_network_with_wider_outer_bins_gives_the_same_outputs_within_the_old_ones(variant):
    network = TableNet([2], [[-1, 0, 0.5, 2], [0, 1]], variant).eval()
    torch.nn.init.normal_(network.scale)
    inputs = torch.rand(50, 2) * torch.tensor([3, 1]) - torch.tensor([1, 0])
    before = network(inputs)
    wider = [[-1.4, 0, 0.5, 2.2], [-0.5, 1.25]]
    network.widen_outer_bins(wider)
    rebuilt = TableNet([2], wider, variant).eval()
    rebuilt.load_state_dict(network.state_dict())
    torch.testing.assert_close(network(inputs), before)
    torch.testing.assert_close(rebuilt(inputs), before)


def test_a_whole_number_is_hidden_unless_five_rows_or_groups_share_it():
    children = np.array([0.0, 1, 2, 3] * 10 + [8] * 5)
    by_row = Rounding(np.arange(45), 5)
    one_family = Rounding(np.arange(45).clip(max=40), 5)
    assert (by_row.least(children).limit, by_row.greatest(children).limit) == (0, 8)
    assert one_family.greatest(children).limit == 10
    assert one_family.greatest(np.where(children == 8, 9, children)).limit == 10


def test_a_small_tables_histogram_has_no_edge_at_any_of_its_four_highest_or_lowest_values():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=30)})
    columns = [fit_column("x", "number", table["x"])]
    features = encode(table, columns)
    edges = describe_columns(features, columns)["columns"]["x"]["edges"]
    ranked = np.sort(features[:, 0])
    assert not np.isin([*ranked[:4], *ranked[-4:]], edges).any()
    assert edges[0] < ranked[0] < ranked[-1] < edges[-1]


def test_a_column_that_few_rows_fill_is_left_out():
    people(1, 2).assign(bonus=pd.Series([7123.0, 9456.0])).to_csv("t.csv", index=False)
    for min_rows, expected in ((5, ["salary"]), (1, ["salary", "bonus"])):
        schema = Table(0, "t.csv", "label", test_size=0, min_rows=min_rows).corpus.schema
        assert [column["name"] for column in schema.columns] == expected


@pytest.mark.parametrize("seed", range(5))
def test_the_guard_still_flags_a_third_of_the_range_beyond_either_end(seed):
    random = np.random.default_rng(seed)
    known = random.uniform(-3, 40, 12) + random.uniform(1, 50, 12) * random.random((300, 12))
    val = sample_of(np.arange(300) % 2, np.zeros(300, int), np.ones(300), features=known)
    prices = Prices(Costs(0.1), ["a", "b"], 2)
    guard, _ = fit_guard(Schema(["a", "b"], [12], "float32"), known, val, prices)
    assert (guard.low <= known.min(0)).all()
    assert (guard.high >= known.max(0)).all()
    assert (guard.low > known.min(0) - np.ptp(known, axis=0) / 3).all()
    assert (guard.high < known.max(0) + np.ptp(known, axis=0) / 3).all()
