"""The quick paths of `predict` against the plain ones, and an ONNX file without torch."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import abstain
from abstain.ensembles import byte_trees, fused, row_sets
from abstain.ensembles.boosting import BoostedTrees
from abstain.ensembles.forests import Forests
from abstain.ensembles.members import FoldRows
from abstain.ensembles.tree_operator import CompiledForests
from abstain.tables.columns import encode, fit_column
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")
ROOT = Path(__file__).parents[2]
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[2].split()))
import abstain
print(abstain.load(sys.argv[1]).predict("new.csv", details=True, budget=5).to_csv(index=False))
"""


def messy(rows):
    table, random = customers(rows, seed=1), np.random.default_rng(0)
    table["region"] = table["region"].mask(random.random(rows) < 0.05, "Mars")
    return table.mask(random.random(table.shape) < 0.1)


@pytest.mark.parametrize("rows", [1, 700])
def test_the_operator_gives_the_forests_output_with_a_tree_that_is_one_leaf(rows):
    inputs, forests = torch.randn(700, 5), Forests(trees=4, classes=3, width=5)
    target = (inputs[:, 0] > 0).long() + (inputs[:, 1] > 0.5)
    folds = [(torch.arange(count), torch.arange(5)) for count in (700, 2, 300)]
    forests.fit(FoldRows(inputs.__getitem__, target, target, folds, None, 0))
    compiled = CompiledForests(forests)
    torch.testing.assert_close(compiled(inputs[:rows]), forests(inputs[:rows]))
    torch.testing.assert_close(pickle.loads(pickle.dumps(compiled))(inputs), forests(inputs))


def fit_on_noise(member, inputs):
    target = (inputs[:, :3] + torch.randn(len(inputs), 3)).argmax(1)
    first, second = torch.arange(len(inputs)).chunk(2)
    folds = [(first, second), (second, first)]
    member.fit(FoldRows(inputs.__getitem__, target, target, folds, None, 0))
    return member


def with_ties(rows):
    """A column that never varies, a binary one, one of a few values, and two of many."""
    inputs = torch.randn(rows, 5)
    inputs[:, 1] = inputs[:, 1].round()
    inputs[:, 2] = inputs[:, 2] > 0
    inputs[:, 3] = 0
    return inputs


def on_thresholds(member, rows):
    """New rows with a further column, each of which has a value that a split compares with."""
    inputs = torch.cat([2 * with_ties(rows), torch.randn(rows, 1)], 1)
    splits = torch.randint(member.feature.numel(), (rows,))
    inputs[torch.arange(rows), member.feature.ravel()[splits]] = member.threshold.ravel()[splits]
    return inputs


@pytest.mark.parametrize("exact", [False, True])
def test_sets_of_rows_reach_the_leaves_that_a_walk_reaches(monkeypatch, exact):
    monkeypatch.setattr(row_sets, "_NODES_AT_ONCE", 3000)
    forests = fit_on_noise(Forests(5, 3, 5, exact), with_ties(3000))
    inputs = on_thresholds(forests, 4096 + 65)
    torch.testing.assert_close(CompiledForests(forests)(inputs), forests(inputs))


def test_sets_of_rows_pass_through_a_forest_without_a_split():
    forests = fit_on_noise(Forests(3, 3, 5), torch.zeros(50, 5))
    inputs = torch.randn(300, 5)
    torch.testing.assert_close(CompiledForests(forests)(inputs), forests(inputs))


def test_bytes_reach_the_leaves_that_the_boosted_trees_reach(monkeypatch):
    monkeypatch.setattr(byte_trees, "_TREES_AT_ONCE", 7)
    trees = fit_on_noise(BoostedTrees(10, 3, 5), with_ties(2400))
    inputs = on_thresholds(trees, 2048 + 1)
    torch.testing.assert_close(byte_trees.ByteTrees(trees)(inputs), trees(inputs))


@pytest.mark.parametrize("has_onnxruntime", [True, False])
@pytest.mark.parametrize("networks", [1.0, 0.0])
@pytest.mark.usefixtures("trained")
def test_many_rows_get_the_plain_blends_logits_in_any_threads(
    monkeypatch, has_onnxruntime, networks
):
    monkeypatch.setattr(fused, "has_onnxruntime", lambda: has_onnxruntime)
    module = abstain.load("run").scorer.module
    blend = module.network
    blend.weights[: blend.variants] = networks * torch.tensor([0.3, 0.2])
    mean, std = map(torch.tensor, (module.schema.mean, module.schema.std))
    inputs = mean + std * torch.randn(1100, len(mean))
    quick = fused.FusedBlend(blend)
    with torch.inference_mode():
        logits = quick(inputs).scores
        torch.testing.assert_close(logits, blend(inputs).scores, atol=1e-4, rtol=1e-4)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
        assert pickle.loads(pickle.dumps(quick))(inputs).scores.equal(logits)


