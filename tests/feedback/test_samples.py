"""`certify` and `test` on partly labelled files, on groups and copies, and with few labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.decisions.certificate import OUTDATED
from benchmarks import few_labels, year
from benchmarks.world import Scenario
from tests.conftest import result_of
from tests.feedback.conftest import GROUPED, WORLD, audited, cases, fit, saved
from tests.tables import customers, fit_command

pytestmark = pytest.mark.filterwarnings("always::abstain.runtime.errors.AbstainWarning")


def words(outcome):
    return " ".join(outcome.ok().out.split())


@pytest.mark.parametrize("keeps_blanks", [True, False])
def test_an_audit_gives_the_true_figures_and_no_false_promise(cli, run, keeps_blanks):
    truth = WORLD.truth(run.model)
    table = audited(cases(30_000, seed=1), 0.1)
    saved(table if keeps_blanks else table.dropna())
    figures = abstain.test(run, "new.csv").result["test"]
    assert figures["abstention_loss"] == pytest.approx(truth.cost, abs=0.007)
    assert figures["rejection_ratio"] == pytest.approx(1 - truth.coverage, abs=0.015)
    assert abstain.certify(run, "new.csv", max_missed={"bad": truth.missed / 2})
    assert WORLD.truth(abstain.load(run, certified=True)).missed <= truth.missed / 2
    assert not abstain.monitor(run, "new.csv")["alarm"]


@pytest.mark.parametrize(
    ("kept", "reason"),
    [
        ("abstain or audit", "The model doubts"),
        ("label == 'bad'", "of one class"),
        ("not abstain", "and none of new.csv"),
    ],
)
def test_a_selected_sample_without_marks_gives_no_certificate_unless_declared(
    cli, run, kept, reason
):
    table = cases(6000, seed=1)
    table.join(run.model.predict(table, audit=0.02, seed=0)).query(kept)[table.columns].pipe(saved)
    printed = words(cli("certify run new.csv --max_missed bad=0.5"))
    assert all(
        part in printed for part in ("Certificate: none", reason, "--audit", "--labels random")
    )
    tested = cli("test run new.csv").ok()
    assert "may not be a fair sample" in tested.out
    assert reason in tested.err
    assert "Certificate 1" in words(cli("certify run new.csv --max_missed bad=0.5 --labels random"))


def test_a_file_of_answered_rows_certifies_the_error_and_never_a_looser_rule(run):
    table = cases(4000, seed=1)
    saved(table[~run.model.predict(table)["abstain"]])
    assert abstain.certify(run, "new.csv", max_error=0.2, to_limit=True)["threshold"] >= 0


def test_outcomes_that_are_never_seen_support_only_the_promises_that_need_none(cli, run):
    table = cases(5000, seed=1)
    refused = (run.model.predict(table)["prediction"] == "bad").fillna(False)
    saved(table.assign(label=table["label"].mask(refused)))
    printed = words(cli("certify run new.csv --max_error 0.03"))
    assert "can support a limit on how often the answers are wrong" in printed
    assert "whatever the classes" in words(cli("certify run new.csv --max_error good=0.03"))
    cli("certify run --max_error 0.03").ok()
    assert "cannot show whether" in words(cli("test run new.csv --certified"))
    saved(table[~refused])
    assert "Certificate: none" in words(cli("certify run new.csv --max_error 0.03"))
    assert "Certificate 3" in words(cli("certify run new.csv --max_error good=0.03"))


def test_a_split_that_fit_cut_from_a_partly_labelled_file_is_weighted_or_in_doubt(cli, run):
    table = audited(cases(30_000, seed=1), 0.1)
    weighted = fit(table, "weighted")
    truth = WORLD.truth(weighted.model)
    assert result_of("weighted")["test"]["abstention_loss"] == pytest.approx(truth.cost, abs=0.008)
    assert not abstain.monitor(weighted, cases(3000, seed=2))["alarm"]
    fit(table.drop(columns=["abstain", "audit"]), "bare")
    assert "have no label" in words(cli("certify bare --max_error 0.3"))
    assert "Certificate 1" in words(cli("certify bare --max_error 0.3 --labels random"))


def test_a_table_run_keeps_its_groups_and_its_doubt(cli):
    table = customers(900).assign(household=np.arange(900) // 3)
    saved(table.assign(label=table["label"].mask(table.index % 5 == 0)), "past.csv")
    assert (
        "may not be a fair sample"
        in cli(fit_command(more="--data.group_column household")).ok().out
    )
    assert "Certificate: none" in words(cli("certify run --max_error 0.5"))
    certificate = abstain.certify("run", max_error=0.5, labels="random")
    assert (
        certificate["groups"]
        == table["household"][abstain.open_run("run").outputs["test"].index].nunique()
    )


def test_copies_and_groups_add_no_evidence(cli):
    grouped = fit(cases(4000, 0, GROUPED), group_column="customer")
    plain = fit(cases(4000, 0, GROUPED), "plain")
    table = cases(400, seed=1, world=Scenario())
    copied = pd.concat([table] * 5)

    def error_interval(run, rows):
        outcomes = abstain.test(run, saved(rows)).outcomes
        return outcomes.sample.share(outcomes.mistakes)[1:]

    once = error_interval(plain, table)
    assert error_interval(plain, copied) == pytest.approx(once, rel=0.03)
    jittered = copied.assign(p_bad=copied["p_bad"] * (1 - 1e-6 * np.arange(2000) / 20))
    assert error_interval(grouped, jittered) == pytest.approx(
        error_interval(grouped, table), rel=0.03
    )
    saved(table.drop(columns="customer"))
    assert "Add the column 'customer'" in words(
        cli("certify run new.csv --max_error 0.5 --labels random")
    )


def test_a_stored_certificate_on_groups_says_everywhere_that_it_must_be_made_again(cli):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1-deployed.zip", ".")
    config = Path("scores/config.yaml")
    config.write_text(config.read_text().replace("group_column: null", "group_column: note"))
    for command in (
        "predict scores later.csv --certified",
        "test scores --certified",
        "monitor scores later.csv",
    ):
        assert OUTDATED in cli(command).err
    assert "must be made again" in words(cli("report scores"))
    assert "did not store which rows" in words(cli("certify scores --max_error 0.4"))
    assert "Certificate 2" in words(cli("certify scores past.csv --max_error 0.4"))
    assert OUTDATED not in cli("predict scores later.csv --certified").ok().err


def test_all_labels_count_for_another_models_scores_and_onnx_applies_that_rule(cli):
    saved(cases(3000, seed=1).drop(columns="label"), "unlabelled.csv")
    run = fit(cases(300, seed=0), unlabelled="unlabelled.csv", test_size=0)
    certificate = abstain.certify(run, max_error=0.05)
    assert (certificate["samples"], certificate["uncalibrated"]) == (300, True)
    table = cases(500, seed=2)
    decided = abstain.load(run, certified=True).predict(table)
    log_odds = np.log(table["p_bad"] / (1 - table["p_bad"]))
    assert list(decided["abstain"]) == list(abs(log_odds) <= certificate["threshold"])
    assert list(decided["best_guess"] == "bad") == list(log_odds > 0)
    exported = abstain.load(abstain.export(run, certified=True)).predict(table)
    pd.testing.assert_frame_equal(exported.drop(columns="score"), decided.drop(columns="score"))
    assert json.loads(Path("run/certificates/1.json").read_text())["uncalibrated"]


def test_without_a_test_split_the_figures_are_out_of_fold():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.dirichlet(np.ones(10), 40)).add_prefix("p_")
    fit(noise.assign(label=np.arange(40) % 10), scores="p_", test_size=0)
    saved_logits = abstain.open_run("run").outputs["val"].filter(like="logit_").to_numpy()
    in_sample = np.log(abstain.load("run").predict(noise, details=True).filter(regex="^p_"))
    of_truth = np.arange(40), np.arange(40) % 10
    assert saved_logits[of_truth].mean() < min(
        np.log(0.1), in_sample.to_numpy()[of_truth].mean() - 0.01
    )


def test_few_labels_certify_most_rows_and_the_promise_holds():
    outcome = few_labels.simulate(few_labels.ours, few_labels.gaussian(), labels=500, draws=20)
    assert outcome.coverage > 0.4
    assert outcome.broken <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize("name", year.SCENARIOS)
def test_a_year_of_use_keeps_every_promise(name):
    _, scenario = year.SCENARIOS[name]
    years = year.simulate(scenario, range(2 if scenario.has_regions else 4))
    assert not year.excesses(years)
    assert years["issued"].mean() >= 0.5
    assert years["Update outside interval"].notna().all()
    assert (years["noticed"] <= 4).mean() >= 0.75
