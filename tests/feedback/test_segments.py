"""`--by`: figures and promises for each segment, in a world where one region is harder."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest

import abstain
from benchmarks import year
from benchmarks.world import Scenario, worked_on
from tests.feedback.conftest import audited, cases, fit, saved

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")

PROMISE = {"max_error": 0.08, "by": "region"}
REGIONAL = Scenario(PROMISE)


def words(outcome):
    return " ".join(outcome.ok().out.split())


@pytest.fixture
def run():
    return fit(cases(4000, 0, REGIONAL))


def test_each_segments_figures_are_those_counted_by_hand(run):
    table = cases(900, 1, REGIONAL).query("0.001 < p_bad < 0.999")
    decided = run.model.predict(table)
    table["reviewed"] = decided["abstain"]
    table["wrong"] = (decided["prediction"] != table["label"]).fillna(False).astype(bool)
    spelt = table["region"].mask(table.index % 9 == 0, table["region"].str.upper() + " ")
    file = saved(table.assign(region=spelt.mask(table.index == table.index[0], "Ms Rare")))
    tested = abstain.test(run, file, by="Region", labels="random").segments
    assert [x["segment"] for x in tested] == ["(rare values)", "east", "north", "south"]
    for segment in tested[1:]:
        rows = table[1:][table["region"][1:] == segment["segment"]]
        answers = rows[~rows["reviewed"]]
        exact = binomtest(answers["wrong"].sum(), len(answers))
        assert segment["error"] == pytest.approx((exact.statistic, *exact.proportion_ci()))
        assert segment["reviewed"].value == pytest.approx(rows["reviewed"].mean())
        cost, low, high = segment["cost"]
        assert low < cost == pytest.approx((rows["wrong"] + 0.15 * rows["reviewed"]).mean())
        assert cost < high
        missed = {x["class"]: x["missed"].value for x in segment["classes"]}
        assert missed == pytest.approx(rows.groupby("label")["wrong"].mean().to_dict())
    assert abstain.monitor(run, file, by="region", labels="random")["segments"] == tested
    assert "Ms Rare" not in Path("run/monitor/report.html").read_text()


def test_the_saved_rows_of_a_run_and_of_its_update_find_their_segments_again(run):
    def counted(table, folder):
        tested = abstain.test(folder, by="region").segments
        rows = table.iloc[abstain.open_run(folder).outputs["test"].index]
        assert {x["segment"]: x["samples"] for x in tested} == dict(rows["region"].value_counts())

    counted(pd.read_csv("run.csv"), "run")
    new = audited(cases(2000, 1, REGIONAL), 0.3)
    abstain.update(run, saved(new), "new")
    counted(new, "new")


def test_promises_hold_in_the_worst_segment_where_an_overall_one_does_not(run):
    broken = []
    for seed in range(8):
        file = saved(cases(2000, seed + 1, REGIONAL))
        if abstain.certify(run, file, to_limit=True, **PROMISE):
            broken.append(REGIONAL.truth(run.certified_model).error > 0.08)
    assert len(broken) >= 7
    assert sum(broken) <= binom.isf(0.05, len(broken), 0.1)
    assert abstain.certify(run, file, max_error=0.08, to_limit=True)
    assert REGIONAL.truth(run.certified_model).error > 0.1


@pytest.mark.parametrize(
    "limits",
    [
        {"max_rejection": 0.2},
        {"max_missed": {"bad": 0.04}},
        {"max_error": {"good": 0.1, "bad": 0.1}},
        {"max_error": {"good": 0.1}, "max_rejection": 0.7},
    ],
)
def test_each_kind_of_limit_holds_in_each_segment(run, limits):
    assert abstain.certify(run, by="region", to_limit=True, **limits)
    checks = abstain.test(run, saved(cases(12_000, 1, REGIONAL)), certified=True).promises
    assert {check.segment for check in checks} == {"north", "east", "south"}
    assert 0.5 < max(check.share.value / check.limit.limit for check in checks) < 1.05


def test_a_small_segment_is_named_with_a_number_of_labels_that_does(cli, run):
    def with_island(rows):
        island = cases(rows, 2, Scenario()).assign(region="island")
        return saved(pd.concat([cases(3000, 1, REGIONAL), island]))

    printed = words(cli("certify run --max_error 0.08 --by region", with_island(20)))
    assert printed.startswith("Certificate: none")
    assert "'north'" not in printed
    needed = re.search(r"'island' has 20 labels, and needs about (\d+)", printed)[1]
    assert "island" in abstain.certify(run, with_island(int(needed)), **PROMISE)["segments"]

    table = audited(cases(6000, 1, REGIONAL), 0.5)
    table.loc[table["label"].isna().idxmax(), "region"] = "never audited"
    printed = words(cli("certify run --max_error 0.08 --by region", saved(table)))
    assert "'never audited' has 0 labels" in printed


def test_groups_are_the_evidence_in_a_segment():
    run = fit(cases(2000, 0, REGIONAL), group_column="customer")
    table = cases(2000, 1, REGIONAL)
    assert abstain.certify(run, saved(table), max_error=0.12, by="region")
    table["customer"] = table["customer"].mask(table["region"] == "north", table.index % 8)
    with pytest.warns(match="'north' has"):
        assert not abstain.certify(run, saved(table), max_error=0.12, by="region")


@pytest.mark.slow
def test_pooled_queues_under_real_prices_certify_a_file_that_watches_each_segment(cli):
    world = Scenario(PROMISE, has_amounts=True)
    data = {"data.path": saved(cases(3000, 0, world), "past.csv"), "data.target": "label"}
    overrides = data | {"data.scores": "p_bad"}
    run = abstain.fit("scores", run_dir="run", overrides=overrides, **world.prices)
    for seed in (1, 2):
        table = cases(1200, seed, world)
        run.model.predict(table, audit=0.9, seed=seed, queue=f"{seed}.csv")
        queue = worked_on(pd.read_csv(f"{seed}.csv"), table, 0.7, np.random.default_rng(0))
        saved(queue, f"{seed}.csv")
    assert "in each segment of 'region'" in words(
        cli("certify run 1.csv 2.csv --max_missed bad=0.08 --by region")
    )
    cli("export run --certified --output model.onnx").ok()
    exported = abstain.load("model.onnx")
    assert exported.certificate.segments == ("east", "north", "south")
    table = cases(2000, 3, world)
    unsegmented = table.drop(columns="region")
    decided = exported.predict(unsegmented)["prediction"]
    assert decided.equals(run.certified_model.predict(unsegmented)["prediction"])

    turned = (table["region"] == "east") & (table.index % 4 > 0)
    table["label"] = table["label"].mask(turned, "bad")
    table["region"] = table["region"].mask(table.index < 7, "west")
    for model in ("run", "model.onnx"):
        findings = abstain.monitor(model, table)
        assert [x.split(",")[0] for x in findings["alarms"] if " in " in x] == [
            "missed for 'bad' in 'east'"
        ]
        assert any("promises nothing for 7 rows" in note for note in findings["notes"])
        json.dumps(findings)
        later = abstain.monitor(model, table.drop(columns="region"))
        assert later["alarms"] == findings["alarms"]
        assert any("only as a whole" in note for note in later["notes"])
    outcome = cli("test run --certified", saved(table))
    assert outcome.status == 1
    assert "have broken the promise of certificate 1 in 'east'" in outcome.out


def test_bad_input_gets_one_message(cli, run):
    saved(cases(300, 1, REGIONAL))
    for command in ("test run new.csv", "monitor run new.csv", "certify run --max_error 0.1"):
        cli(command, "--by", "regoin").refused("'regoin'", "region")
        cli(command, "--by", "case").refused("different values", "bands")
        cli(command, "--by", "label").refused("holds the labels")
    saved(cases(4000, 1, REGIONAL), "run.csv")
    cli("test run --by region").refused("run.csv as when", "INPUT")


def test_reviewers_who_skip_or_delete_the_models_mistakes_get_no_false_promise(cli):
    run = fit(cases(3000, 0, Scenario()))
    table = cases(3000, 1, Scenario(), flipped=0.1).query("p_bad < 0.9999")
    run.model.predict(table, audit=1.0, seed=0, queue="queue.csv")
    queue = worked_on(pd.read_csv("queue.csv"), table, 1, np.random.default_rng(0))
    wrong = (run.model.predict(queue[["p_bad"]])["prediction"] != queue["label"]).fillna(False)
    assert wrong.sum() / (~queue["abstain"]).sum() > 0.06
    skipped = wrong.astype(bool) & (wrong.astype(int).cumsum() <= 0.045 * (~queue["abstain"]).sum())
    for file, phrase in (
        (queue.assign(label=queue["label"].mask(skipped)), "counted as the worst case"),
        (queue[~skipped], "has lost"),
    ):
        printed = words(cli("certify run --max_error 0.05", saved(file)))
        assert printed.startswith("Certificate: none")
        assert phrase in printed
        assert abstain.certify(run, "new.csv", max_error=0.05, labels="random")
        Path("run/certificates/1.json").unlink()

    one_blank = queue.assign(label=queue["label"].mask(queue.index == 9))
    assert "with 95% intervals" in words(cli("certify run --max_error 0.2", saved(one_blank)))


def test_a_scenario_is_resumed(monkeypatch):
    seeds = []
    monkeypatch.setattr(year, "one_year", lambda _, seed: seeds.append(seed) or {"seed²": seed**2})
    for draws in (3, 12, 5):
        year.resume(Path("years.csv"), REGIONAL, draws)
    assert seeds == list(range(12))
    assert year.stored_years(Path("years.csv"))["seed²"][11] == 121
