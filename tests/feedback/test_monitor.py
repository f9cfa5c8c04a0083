"""`abstain monitor`."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from tests.tables import customers, fit_command

pytestmark = [
    pytest.mark.usefixtures("trained"),
    pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning"),
]


def saved(table, name="new.csv"):
    table.to_csv(name, index=False)
    return name


def check(found, kind):
    return next(each for each in found["checks"] if each["kind"] == kind)


def trials(state="run/monitor/certified1.json"):
    cases = pd.DataFrame(json.loads(Path(state).read_text())["cases"])
    return (~cases["reviewed"]).sum()


def test_it_names_the_column_that_moved_and_is_quiet_on_fresh_rows(cli):
    table = customers(3000, seed=1)
    assert "no alarm" in cli("monitor run", saved(table.drop(columns="label"))).ok().out
    decided, found = abstain.load("run").predict(table), abstain.monitor("run", "new.csv")
    error = (decided["prediction"] != table["label"]).mean()
    assert check(found, "rate")["found"] == decided["abstain"].mean()
    assert check(found, "estimate")["found"] == pytest.approx(error, abs=0.06)

    moved = table.drop(columns="label").assign(age=table["age"] / 2 + 9, region="<b>Mars")
    outcome = cli("monitor run --json --output page.html", saved(moved, "<i>.csv"))
    found = {each["name"]: each for each in json.loads(outcome.out)["checks"]}
    assert outcome.status == 1
    assert [found[x]["status"] for x in ("age", "region", "amount")] == ["alarm", "alarm", "ok"]
    assert found["age"]["shift"] == pytest.approx(0.45, abs=0.08)
    assert found["age"]["found"] == moved["age"].median()
    assert "&lt;i&gt;.csv" in Path("page.html").read_text()


def test_what_it_cannot_judge_is_never_an_all_clear(cli):
    table = customers(200, seed=1)
    cli("monitor run", saved(table[:0])).refused("no rows")
    cli("monitor run", saved(table[:20].drop(columns="label"))).refused("too few")
    cli("monitor run", saved(table.drop(columns="amount"))).refused("amount")
    reviewed = abstain.load("run").predict(table)["abstain"]
    only_reviewed = table.assign(label=table["label"].where(reviewed))
    printed = cli("monitor run", saved(only_reviewed)).ok().out
    assert "too few labels to tell" in printed.splitlines()[0]
    assert "--audit" in printed
    cli("monitor run --state s.json", saved(table)).ok()
    cli("monitor run new.csv --output past.csv").refused("in the way")
    cli("monitor run new.csv --state past.csv").refused("not a monitor's state")
    cli(fit_command(more="--seed 1", run="other")).ok()
    cli("monitor other --state s.json", saved(table.drop(columns="label"))).refused("another model")


def test_labels_add_up_over_batches_each_once_until_the_promise_is_broken(cli, monkeypatch):
    cli("certify run --max_error 0.3 --to_limit", saved(customers(2000, seed=5))).ok()
    model, table = abstain.load("run", certified=True), customers(600, seed=1)
    answered = ~model.predict(table)["abstain"]
    for rows in (table[:300], table[:300][::-1], table[:300]):
        cli("monitor run", saved(rows)).ok()
        assert trials() == answered[:300].sum()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        assert cli("monitor run", saved(table)).status == 130
    assert trials() == answered[:300].sum()
    assert "300 of these rows had come before" in cli("monitor run new.csv").ok().out
    assert trials() == answered.sum()

    later = customers(3000, seed=2)
    later["label"] = np.roll(later["label"], 1)
    marks = model.predict(later, audit="3%", seed=0)
    known = marks["audit"] | marks["abstain"]
    outcome = cli(
        "monitor run", saved(later.assign(audit=marks["audit"], label=later["label"].where(known)))
    )
    assert outcome.status == 1
    assert trials() == answered.sum() + (marks["audit"] & ~marks["abstain"]).sum()
    assert check(abstain.monitor("run", customers(100, seed=3)), "promise")["status"] == "alarm"


def test_a_state_without_the_column_of_segments_still_counts_each_case_once(cli):
    cli("monitor run --state s.json", saved(customers(200, seed=1))).ok()
    state = json.loads(Path("s.json").read_text())
    older = {name: cells for name, cells in state["cases"].items() if name != "segment"}
    Path("s.json").write_text(json.dumps(state | {"cases": older}))
    printed = cli("monitor run new.csv --state s.json").ok().out
    assert "200 of these rows had come before" in printed
    assert json.loads(Path("s.json").read_text()) == state
