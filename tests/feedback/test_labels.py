"""What `monitor` and `update` make of labels that are late, corrected, repeated or few."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from benchmarks.world import Scenario
from tests.feedback.conftest import GROUPED, WORLD, audited, cases, fit, saved

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def promise(table, **arguments):
    checks = abstain.monitor("run", table, **arguments)["checks"]
    return next(check for check in checks if check["kind"] == "promise")


@pytest.fixture
def certified(run):
    assert abstain.certify(run, max_error=0.03)
    return abstain.load(run, certified=True)


@pytest.mark.parametrize("column", ["case", None])
def test_each_case_counts_once_whatever_the_order_overlap_and_delay(certified, column):
    table = cases(1000, seed=1, flipped=0.2).query("p_bad < 0.99")[:900]  # of which none are equal
    random = np.random.default_rng(0)
    for start in (600, 0, 300, 150):
        part = table[start : start + 300].sample(frac=1, random_state=random)
        promise(part.assign(label=part["label"].mask(random.random(len(part)) < 0.4)), id=column)
    for start in range(0, 900, 200):
        last = promise(table[start : start + 250][::-1], id=column)
    wrong = (certified.predict(table)["prediction"] != table["label"]).dropna()
    assert last["name"] == f"error, on {len(wrong):,} rows"
    assert (last["found"], last["status"]) == (pytest.approx(wrong.mean()), "alarm")


def test_a_correction_takes_an_alarm_back(certified):
    table = cases(1000, seed=1)
    mistyped = table.assign(
        label=table["label"].mask(
            table.index < 40, table["label"].map({"bad": "good", "good": "bad"})
        )
    )
    assert promise(mistyped, id="case")["status"] == "alarm"
    promise(table[:40], id="case")
    assert promise(table.drop(columns="label"))["status"] != "alarm"
    assert promise(table) == promise(table, state="fresh.json")


def test_new_cases_with_equal_inputs_are_not_taken_for_old_ones():
    run = fit(cases(3000, seed=0).round({"p_bad": 2}))
    counts = []
    for seed in (1, 2, 2):
        rounded = cases(1000, seed).round({"p_bad": 2})
        counts.append(promise(rounded)["name"])
    answers = [
        (~run.model.predict(cases(1000, x).round({"p_bad": 2}))["abstain"]).sum() for x in (1, 2)
    ]
    assert counts == [f"error, on {x:,} rows" for x in (answers[0], sum(answers), sum(answers))]


def test_mistakes_that_are_reported_first_raise_no_alarm(certified):
    table = audited(cases(20_000, seed=1), 0.2, certified=True)
    is_right = (certified.predict(table)["prediction"] == table["label"]).fillna(False)
    assert (
        promise(table.assign(label=table["label"].mask(is_right)))["status"]
        == "too few labels to tell"
    )
    assert promise(table)["status"] == "ok"


def test_too_few_labels_are_no_all_clear_and_the_advised_audit_tells(cli, certified):
    table = cases(20_000, seed=1)
    printed = cli("monitor run", saved(audited(table, 0.005, certified=True))).ok().out
    assert "no alarm, but too few labels to tell" in printed
    share = printed.replace("\n", " ").split("--audit ")[1].split("`")[0]
    assert abstain.monitor("run", audited(table, share, certified=True))["status"] == "ok"


def test_it_watches_the_cost_and_the_classes(certified):
    def alarms(table):
        findings = abstain.monitor("run", table, state=f"{len(table)}.json", labels="random")
        return {
            check["name"].split(",")[0]
            for check in findings["checks"]
            if check["status"] == "alarm"
        }

    assert "cost" in alarms(cases(2000, seed=1, flipped=0.2))
    assert {"'bad' among reviewed", "'good' among reviewed"} & alarms(
        cases(5000, seed=1, flipped=0.5)
    )
    table = cases(3000, seed=1)
    assert {"answered 'bad'", "answered 'good'"} & alarms(
        table.assign(p_bad=1 - table["p_bad"]).drop(columns="label")
    )


def test_every_command_judges_the_rule_that_decided(cli, run):
    assert abstain.certify(run, max_error=0.05, to_limit=True)
    table = cases(5000, seed=1)
    for is_certified, rule in ((False, "the model's own"), (True, "certificate 1")):
        marked = audited(table, 0.2, certified=is_certified)
        assert abstain.test(run, saved(marked)).rule.startswith(rule)
        for file in (marked, marked.drop(columns="rule")):
            assert abstain.monitor(run, file)["rule"].startswith(rule)
            reviewed = abstain.update(run, saved(file))["old"]["rejection_ratio"]
            assert reviewed == pytest.approx(marked["abstain"].mean(), abs=0.02)


def test_clean_groups_raise_no_alarm():
    fit(cases(10_000, 0, GROUPED), group_column="customer")
    assert not any(
        abstain.monitor("run", cases(300, seed, GROUPED))["alarm"] for seed in range(1, 13)
    )


def test_an_update_has_an_honest_interval_and_can_be_certified_on_all_unseen_labels(cli, run):
    first, second = (saved(audited(cases(4000, x), 0.1), f"{x}.csv") for x in (1, 2))
    update = abstain.update(run, first, "new")
    difference = WORLD.truth(abstain.load("new")).cost - WORLD.truth(run.model).cost
    assert update["low"] <= difference <= update["high"] < update["low"] + 0.05
    alone, pooled = (
        abstain.certify("new", x, max_rejection=0.5) for x in (second, [first, second])
    )
    assert pooled["samples"] >= alone["samples"] + update["rows"]

    saved(pd.read_csv(first).drop(columns=["abstain", "audit", "rule"]))
    assert "cannot say which run is cheaper" in cli("update run new.csv").ok().out
    assert abstain.update(run, "new.csv", labels="random")["low"] is not None


def test_rounded_scores_under_real_costs_are_told_from_the_rows_that_were_learnt_from(cli):
    world = Scenario(prior=0.2, has_amounts=True)
    data = {"data.path": saved(cases(3000, 0, world).round(3), "past.csv"), "data.target": "label"}
    run = abstain.fit(
        "scores", run_dir="run", overrides=data | {"data.scores": "p_bad"}, **world.prices
    )
    table = cases(3000, 1, world).round(3)
    granted = (run.model.predict(table)["prediction"] == "good").fillna(False)
    saved(table.assign(label=table["label"].where(granted)))
    assert abstain.certify(run, "new.csv", max_error={"good": 0.05})["samples"] == granted.sum()

    unseen = abstain.update(run, saved(table), "new")["rows"]
    for file in ("new.csv", saved(table[::-1], "sorted.csv")):
        assert abstain.certify("new", file, max_rejection=0.9)["samples"] == unseen


def test_a_wrong_id_is_refused_empty_rows_are_skipped_and_no_case_of_a_class_shows_nothing(
    cli, run
):
    table = cases(300, seed=1)
    saved(table.assign(branch=table.index % 4))
    for command in ("monitor run new.csv", "certify run new.csv --max_error 0.1"):
        cli(f"{command} --id branch").refused("does not identify")
    Path("new.csv").write_text(Path("new.csv").read_text() + ",,,,,\n")
    assert "300 rows" in cli("monitor run new.csv --id case").ok().out
    cli("certify run --max_missed bad=0.3").ok()
    saved(table.query("label == 'good'")[:5])
    assert "cannot show whether" in cli("test run new.csv --certified").ok().out


def test_the_rows_that_an_update_leaves_over_certify_no_false_limit_on_reviews(cli, run):
    table = cases(6000, seed=1)
    saved(table.assign(label=table["label"].where(run.model.predict(table)["abstain"])))
    abstain.update(run, "new.csv", "new")
    too_low = 0.7 * (1 - WORLD.truth(abstain.load("new")).coverage)
    cli(f"certify new new.csv --max_rejection {too_low}").refused("Give a new batch")


@pytest.mark.parametrize("column", ["case", None])
def test_a_later_blank_never_replaces_a_label(run, column):
    table = cases(1000, seed=1).query("p_bad < 0.99")  # of which none are equal
    blanked = table.assign(label=table["label"].mask(table.index % 2 == 0))
    files = [saved(table, "first.csv"), saved(blanked, "second.csv")]
    assert abstain.certify(run, files, max_error=0.1, id=column)["samples"] == len(table)
    if column:
        joined = pd.concat([table, blanked])
        assert abstain.certify(run, saved(joined), max_error=0.1, id=column)["samples"] == len(
            table
        )
        assert promise(joined, id=column) == promise(table, id=column, state="fresh.json")


def test_conflicting_labels_of_one_id_are_reported(cli, run):
    table = cases(300, seed=1).assign(label=lambda x: x["label"].mask(x.index == 3, "good"))
    corrected = table.assign(label=table["label"].mask(table.index == 3, "bad"))
    files = [saved(table, "first.csv"), saved(corrected, "second.csv")]
    with pytest.warns(match="'good' in row 5 of first.csv, and 'bad' in row 5 of second.csv"):
        abstain.certify(run, files, id="case", max_error=0.2)
    with pytest.warns(match="'bad' in row 305 of new.csv"):
        abstain.monitor(run, saved(pd.concat([table, corrected])), id="case")
    assert "For 1 of them, a new label" in cli("monitor run first.csv --id case").ok().out


def test_copies_with_different_ids_are_no_further_evidence(certified):
    table = cases(400, seed=1, world=Scenario()).query("0.001 < p_bad < 0.999")
    copied = pd.concat([table] * 5, ignore_index=True).assign(case=lambda x: x.index)
    once = promise(table, id="case", state="once.json")
    for file in (copied, copied[::-1]):
        check = promise(file, id="case")
        assert (check["name"], check["found"]) == (once["name"], pytest.approx(once["found"]))
