"""The reviewers' queue: what goes out, and what the commands make of it when it comes back."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import abstain
from abstain.runtime.errors import InputError
from benchmarks.world import Scenario, worked_on
from tests.feedback.conftest import WORLD, cases, fit, saved
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")

NOTES = ["=1+1", "-", "@home", "#N/A", 'a "b", c;\nd', "Zürich", "007", "+1 555 0100"]


def queue_of(table, audit=0.2, run="run", seed=0, **arguments):
    """Return a table's queue, with all its labels filled in."""
    Path("queue.csv").unlink(missing_ok=True)
    seed = seed if audit else None
    abstain.load(run).predict(table, audit=audit, seed=seed, queue="queue.csv", **arguments)
    queue = pd.read_csv("queue.csv")
    return queue.assign(label=queue["case"].map(table.set_index("case")["label"]))


def only(queue, rows):
    return queue.assign(label=queue["label"].where(rows))


def top_half(queue):
    return only(queue, queue["queue_position"] <= len(queue) / 2)


def checks(table, **arguments):
    findings = abstain.monitor("run", table, **arguments)
    return {check["name"].split(",")[0]: check for check in findings["checks"]}


def test_the_queue_has_the_cheapest_answers_the_most_valuable_first_and_a_blind_audit(cli):
    world = Scenario(prior=0.2, has_amounts=True)
    data = {"data.path": saved(cases(2000, 0, world), "past.csv"), "data.target": "label"}
    abstain.fit("scores", run_dir="run", overrides=data | {"data.scores": "p_bad"}, **world.prices)
    table = cases(2000, 1, world).assign(reason="a car", audit="internal")
    command = f"predict run {saved(table)} --id case --audit 10% --seed 0 --details"
    Path("decisions.csv").write_text(cli(f"{command} --queue queue.csv").ok().out)
    assert Path("decisions.csv").read_text() == cli(command).ok().out

    decided = pd.read_csv("decisions.csv", index_col="case")
    queue = pd.read_csv("queue.csv", index_col="case")
    assert set(queue.index) == set(decided.query("abstain or audit").index)
    assert list(queue.columns[:3]) == ["label", "suggestion", "queue_reason"]
    assert queue["label"].isna().all()
    assert queue["queue_reason"].notna().all()
    own = table.set_index("case").drop(columns="label")
    pd.testing.assert_frame_equal(queue[own.columns], own.loc[queue.index])
    assert list(table["case"][queue["input_row"] - 2]) == list(queue.index)
    assert list(queue["suggestion"].isna()) == list(decided["audit"][queue.index])

    reviews = decided.loc[queue.index].query("not audit")
    cost_of_good = reviews["p_bad"] * queue["amount"][reviews.index]
    cost_of_bad = 20 * reviews["p_good"]
    cheapest = np.where(cost_of_good < cost_of_bad, "good", "bad")
    assert list(queue["suggestion"].dropna()) == list(cheapest) != list(reviews["best_guess"])
    assert (np.diff(np.minimum(cost_of_good, cost_of_bad)) < 1e-4).all()


def test_no_file_is_overwritten_and_bad_input_gets_one_message(cli, run):
    table = cases(400, seed=1)
    queue = queue_of(table)
    before = Path("queue.csv").read_bytes()
    cli("predict run --queue queue.csv", saved(table)).refused("exists", "people's work")
    assert Path("queue.csv").read_bytes() == before
    cli("predict run new.csv --queue queue.txt").refused(".csv or .xlsx")
    cli("predict run new.csv --queue nowhere/queue.csv").refused("does not exist")
    cli("predict run queue.csv --queue again.csv").refused("a queue itself")
    assert not Path("again.csv").exists()

    fit(cases(300, seed=2), "other")
    mistyped = queue.assign(label=queue["label"].mask(queue.index == 5, "godo"))
    cut = queue.assign(queue_ticket=queue["queue_ticket"].mask(queue.index == 2, "m12"))
    for file, folder, phrases in (
        (mistyped, "run", ["row 7 of new.csv", "'godo'", "Did you mean good?"]),
        (cut, "run", ["row 4 of new.csv", "'queue_ticket'"]),
        (queue, "other", ["another model"]),
        (queue.drop(columns="queue_ticket"), "run", ["lacks", "'queue_ticket'"]),
        (queue.drop(columns="label"), "run", ["lacks", "'label'"]),
        (queue.drop(columns="p_bad"), "run", ["lacks", "'p_bad'"]),
    ):
        saved(file)
        for command in ("monitor", "test", "update", "certify --max_error 0.1"):
            cli(command, folder, "new.csv").refused(*phrases)
    assert not list(Path().glob("*-updated-*"))


