import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import abstain
from abstain.runs.run import Run
from abstain.tables import files
from tests.conftest import contents
from tests.saved import saved_outputs
from tests.tables import customers

pytestmark = pytest.mark.usefixtures("trained")


def decisions(outcome):
    return pd.read_csv(io.StringIO(outcome.ok().out), dtype={"best_guess": str}, na_filter=False)


def test_it_repeats_the_decisions_that_the_run_saved(cli, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_CELLS", 1000)
    said = decisions(cli("predict run past.csv --id ID --escape false"))
    assert list(said) == ["ID", "prediction", "abstain", "score", "best_guess"]
    assert list(said["ID"]) == list(customers(1500)["id"])
    assert list(said["prediction"]) == list(said["best_guess"].mask(said["abstain"], ""))

    run = Run(Path("run"))
    saved, classes = saved_outputs(run, "test"), run.model_record().data.classes
    tested = said.iloc[saved.index.numpy()]
    assert 0 < tested["abstain"].sum() < len(tested)
    assert list(tested["abstain"]) == (saved.acceptance <= 0).tolist()
    assert list(tested["best_guess"]) == [classes[n] for n in saved.scores.argmax(1)]
    assert list(tested["score"]) == pytest.approx(saved.acceptance.tolist(), abs=1e-4)


def test_python_agrees_with_the_command_and_keeps_the_index(cli):
    frame = customers(600, seed=1).set_axis(range(1200, 0, -2)).iloc[:, ::-1]
    state = torch.get_rng_state()
    said = abstain.load("run").predict(frame)
    assert torch.equal(state, torch.get_rng_state())
    assert said.index.equals(frame.index)
    expected = decisions(cli("predict run new.csv --escape false"))
    assert list(said["prediction"].fillna("")) == list(expected["prediction"])
    assert list(said["score"]) == pytest.approx(list(expected["score"]), abs=1e-4)
    assert abstain.load("run").predict(frame[:0]).shape == (0, 4)


def test_formulas_are_escaped_and_numbers_are_not(cli):
    ids = ["=1+1", "-1", "@x", "-1,5", "007", "-a", "NA"]
    customers(7).assign(id=ids, amount=1e5).to_csv("odd.csv", index=False)
    outcome = cli("predict run odd.csv --id id")
    said = decisions(outcome)
    assert list(said["id"]) == ["'=1+1", "-1", "'@x", "-1,5", "007", "'-a", "NA"]
    assert set(said["best_guess"]) == {"'=risky"}
    assert "--escape false" in outcome.err


def test_an_unseen_category_warns_once_and_a_missing_column_is_an_error(cli, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_CELLS", 70)
    customers(30).assign(region="Mars").to_csv("odd.csv", index=False)
    outcome = cli("predict run odd.csv")
    assert len(decisions(outcome)) == 30
    assert outcome.err.count("'Mars'") == outcome.err.count("in 30 rows") == 1
    customers(30).drop(columns=["age", "id"]).to_csv("odd.csv", index=False)
    cli("predict run odd.csv").refused("lacks 'age'")
    cli("predict run nothing.csv").refused("does not exist")
    cli("predict run new.csv --certified").refused("no certificate")
    cli("predict . new.csv").refused("not a run folder")


def test_a_header_alone_gives_a_header(cli):
    customers(5)[:0].to_csv("none.csv", index=False)
    assert cli("predict run none.csv").ok().out == "prediction,abstain,score,best_guess\n"


def test_new_labelled_rows_are_scored_as_by_hand(cli):
    table, before = customers(600, seed=1), contents("run")
    table.loc[:9, "label"] = "new kind"
    table.to_csv("new.csv", index=False)
    said = decisions(cli("predict run new.csv --escape false"))
    loss = (said["best_guess"] != table["label"]).astype(float).mask(said["abstain"], 0.15).mean()
    outcome = cli("test run new.csv").ok()
    assert f"{loss:.2%}" in outcome.out.splitlines()[3]
    assert "does not know 'new kind'" in outcome.err
    assert "has seen" not in outcome.err
    assert "has seen 1,200 of these" in cli("test run past.csv").ok().err
    assert contents("run") == before


@pytest.mark.slow
def test_deployment_imports_no_slow_framework():
    code = """if 1:
        import sys
        from abstain.cli.main import main
        for words in ("predict run new.csv", "certify run --max_error 0.2", "report run"):
            assert main(words.split()) == 0
        assert not {"lightning", "torchmetrics", "torchvision", "wandb"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ, capture_output=True)
