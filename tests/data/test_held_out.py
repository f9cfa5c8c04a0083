"""The rows of held-out classes have no part in how a model scales and encodes its inputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

import abstain
from abstain.runs.run import Run
from abstain.training.parts import load_config, make_data

pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def dataset():
    target = torch.arange(90) % 3
    return TensorDataset(10 * target[:, None] + torch.randn(90, 2), target)


@pytest.mark.parametrize(
    "flags",
    [
        {"data.held_out": "van"},
        {"data": "synthetic", "data.classes": 3, "data.held_out": 2},
        {"data": f"{__name__}.dataset", "data.held_out": 2},
    ],
)
def test_the_mean_and_deviation_are_those_of_the_rows_that_train(flags):
    data = make_data(load_config("vehicle", flags))
    inputs = data.inputs_of(data.corpus.splits.train).double().numpy()
    assert data.corpus.schema.mean == pytest.approx(inputs.mean(0), rel=1e-5, abs=1e-6)
    assert data.corpus.schema.std == pytest.approx(inputs.std(0), rel=1e-5)


def test_a_tables_schema_is_the_same_whatever_the_held_out_rows_hold():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"size": random.normal(size=150), "site": random.choice(["n", "s"], 150)})
    table["label"] = np.resize(["a", "b", "c"], 150)
    flags = {"data.path": "t.csv", "data.target": "label", "cost": 0.2, "data.held_out": "c"}

    def schema():
        table.to_csv("t.csv", index=False)
        return make_data(load_config("table", flags)).corpus.schema

    before = schema()
    table.loc[table["label"] == "c", "size"] += 100
    table.loc[table["label"] == "c", "site"] = "elsewhere"
    assert schema() == before


def test_a_run_of_an_earlier_release_keeps_its_scaling():
    settings = {"trainer.max_epochs": 1, "data.held_out": "van"}
    run = Run(abstain.fit("vehicle", run_dir="run", overrides=settings).folder)
    assert make_data(run.config(), like=run).corpus.schema.mean == run.model_record().data.mean
    record = json.loads(Path("run/run.json").read_text())
    del record["encodes_held_out"]
    Path("run/run.json").write_text(json.dumps(record))
    of_all_classes = make_data(load_config("vehicle", {})).corpus.schema
    assert make_data(run.config(), like=run).corpus.schema.mean == of_all_classes.mean