def test_a_half_finished_queue_gives_unbiased_figures_and_honest_intervals(run):
    truth = WORLD.truth(run.model)
    costs = []
    reviews = []
    for seed in range(10):
        table = cases(3000, seed + 1)
        queue = worked_on(queue_of(table, 0.1, seed=seed), table, 0.5, np.random.default_rng(seed))
        outcomes = abstain.test(run, saved(queue)).outcomes
        costs.append(outcomes.mean_cost())
        reviews.append(outcomes.sample.share(outcomes.decisions.abstain))
    assert np.mean(costs) == pytest.approx(truth.cost, abs=0.008)
    values, lows, highs = np.array(reviews, float).T
    assert values.mean() == pytest.approx(1 - truth.coverage, abs=0.02)
    assert ((lows < 1 - truth.coverage) & (1 - truth.coverage < highs)).sum() >= 8


def test_what_counts_of_a_queue_that_was_finished_sorted_split_or_thinned(cli, run):
    table = cases(4000, seed=1).query("p_bad < 0.99")  # of which none are equal
    queue = queue_of(table)
    half = top_half(queue)
    audited = len(half.dropna(subset="label").query("audit"))

    def samples(*files, **arguments):
        paths = [saved(file, f"{number}.csv") for number, file in enumerate(files)]
        certificate = abstain.certify(run, paths, max_error=0.1, **arguments)
        return certificate and certificate["samples"]

    finished = abstain.test(run, saved(queue)).result["test"]
    assert finished["rejection_ratio"] == pytest.approx(queue["abstain"].sum() / len(table))
    assert samples(queue) == samples(pd.concat([queue, half])) == len(queue)
    with_notes = half.sort_values("p_bad").assign(notes="called twice").drop(columns="audit")
    assert samples(with_notes) == samples(half.dropna(subset="label")) == audited
    assert samples(half, labels="random") == audited
    assert samples(queue, half) == samples(queue[:500], queue[500:]) == queue["audit"].sum()

    # The labels of a queue that was sorted first are not those of its top.
    saved(only(queue, queue["amount"] > queue["amount"].median()))
    assert "may not be a fair sample" in cli("test run new.csv").ok().out
    assert "Certificate: none" in cli("certify run new.csv --max_error 0.1").ok().out
    assert not samples(queue.query("not audit"), labels="random")
    saved(queue.query("p_bad < 0.6"))
    assert "has lost" in cli("certify run new.csv --max_error 0.1").ok().out
    saved(queue_of(table, audit=None))
    assert "without an audit" in cli("certify run new.csv --max_error 0.1 --labels random").ok().out
    assert "may not be a fair sample" in cli("test run new.csv").ok().out
    assert "say nothing of the rows" in cli("update run new.csv").ok().out