def test_a_dates_parts_are_those_of_pandas():
    seconds = np.random.default_rng(0).uniform(-2e9, 4e9, 500).round()
    dates = pd.Series(pd.to_datetime(seconds, unit="s")).dt.as_unit("us")
    column = fit_column("when", "date", dates)
    found = encode(dates.to_frame("when"), [column]) + [x["offset"] for x in column["parts"]]
    calendar = (getattr(dates.dt, part) for part in ("month", "day", "day_of_week", "hour"))
    assert found == pytest.approx(np.column_stack([seconds / 86400, *calendar]), abs=0.01)


@pytest.mark.usefixtures("trained")
def test_a_frame_in_any_types_gives_what_its_file_gives_in_plain_torch():
    model, plain = abstain.load("run"), abstain.load("run")
    plain.scorer.fused = None
    for table in (customers(300, seed=1), messy(300), messy(300)[:5]):
        table.to_csv("new.csv", index=False)
        expected = plain.predict("new.csv")["score"]
        kinds = {"region": "category", "age": "Float32", "joined": "string"}
        for frame in (table, table.astype(kinds), table.astype(object), table.convert_dtypes()):
            assert list(model.predict(frame)["score"]) == pytest.approx(list(expected), abs=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("trained")
def test_a_run_and_its_file_decide_alike_on_many_rows_and_in_threads(cli):
    table, models = messy(100_000), [abstain.load("run"), abstain.load(abstain.export("run"))]
    ours, served = (model.predict(table, details=True) for model in models)
    clear = ours["score"].abs() > 1e-4
    assert clear.mean() > 0.999
    pd.testing.assert_frame_equal(ours[clear], served[clear], atol=1e-4, rtol=1e-4)
    parts = [table[start : start + 7 + start % 300] for start in range(0, 9000, 250)]
    for model in (abstain.load("run"), models[1]):
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(model.predict, parts))
        assert all(each.equals(model.predict(x)) for each, x in zip(found, parts, strict=True))
    assert models[1].predict(table[:0], details=True).columns.equals(served.columns)


@pytest.mark.slow
@pytest.mark.usefixtures("trained")
def test_a_file_needs_only_what_is_listed_and_a_run_needs_no_onnxruntime(cli):
    messy(50).to_csv("new.csv", index=False)
    expected = abstain.load("run").predict("new.csv", details=True, budget=5)
    listed = (ROOT / "requirements-serve.txt").read_text()
    heavy = "torch lightning torchmetrics torchvision onnx wandb platformdirs pooch catboost"
    assert not any(f"\n{name}>" in listed for name in heavy.split())
    cli("export run").ok()
    file = "run/export/model.onnx"
    for path, absent in ((file, heavy), ("run", "onnxruntime lightning")):
        with Path("out.csv").open("w") as out:
            subprocess.run([sys.executable, "-c", WITHOUT, path, absent], stdout=out, check=True)
        found = pd.read_csv("out.csv")
        assert list(found["abstain"]) == list(expected["abstain"])
        assert list(found["score"]) == pytest.approx(list(expected["score"]), abs=1e-4)

    cli(f"predict {file} new.csv --cost 0.3").refused("holds its costs")
    cli(f"predict {file} new.csv --certified").refused("no certificate")
    cli("predict past.csv new.csv").refused("past.csv", "ONNX")


@pytest.mark.usefixtures("trained")
def test_an_audit_is_a_fair_draw_that_changes_no_decision(cli):
    model, table = abstain.load("run"), customers(30, seed=1)
    draws = [model.predict(table, audit="5%", seed=seed) for seed in range(200)]
    assert draws[0].drop(columns=["audit", "rule"]).equals(model.predict(table))
    marks = np.array([each["audit"] for each in draws])
    assert marks.mean() == pytest.approx(0.05, abs=0.004)
    assert marks.sum(0).max() < 25
    assert cli("predict run past.csv --audit 2%").ok().out.count(",true,own\n") == 30
    cli("predict run past.csv --audit 2").refused("such as 2%")
    cli("predict run past.csv --seed 1").refused("--audit")
