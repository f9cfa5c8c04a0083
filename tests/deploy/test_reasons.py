"""`predict --reasons`, and which columns matter most."""

import io
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.runtime.errors import InputError
from benchmarks.planted import (
    PLANTED_COLUMNS,
    PLANTED_WORDS,
    first_named,
    planted_messages,
    planted_table,
)
from tests import loans
from tests.conftest import result_of
from tests.tables import ALL_MEMBERS, customers, fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
STORED = Path(__file__).parents[1] / "stored"


def read(outcome):
    return pd.read_csv(io.StringIO(outcome.ok().out), keep_default_na=False)


@pytest.mark.slow
def test_the_top_reason_is_a_planted_column_and_pushes_the_right_way(cli):
    planted_table(1500, seed=0).to_csv("past.csv", index=False)
    cli(fit_command(more=ALL_MEMBERS)).ok()
    model = abstain.load("run")
    table = planted_table(1000, seed=1)
    reviewed = model.predict(table)["abstain"]
    for rows in (table[reviewed][:80], table[~reviewed][:80]):
        top = first_named(model.predict(rows, reasons=True)["reason"])
        assert len(top) == 80
        assert top["name"].isin(PLANTED_COLUMNS).mean() > 0.9
        by_number = top["name"] == "x03"
        assert ((top["side"] == "yes") == (rows["x03"] > 50))[by_number].mean() > 0.95

    for shares in (model.importance(table), pd.Series(result_of("run")["importance"])):
        assert set(shares.index[:3]) == set(PLANTED_COLUMNS)
        assert shares.sum() == pytest.approx(1)


def test_the_top_reason_is_a_planted_word_also_in_a_long_text(cli):
    planted_messages(500, seed=0).to_csv("past.csv", index=False)
    cli(fit_command(more="--model.linear true")).ok()
    model = abstain.load("run")
    for table in (planted_messages(60, seed=1), planted_messages(20, seed=2, length=45)):
        top = first_named(model.predict(table, reasons=True)["reason"])
        planted = [
            word in PLANTED_WORDS[x] for word, x in zip(top["name"], table["label"], strict=True)
        ]
        assert np.mean(planted) > 0.9
    odd = pd.DataFrame({"message": ["", "bax dex, my PIN!\nfox"]})
    empty, shouted = model.predict(odd, reasons=True)["reason"]
    assert empty == "Sent to review: 1 of 1 inputs are empty or unseen."
    assert 'Towards card: "PIN"' in shouted


@pytest.mark.usefixtures("trained")
def test_a_reason_changes_no_decision_and_depends_on_no_other_row(cli):
    table = customers(30, seed=1)
    table.to_csv("few.csv", index=False)
    explained = read(cli("predict run few.csv --reasons --id id"))
    pd.testing.assert_frame_equal(
        explained.drop(columns="reason"), read(cli("predict run few.csv --id id"))
    )
    assert list(explained["reason"].str.startswith("Sent to review: ")) == list(
        explained["abstain"]
    )
    assert explained["reason"].str.match("Sent to review: |Answered ").all()
    assert explained["reason"].str.contains(r"joined is [-\d]{10}[;.]").any()

    model = pickle.loads(pickle.dumps(abstain.load("run")))
    some = table.iloc[::-3, ::-1].rename(columns=str.upper)
    detailed = model.predict(some, reasons=True, details=True)
    assert list(detailed["reason"]) == list(explained["reason"][some.index])
    assert list(detailed)[-2:] == ["reason", "rule"]
    assert list(model.predict(table[:0], reasons=True))[-1] == "reason"


@pytest.mark.usefixtures("trained")
def test_cells_are_quoted_as_written_and_odd_rows_say_what_is_odd():
    model = abstain.load("run")
    rows = customers(2).assign(amount=["€ 5,300.50", "9,000,000.00"], region="NA")
    large, huge = model.predict(rows, reasons=True)["reason"]
    assert "Towards =risky: amount is € 5,300.50" in large
    assert re.match(r"Sent to review: amount is \d+ times the largest seen\. Towards", huge)
    unseen = model.predict(customers(60).assign(region="Mars\nbase"), reasons=True)["reason"]
    assert "region is Mars base (unknown to the model)" in " ".join(unseen)
    with pytest.raises(InputError, match="no rows"):
        model.importance(rows[:0])