def test_the_monitor_sees_real_changes_in_a_queue_and_no_others(run):
    table = cases(20_000, seed=1)
    unaudited = queue_of(table, audit=None)
    most_valuable = unaudited[: len(unaudited) // 20]
    plain = table[run.model.predict(table)["abstain"]]
    marked = plain.assign(abstain=True, audit=np.arange(len(plain)) % 9 == 0)
    for file in (unaudited, most_valuable, top_half(queue_of(table, 0.05)), plain, marked):
        assert abstain.monitor(run, file)["alarms"] == []
    assert "sent to review" in abstain.monitor(run, plain.drop(columns="label"))["alarms"]
    assert "sent to review" in abstain.monitor(run, plain, labels="random", state="s")["alarms"]
    assert checks(most_valuable)["sent to review"]["found"] == len(unaudited) / len(table)
    assert not any("among reviewed" in name for name in checks(most_valuable))
    assert any("among reviewed" in name for name in checks(unaudited))

    vaguer = table[:3000].assign(p_bad=0.2 + 0.6 * table["p_bad"])
    assert checks(queue_of(vaguer, audit=None))["sent to review"]["status"] == "alarm"
    worse = queue_of(cases(2000, seed=2, flipped=0.2))
    for file in (top_half(worse), worse):
        answers = len(file.query("not abstain").dropna(subset="label"))
        findings = abstain.monitor(run, file, state="worse.json")
        assert f"error, on {answers} rows" in findings["alarms"]


def test_updates_learn_from_all_reviews_compare_on_the_audit_and_take_earlier_queues(run):
    half = top_half(queue_of(cases(6000, seed=1), 0.1))
    update = abstain.update(run, saved(half, "first.csv"), "second")
    labelled = half.dropna(subset="label")
    assert update["rows"] == pytest.approx(0.3 * labelled["audit"].sum(), abs=2)
    learnt = len(labelled) - update["rows"]
    assert f"on {learnt} newly" in abstain.open_run("second").result["choices"][0]
    difference = WORLD.truth(abstain.load("second")).cost - WORLD.truth(run.model).cost
    assert update["low"] <= difference <= update["high"]

    abstain.update("second", saved(queue_of(cases(1000, seed=2), run="second")), "third")
    unseen = abstain.certify("third", "first.csv", max_error=0.2)["samples"]
    assert 0.9 * update["rows"] < unseen <= update["rows"]  # a few scores are equal by chance
    with pytest.raises(InputError, match="another model"):
        abstain.test(run, "new.csv")


def hostile_queue(cli, name):
    """Write a queue in which every row is audited, and return the table and its figures."""
    table = customers(120, seed=1)
    table["age"] = table["age"].astype("Int64").astype("string").fillna("-")
    table["=note"] = np.resize(NOTES, len(table))
    table.to_csv("new.csv", index=False, sep=";", decimal=",")
    cli(f"predict run new.csv --id id --audit 100% --seed 0 --queue {name}").ok()
    return table.set_index("id"), abstain.test("run", "new.csv").result["test"]["abstention_loss"]


def fill_in(name, table):
    book = openpyxl.load_workbook(name)
    for case, label in book.active.iter_rows(min_row=2, max_col=2):
        label.value = table["label"][case.value]
        label.data_type = "s"
    book.save(name)


def check_workbook(name, table):
    book = openpyxl.load_workbook(name)
    sheet = book["queue"]
    assert {cell.data_type for row in sheet.iter_rows() for cell in row} == {"s", "n"}
    (validation,) = sheet.data_validations.dataValidation
    assert str(validation.sqref) == "B2:B121"
    title, cells = validation.formula1.split("!")
    assert {cell.value for (cell,) in book[title][cells.replace("$", "")]} == set(table["label"])
    notes = {row[0]: row[9] for row in sheet.iter_rows(min_row=2, values_only=True)}
    assert notes == table["=note"].to_dict()


def loss_on(name):
    return pytest.approx(abstain.test("run", name).result["test"]["abstention_loss"])


@pytest.mark.usefixtures("trained")
def test_text_stays_text_and_the_model_reads_the_same_cases_back(cli):
    table, loss = hostile_queue(cli, "queue.csv")
    queue = pd.read_csv("queue.csv", sep=";", dtype=str, na_filter=False)
    assert {"'=1+1", "'-", "'@home", "'+1 555 0100"} < set(queue["'=note"])
    queue.assign(label=queue["id"].map(table["label"])).to_csv("queue.csv", sep=";", index=False)
    assert loss == loss_on("queue.csv")

    hostile_queue(cli, "queue.xlsx")
    check_workbook("queue.xlsx", table)
    fill_in("queue.xlsx", table)
    assert loss == loss_on("queue.xlsx")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.usefixtures("trained")
def test_the_workbook_survives_libreoffice(cli, tmp_path):
    table, loss = hostile_queue(cli, "queue.xlsx")
    fill_in("queue.xlsx", table)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "saved"]
    subprocess.run([*command, "queue.xlsx"], check=True, capture_output=True, timeout=600)
    check_workbook("saved/queue.xlsx", table)
    assert loss == loss_on("saved/queue.xlsx")
