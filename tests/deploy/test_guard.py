"""Unfamiliar rows go to review, under every rule and wherever the model runs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import abstain
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.outcomes import Outcomes
from abstain.runs.run import Run
from abstain.scoring.guarding import fit_guard
from abstain.tables.schema import Schema
from tests.conftest import result_of
from tests.deploy.test_export import documented_caller
from tests.samples import sample_of
from tests.saved import saved_outputs
from tests.tables import ALL_MEMBERS, customers, fit_command

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def broken():
    rows, known = customers(8, seed=1), pd.read_csv("past.csv")
    rows.loc[0, "amount"], rows.loc[1, "amount"] = 412 * known["amount"].max(), -50
    rows.loc[2, "amount"] = known["amount"].min() / 5
    rows.loc[3, ["amount", "age", "joined"]] = None
    rows.loc[4, "joined"] = pd.Timestamp("2040-01-01")
    return rows


@pytest.mark.usefixtures("trained")
def test_each_kind_of_broken_row_has_its_reason_also_in_onnx_and_under_any_rule(cli):
    rows, model = broken(), abstain.load("run")
    reasons = model.predict(rows, details=True)["reason"]
    assert 390 <= int(reasons[0].split()[2].replace(",", "")) < 800
    assert reasons[0].endswith("times the largest seen")
    assert reasons[1].startswith("amount is -50, below the least seen")
    assert "below the least seen" in reasons[2]
    assert reasons[3] == "3 of 4 inputs are empty or unseen"
    assert reasons[4:].isna().all()

    cli("certify run --max_error 0.9 --to_limit").ok()
    path = cli("export run --certified").ok().out.strip()
    expected, certified = [True] * 4 + [False] * 4, abstain.load("run", certified=True)
    for each in (certified, abstain.load(path)):
        decided = each.predict(rows, details=True)
        assert list(decided["abstain"]) == list(decided["score"] <= each.threshold) == expected
        assert decided["reason"].equals(reasons)
    explained = certified.predict(rows, reasons=True)["reason"]
    assert explained[3].startswith(f"Sent to review: {reasons[3]}.")
    assert list(abstain.load(path).predict(rows, reasons=True)["reason"]) == list(explained)
    assert [x is None for x in documented_caller()(path, rows)] == expected
    dear = abstain.Costs(review=100, mistake=1)
    assert list(model.predict(rows, costs=dear)["abstain"]) == expected


@pytest.mark.usefixtures("trained")
def test_guarded_rows_count_in_test_figures_and_against_a_limit_on_reviews(cli):
    later = customers(1000, seed=2)
    later.loc[:199, "amount"] *= 1e6
    later.to_csv("later.csv", index=False)
    assert "guard alone sends 20" in cli("certify run later.csv --max_rejection 0.15").ok().out
    certificate = abstain.certify("run", "later.csv", max_rejection=0.3)
    refused = abstain.load("run", certified=True).predict(later)["abstain"]
    assert refused[:200].all()
    assert certificate["rejection_ratio"] == refused.mean() < 0.3
    assert f"{refused.mean():.2%}" in cli("test run later.csv --certified").ok().out


@pytest.mark.usefixtures("trained")
def test_without_the_guard_the_same_network_answers_them(cli):
    shutil.copytree("run", "guarded")
    cli(fit_command(more=f"{ALL_MEMBERS} --model.guard false", run="plain")).ok()
    ours, plain = (saved_outputs(Run(Path(name)), "test") for name in ("guarded", "plain"))
    assert ours.scores.equal(plain.scores)
    assert result_of("guarded")["choices"][:-1] == result_of("plain")["choices"]
    decided = abstain.load("plain").predict(broken(), details=True)
    assert "reason" not in decided
    assert not decided["abstain"][0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("error", [0.002, 0.1])
def test_on_long_tails_it_keeps_its_budget_on_validation_rows_and_nearly_on_new_ones(seed, error):
    torch.manual_seed(seed)
    known, new = torch.distributions.StudentT(2.0).sample((2, 1500, 30))
    target = (torch.rand(1500) < error).long()
    known, new = known.numpy(), new.numpy()
    val = sample_of(target, answers=0 * target, confidence=np.ones(1500), features=known)
    prices = Prices(Costs(0.1), ["a", "b"], 2)
    guard, flagged = fit_guard(Schema(["a", "b"], [30], "float32"), known, val, prices)
    before, after = (
        Outcomes.of(x, prices) for x in (val, val.with_predictions(unfamiliar=flagged))
    )
    assert after.tally.rejection_ratio == flagged.mean() <= 0.01
    assert after.mean_cost() <= 1.02 * before.mean_cost()
    assert guard.flags(new).mean() < flagged.mean() + 0.01


@pytest.mark.parametrize("embedded", [None, [3, 32, 32]])
def test_a_row_within_all_ranges_is_unfamiliar_where_it_is_far_from_all_rows(embedded):
    signs = torch.randint(2, (2, 1000, 1)) * 2.0 - 1
    known, new = (signs + 0.1 * torch.randn(2, 1000, 8)).numpy()
    target = (torch.rand(1000) < 0.1).long()
    val = sample_of(target, answers=0 * target, confidence=np.ones(1000), features=known)
    schema = Schema(["a", "b"], [8], "float32", embedded_from=embedded)
    guard, _ = fit_guard(schema, known, val, Prices(Costs(0.1), ["a", "b"], 2))
    assert guard.flags(new).mean() < 0.015
    assert guard.flags(new * np.resize([1, -1], 8)).all()


def test_a_column_with_no_bearing_may_trend_while_one_that_matters_is_guarded(cli):
    random = np.random.default_rng(0)

    def table(rows, years):
        signal = random.normal(size=rows)
        label = np.where(random.logistic(size=rows) < 8 * signal, "yes", "no")
        return pd.DataFrame(
            {"signal": signal, "index": 100 + 10 * random.uniform(*years, rows), "label": label}
        )

    table(1000, (0, 1)).to_csv("past.csv", index=False)
    cli(fit_command()).ok()
    table(300, (0, 1)).to_csv("labelled.csv", index=False)
    for run in ("run", abstain.update("run", "labelled.csv")["folder"]):
        model = abstain.load(run)
        assert model.predict(table(500, (1.3, 1.6)), details=True)["reason"].notna().mean() < 0.02
        assert model.predict(table(500, (0, 1)).assign(signal=20))["abstain"].all()


def test_a_text_is_never_refused_for_having_few_unknown_words():
    column = {"name": "note", "kind": "text", "gaps": False}
    column["parts"] = [{"part": x, "fill": 0.5, "offset": 0.0} for x in ("unknown", "length")]
    known = np.random.default_rng(0).uniform([0.4, 3], [0.5, 4], (200, 2)).astype(np.float32)
    val = sample_of(np.arange(200) % 2, np.zeros(200, int), np.ones(200), features=known)
    schema = Schema(["a", "b"], [2], "float32", columns=[column])
    guard, _ = fit_guard(schema, known, val, Prices(Costs(0.1), ["a", "b"], 2))
    assert guard.flags(np.array([[0, 3.5], [0.9, 3.5]])).tolist() == [False, True]


def test_columns_beside_a_text_are_probed_with_the_model_that_is_saved(cli, monkeypatch):
    probed = {}

    def probe(columns, known, val, raw_inputs, scorer, policy):
        probed["inputs"] = raw_inputs(val.index)
        probed["logits"] = scorer.score(probed["inputs"]).logits
        return {}

    monkeypatch.setattr("abstain.training.evaluate.harmless_features", probe)
    table = customers(200)[["amount", "label"]]
    table["note"] = [f"they said {x} to us in call {n}" for n, x in enumerate(table["label"])]
    table.to_csv("past.csv", index=False)
    cli(fit_command(more="--model.linear true")).ok()
    saved = abstain.load("run").scorer.score(probed["inputs"]).logits
    assert probed["logits"] == pytest.approx(saved, abs=1e-4)
