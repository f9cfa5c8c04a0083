"""Rows that `fit` or `update` leaves out for lack of a label still count against a certificate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.decisions.rates import Rate
from abstain.runs.run import Run
from tests.feedback.conftest import WORLD, cases, fit, saved
from tests.tables import customers, fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def with_mistakes_skipped(table):
    """Blank the labels of the surest mistakes, in 4% of the rows."""
    is_wrong = (table["p_bad"] > 0.5) != (table["label"] == "bad")
    sureness = (table["p_bad"] - 0.5).abs()
    skipped = sureness[is_wrong].nlargest(len(table) // 25).index
    return table.assign(label=table["label"].drop(skipped))


def true_error(folder):
    return WORLD.truth(abstain.load(folder, certified=True)).error


def test_skipped_mistakes_give_no_false_promise():
    run = fit(with_mistakes_skipped(cases(6000, seed=0)))
    assert abstain.certify(run, max_error=0.02) is None
    assert abstain.certify(run, max_error=0.1)
    assert true_error("run") <= 0.1
    assert abstain.certify(run, max_error=0.02, labels="random")  # which is untrue here
    assert true_error("run") > 0.02


def test_skipped_mistakes_give_no_false_promise_after_an_update(run):
    new = saved(with_mistakes_skipped(cases(6000, seed=1)))
    abstain.update(run, new, run_dir="updated")
    assert abstain.certify("updated", max_error=0.02) is None
    assert abstain.certify("updated", max_error=0.02, labels="random")
    assert true_error("updated") > 0.02


@pytest.mark.parametrize(("blanks", "is_certified"), [(1, True), (2, False)])
def test_each_blank_counts_as_one_mistake(cli, blanks, is_certified):
    """At a rate of 5%, P(at most k mistakes in 90 + k) is 0.054 for k = 1, and 0.16 for k = 2."""
    sureness = np.linspace(0.99, 0.999, 45)
    labels = ["bad"] * 45 + ["good"] * 45 + [None] * blanks
    scores = [*sureness, *(1 - sureness), *[0.5] * blanks]
    fit(pd.DataFrame({"p_bad": scores, "label": labels}), test_size=0)
    printed = " ".join(cli("certify run --max_error 0.05").ok().out.split())
    assert printed.startswith("Certificate 1") == is_certified
    assert ("allows for 1 row without" if is_certified else "2 further rows without") in printed


def test_blanks_in_groups_fill_as_few_groups_as_possible():
    rate = Rate(np.zeros(1), np.array([4.0]), largest=4).with_events(9)
    assert rate.events.tolist() == [0, 4, 4, 1]
    assert rate.trials.tolist() == [4, 4, 4, 1]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", 2), ("--data.time_column joined", 10), ("--data.test_path test.csv", 3)],
)
def test_a_tables_test_split_gets_its_share_of_the_blanks(cli, flags, expected):
    saved(customers(410).assign(label=lambda table: table["label"][10:]), "past.csv")
    saved(customers(200, seed=1).assign(label=lambda table: table["label"][3:]), "test.csv")
    cli(fit_command(more=f"{flags} --trainer.max_epochs 1")).ok()
    assert Run(Path("run")).outputs("test").blank_weight == pytest.approx(expected)


def test_retraining_keeps_the_blanks(cli):
    saved(customers(), "past.csv")
    cli(fit_command(more="--trainer.max_epochs 1")).ok()
    saved(customers(400, seed=1).assign(label=lambda table: table["label"][12:]))
    cli("update run new.csv --retrain --run_dir updated").ok()
    test = Run(Path("updated")).outputs("test")
    assert test.blank_weight == pytest.approx(np.ceil(len(test) * 12 / 388))
