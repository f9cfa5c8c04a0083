"""`abstain update`."""

from pathlib import Path

import numpy as np
import pytest

import abstain
from abstain.runtime.errors import InputError
from tests.conftest import contents, result_of
from tests.tables import customers, fit_command

pytestmark = [
    pytest.mark.usefixtures("trained"),
    pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning"),
]


def drifted(rows, seed):
    """The middle class has become the last, and some rows come from a new region."""
    table = customers(rows, seed)
    table["label"] = table["label"].replace("NA", "=risky")
    table.loc[::5, ["region", "label"]] = "Mars", "007"
    return table


def cost(folder, table):
    decided = abstain.load(folder).predict(table)
    wrong = (decided["best_guess"] != table["label"]).to_numpy(float)
    return np.where(decided["abstain"], 0.15, wrong).mean()


@pytest.mark.parametrize("flag", ["", "--retrain"])
def test_the_new_run_is_cheaper_on_later_rows_and_the_old_is_untouched(cli, flag):
    drifted(3000, 1).to_csv("new.csv", index=False, sep=";", decimal=",")
    before, later = contents("run"), drifted(4000, 2)
    printed = cli(f"update run new.csv --run_dir new {flag}").ok().out
    assert "The new run is cheaper" in printed
    assert cli(f"update run new.csv --run_dir new {flag}").ok().out == printed
    assert contents("run") == before
    assert cost("new", later) < 0.7 * cost("run", later)
    test = result_of("new")["test"]
    assert f"{test['abstention_loss']:.2%}" in printed
    assert test["abstention_loss"] == pytest.approx(cost("new", later), abs=0.03)
    assert cli("certify new --max_error 0.4").ok().out.startswith("Certificate 1")
    cli("test new").ok()
    cli("report new").ok()
    later.drop(columns="label").to_csv("later.csv", index=False)
    assert cli("monitor new later.csv").status == 0
    cli(f"update run later.csv {flag}").refused("0 labelled rows")
    drifted(300, 3).to_csv("other.csv", index=False)
    cli(f"update run other.csv --run_dir new {flag}").refused("holds another run")
    cli(f"update run other.csv --run_dir run/inner {flag}").refused("stay as it is")


def test_reviewed_and_audited_rows_are_weighted_to_stand_for_the_whole_batch():
    table = customers(20_000, seed=1)
    marks, truth = abstain.load("run").predict(table, audit="10%", seed=0), cost("run", table)
    table, known = table.assign(audit=marks["audit"]), marks["audit"] | marks["abstain"]
    table.assign(label=table["label"].where(known)).to_csv("whole.csv", index=False)
    table[known].to_csv("marked.csv", index=False)
    table[known].drop(columns="audit").to_csv("bare.csv", index=False)
    assert abs(cost("run", table[known]) - truth) > 0.02
    for path, audit in (("whole.csv", None), ("marked.csv", None), ("bare.csv", "10%")):
        made = abstain.update("run", path, audit=audit)
        assert made["old"]["abstention_loss"] == pytest.approx(truth, abs=0.015)
        assert made["old"]["rejection_ratio"] == pytest.approx(marks["abstain"].mean(), abs=0.03)
        rejection = result_of(made["folder"])["test"]["rejection_ratio"]
        later = abstain.load(made["folder"]).predict(table)["abstain"].mean()
        assert rejection == pytest.approx(later, abs=0.06)


def test_with_labels_on_reviewed_rows_alone_no_answered_row_is_taken_back(cli):
    cli(fit_command(more="--method margin", run="margin")).ok()
    table = drifted(3000, 1)
    refused = abstain.load("margin").predict(table)["abstain"]
    table[refused].to_csv("reviewed.csv", index=False)
    table.to_csv("all.csv", index=False)
    assert "say nothing of the rows" in cli("update margin reviewed.csv --run_dir some").ok().out
    assert not (abstain.load("some").predict(table)["abstain"] & ~refused).any()
    assert result_of("some")["test"] is None
    cli("update margin all.csv --run_dir all").ok()
    assert cost("all", table) < cost("margin", table)
    Path("past.csv").write_text("changed")
    cli("update margin all.csv --retrain --run_dir again").refused("past.csv", "Restore")
    assert not Path("again").exists()


def test_a_retrained_run_still_checks_per_cent_signs_and_the_lengths_of_lists(cli):
    def loans(seed):
        random = np.random.default_rng(seed)
        table = customers(200, seed)
        rates = [f"{rate:.1f}%" for rate in random.uniform(1, 30, len(table))]
        vectors = [[x, 1.0, y] for x, y in random.normal(size=(len(table), 2))]
        return table.assign(rate=rates, vector=vectors)

    loans(0).to_parquet("past.parquet")
    loans(1).to_parquet("new.parquet")
    cli(fit_command("past.parquet", run="old")).ok()
    cli("update old new.parquet --retrain --run_dir new").ok()
    model = abstain.load("new")
    later = loans(2)
    assert len(model.predict(later)) == len(later)
    with pytest.raises(InputError, match="without the % sign"):
        model.predict(later.assign(rate=later["rate"].str.rstrip("%")))
    with pytest.raises(InputError, match="a list of length 4"):
        model.predict(later.assign(vector=[[*vector, 0.5] for vector in later["vector"]]))
