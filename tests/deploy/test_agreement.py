"""Saved outputs, `predict` and ONNX agree, for every kind of run and every way to derive one."""

import os
from contextlib import chdir
from unittest.mock import patch
from warnings import catch_warnings

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.cli.main import main
from tests.stored import deployed

RUNS = deployed.RUNS | {
    "post_hoc_of_updated": "test updated_rejector --scores softmax",
    "post_hoc_of_mean": "test mean --scores entropy",
    "updated_twice": "update updated_rejector newer.csv",
    "extended": "fit --extend rejector --trainer.max_epochs 4",
    "frozen": f"{deployed.LONE} --method acs --cost 0.3 --init_from rejector --freeze predictor",
    "positive_unlabelled": f"{deployed.BLEND} --cost 0.2 --pu.positive high --pu.prior 0.4",
}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Return a function that makes a run, after those that it derives from."""
    folder = tmp_path_factory.mktemp("agreement")
    with chdir(folder):
        deployed.write_inputs()
        deployed.cases(300, seed=3).to_csv("newer.csv", index=False)

    def make(name):
        words = RUNS[name].replace(deployed.HERE, str(folder)).split()
        if not (folder / name).exists():
            starts = [words[n + 1] for n, x in enumerate(words) if x in ("--init_from", "--extend")]
            sources = starts if words[0] == "fit" else words[1:3]
            for parent in set(sources) & set(RUNS):
                make(parent)
            with chdir(folder), patch.dict(os.environ, WANDB_MODE="disabled"), catch_warnings():
                assert main([*words, "--run_dir", name]) == 0
        return folder / name

    return make


def saved_with_their_rows(run):
    saved = abstain.open_run(run).outputs["test"]
    if run.name == "retrained":
        training, tested = (next(run.glob(f"data/*/{x}*.parquet")) for x in ("past", "newly"))
        table = pd.concat([pd.read_parquet(training), pd.read_parquet(tested)])
    else:
        source = "new.csv" if "updated" in run.name else "past.csv"
        table = pd.read_csv(run.parent / ("newer.csv" if "twice" in run.name else source))
    return saved, table.iloc[saved.index % len(table)].set_axis(saved.index)


def assert_same_decisions(one, other):
    rounding = max(1e-3, 2e-4 * np.median(np.abs(other["score"])))  # a score may be in euros
    scores = [each["score"].to_numpy() for each in (one, other)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4, abs=rounding)
    clear = np.abs(one["score"]) > rounding
    columns = ["prediction", "abstain", "best_guess"]
    pd.testing.assert_frame_equal(one.loc[clear, columns], other.loc[clear, columns])


@pytest.mark.parametrize("name", RUNS)
def test_predict_gives_the_saved_outputs(made, name):
    saved, rows = saved_with_their_rows(made(name))
    assert_same_decisions(abstain.load(made(name)).predict(rows), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in RUNS if not x[-1].isdigit()])
def test_onnx_gives_the_saved_outputs_and_the_details_of_predict(made, name):
    saved, rows = saved_with_their_rows(made(name))
    exported = abstain.load(abstain.export(made(name), "model.onnx"))
    assert_same_decisions(exported.predict(rows), saved)
    later = made(name).parent / "later.csv"  # of which some rows are unfamiliar
    with catch_warnings(action="ignore"):
        details = [x.predict(later, details=True) for x in (exported, abstain.load(made(name)))]
    pd.testing.assert_frame_equal(*details, rtol=1e-3, atol=1e-3)