def test_the_verdicts_under_real_prices_a_budget_and_a_certificate(cli):
    loans.save()
    random = np.random.default_rng(0)
    risk = random.random(2000).round(3)
    label = np.where(random.random(2000) < risk, "bad", "good")
    table = pd.DataFrame({"good": 1 - risk, "bad": risk, "amount": 1000, "label": label})
    table.to_csv("past.csv", index=False)
    data = "--data.path past.csv --data.target label --data.scores good,bad"
    cli(f"fit --config scores {data} --costs costs.yaml --run_dir run").ok()
    model = abstain.load("run")
    rows = pd.DataFrame({"bad": [0.5, 0.15, 0.4, 0.01, None], "amount": [8200, 6000, 300, 300, 1]})
    rows["good"] = 1 - rows["bad"]

    def without_chances(reasons):
        return list(reasons.str.replace(r"[\d.]+%", "P", regex=True))

    decided = model.predict(rows, reasons=True, details=True)
    close, costly, cheapest, sure, unscored = without_chances(decided["reason"])
    assert " (P) is a close call, and up to 4,100 DM is at stake. " in close
    assert costly == (
        "Sent to review: good (P) is likelier, but bad (P) cannot be ruled out, and up to 3,000 DM "
        "is at stake. From the other model: good is 0.85; bad is 0.15."
    )
    assert f"bad ({decided['p_bad'][1]:.0%})" in decided["reason"][1]
    assert cheapest == (
        "Answered bad: its chance is P, against P for good, but wrongly answering good would cost "
        "150 DM, and wrongly answering bad 50 DM. A review would cost more than it is expected to "
        "save. From the other model: bad is 0.4; good is 0.6."
    )
    assert sure.startswith("Answered good: its chance is P, against P for bad. From")
    assert unscored.startswith("Sent to review: the other model has given no usable score")

    spent = model.predict(rows, reasons=True, budget=1)["reason"].str.contains("budget is spent")
    assert list(spent) == [True, True, False, False, False]
    cli("certify run --max_error 0.1").ok()
    certified = abstain.load("run", certified=True).predict(table[:100], reasons=True)
    newly_reviewed = certified["abstain"] & ~model.predict(table[:100])["abstain"]
    assert newly_reviewed.any()
    assert (
        certified["reason"]
        .str.contains("certificate asks")
        .equals(newly_reviewed.astype("boolean"))
    )
    with pytest.raises(InputError, match="no columns of its own"):
        model.importance(table)


def test_the_rival_is_the_class_that_would_cost_most(cli):
    random = np.random.default_rng(0)
    chances = random.dirichlet([1, 1, 1], 900)
    label = [random.choice(["ok", "late", "fraud"], p=row) for row in chances]
    table = pd.DataFrame(chances, columns=["ok", "late", "fraud"])
    table.assign(label=label).to_csv("past.csv", index=False)
    data = "--data.path past.csv --data.target label --data.scores ok,late,fraud"
    cli(f"fit --config scores {data} --cost 0.1 --run_dir run").ok()
    row = pd.DataFrame({"ok": [0.9], "late": 0.08, "fraud": 0.02})
    costs = {
        "review": 1,
        "mistake": 10,
        "mistakes": [{"truth": "fraud", "answer": "ok", "cost": 150}],
    }
    (reason,) = abstain.load("run").predict(row, costs=costs, reasons=True)["reason"]
    assert re.search(
        r"but fraud \([\d.]+%\) cannot be ruled out, and a mistake costs up to 150", reason
    )


def test_each_kind_of_run_and_onnx_file_of_release_0_2_gives_reasons():
    shutil.unpack_archive(STORED / "format-1-deployed.zip", ".")
    rows = pd.concat([pd.read_csv("new.csv")[:6], pd.read_csv("later.csv")[:1]], ignore_index=True)
    exported = ["blend", "priced_blend", "text", "scores"]
    others = ["answers", "expert", "mean", "post_hoc", "rejector", "updated_blend"]
    for name in (*exported, *(f"{run}.onnx" for run in exported), *others):
        reasons = abstain.load(name).predict(rows, reasons=True)["reason"]
        assert reasons.str.contains("Towards|From the other model").all(), name
    deferred = abstain.load("expert").predict(pd.read_csv("new.csv")[:30], reasons=True)
    assert deferred["reason"][deferred["abstain"]].str.contains("The expert is expected").any()


def test_each_method_of_release_0_1_gives_reasons_without_histograms():
    shutil.unpack_archive(STORED / "format-1.zip", ".")
    vehicles = pd.read_csv(Path(abstain.__file__).parent / "data/tables/vehicle.csv")[:2]
    runs = {path.parent: vehicles for path in Path("sweep").glob("*/result.json")}
    assert len(runs) >= 15
    for run, rows in (runs | {"table": pd.read_csv("new.csv")[:2]}).items():
        reasons = abstain.load(run).predict(rows, reasons=True)["reason"]
        assert reasons.str.contains(r"Towards [^:]+: \S+ is ").all(), run


def test_an_image_gets_a_verdict_alone():
    shutil.unpack_archive(STORED / "format-1-kinds.zip", ".")
    (run,) = Path("runs").glob("images-*")
    reasons = abstain.load(run).predict("pics", reasons=True)["reason"]
    assert reasons.str.match("Sent to review: |Answered ").all()
    assert not reasons.str.contains("Towards").any()


@pytest.mark.slow
def test_an_onnx_file_without_probabilities_names_planted_columns_without_torch(cli):
    planted_table(1500, seed=0).to_csv("past.csv", index=False)
    planted_table(60, seed=1).to_csv("new.csv", index=False)
    cli(fit_command(more="--method cs --data.folds 1 --trainer.max_epochs 8")).ok()
    cli("export run --output model.onnx").ok()
    code = """if 1:
        import sys
        from abstain.cli.main import main
        assert main("predict model.onnx new.csv --reasons".split()) == 0
        assert "torch" not in sys.modules
    """
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ)
    exported = pd.read_csv(io.BytesIO(printed))["reason"]
    assert not exported.str.contains("%").any()
    for reasons in (exported, abstain.load("run").predict("new.csv", reasons=True)["reason"]):
        assert first_named(reasons)["name"].isin(PLANTED_COLUMNS).mean() > 0.9
