"""A run or its ONNX file in other places: moved, pickled, or with nowhere to write to."""

import pickle
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from tests.conftest import command_line
from tests.tables import customers, fit_command


@pytest.fixture
def scores_run():
    random = np.random.default_rng(0)
    bad = random.beta(0.3, 0.3, 1500).round(6)
    label = np.where(random.random(1500) < bad, "bad", "good")
    table = pd.DataFrame({"p_bad": bad, "p_good": 1 - bad, "label": label})
    table[:1000].to_csv("past.csv", index=False)
    table[1000:].to_csv("new.csv", index=False)
    data = {"data.path": "past.csv", "data.target": "label", "data.scores": "p_"}
    return abstain.fit("scores", cost=0.1, run_dir="run", overrides=data)


def test_an_onnx_model_is_pickled_with_its_graph(scores_run):
    model = abstain.load(abstain.export(scores_run, "model.onnx"))
    expected = model.predict("new.csv", details=True)
    pickled = pickle.dumps(model)
    Path("model.onnx").unlink()
    pd.testing.assert_frame_equal(pickle.loads(pickled).predict("new.csv", details=True), expected)


def test_the_advice_on_a_budget_under_a_certificate_works(scores_run):
    assert abstain.certify(scores_run, max_error=0.15, max_rejection=0.9)
    with pytest.raises(ValueError, match="Leave out budget, or use the run's own rule") as refusal:
        scores_run.certified_model.predict("new.csv", budget=3)
    assert not re.search("add .*max_rejection", str(refusal.value))
    assert scores_run.model.predict("new.csv", budget=3)["abstain"].sum() == 3


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_no_alarm_and_hides_none(scores_run):
    drifted = pd.read_csv("new.csv").assign(p_bad=0.5, p_good=0.5)
    drifted.drop(columns="label").to_csv("drifted.csv", index=False)
    for batch, status in (("new.csv", 2), ("drifted.csv", 1)):
        with Path("/dev/full").open("w") as full:
            command = command_line(f"monitor run {batch} --json")
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == status, done.stderr
        assert "cannot write the result" in done.stderr


@pytest.mark.slow
def test_a_retrained_run_is_retrained_again_after_a_move(cli):
    for seed, name in enumerate(("past", "march", "april")):
        customers(200, seed).to_csv(f"{name}.csv", index=False)
    cli(fit_command(more="--trainer.max_epochs 1")).ok()
    cli("update run march.csv --retrain --run_dir candidate").ok()
    shutil.move("candidate", "production")
    cli("update production april.csv --retrain --run_dir next").ok()
    rows = [abstain.open_run(run).result["train"]["samples"] for run in ("production", "next")]
    assert 200 < rows[0] < rows[1]
