import json
import re
from pathlib import Path

import onnxruntime
import pandas as pd
import pytest
import torch

import abstain
from abstain.config.slots import METHOD
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.deploy.run_model import RunModel
from abstain.exporting.onnx import to_onnx
from abstain.runs.records import ModelRecord, NetworkRecord
from abstain.runtime.errors import RunError
from abstain.scoring.module import ScoringModule
from abstain.scoring.scorer import TorchScorer
from abstain.tables.schema import Schema
from tests.tables import customers, fit_command

ROOT = Path(__file__).parents[2]


def documented_caller():
    code = re.search(
        r"```python\n(# caller.py.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S
    )
    exec(code[1], names := {})
    return names["decide"]


@pytest.mark.slow
@pytest.mark.usefixtures("trained")
def test_the_documented_caller_agrees_with_predict_on_an_ensemble(cli):
    table = customers(600, seed=1)
    table.loc[:5, "region"], table.loc[3:9, "joined"] = "Mars", pd.NaT
    cli("certify run --max_rejection 0.1").ok()
    path = cli("export run --certified").ok().out.strip()
    with pytest.warns(UserWarning, match="Mars|gap"):
        expected = abstain.load("run", certified=True).predict(table)["prediction"]
    said = documented_caller()(path, table)
    assert [each or "" for each in said] == list(expected.fillna(""))
    assert 0 < said.count(None) < 100
    assert str(ROOT).encode() not in Path(path).read_bytes()
    cli("export run --output past.csv").refused("exists")


@pytest.mark.slow
def test_the_documented_caller_agrees_on_a_category_of_many_values(cli):
    table = customers(1200).assign(shop=[f"s{min(n % 400, 300)}" for n in range(1200)])
    table.to_csv("shops.csv", index=False)
    assert "class rates" in cli(fit_command("shops.csv", "--data.min_rows 1", run="shops")).ok().err
    with pytest.warns(UserWarning, match="unseen"):
        expected = abstain.load("shops").predict(table)["prediction"]
    said = documented_caller()(cli("export shops").ok().out.strip(), table)
    assert [each or "" for each in said] == list(expected.fillna(""))


def untrained(method, rejector=None):
    schema = Schema(list("abc"), [4], "float32", [0.0] * 4, [0.05] * 4)
    specs = [{"class_path": name, "init_args": {}} for name in (method, "mlp")]
    network = NetworkRecord(method=specs[0], cost=0.3, backbone=specs[1], rejector=rejector, rows=9)
    record = ModelRecord(data=schema, scorer=network)
    policy = Policy(Prices(Costs(0.3), schema.classes, 3))
    return RunModel(record, TorchScorer(ScoringModule(record)), policy, None, None)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHOD.builtin)
def test_every_method_decides_alike_in_onnxruntime(method):
    trained = untrained(method, {"mcs": "scores", "two_stage": "separate"}.get(method, "features"))
    session, inputs = onnxruntime.InferenceSession(to_onnx(trained)), torch.randn(200, 4)
    prediction, refused, score, _ = session.run(None, {"inputs": inputs.numpy()})
    expected = trained.predict(inputs)
    assert score == pytest.approx(expected["score"], rel=1e-5, abs=1e-3)
    assert list(refused) == list(expected["abstain"])
    assert [[*"abc", ""][n] for n in prediction] == list(expected["prediction"].fillna(""))
    assert json.loads(session.get_modelmeta().custom_metadata_map["abstain"])["cost"] == 0.3


def test_a_rule_that_cannot_be_exported_gets_one_message():
    trained = untrained("ce")
    trained.method.acceptance = lambda scores, _: scores[:, int(scores.sum().tolist() > 0)]
    with pytest.raises(RunError, match="cannot be written as ONNX"):
        to_onnx(trained)
