import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import abstain
from abstain.losses.auto import Auto
from abstain.losses.baselines import Chow
from abstain.metrics.functional import abstention_loss
from abstain.runs.run import Run
from abstain.runtime.errors import StoppedError
from abstain.scoring.scorer import load_module
from abstain.training.callbacks.checkpoints import Checkpointing
from abstain.training.parts import make_data
from tests.conftest import assert_same_numbers, result_of
from tests.saved import saved_outputs
from tests.sweeps.helpers import table
from tests.tables import ALL_MEMBERS, QUICK, customers, fit_command


@pytest.fixture(autouse=True)
def _past(isolated):
    customers().to_csv("past.csv", index=False)


def test_it_says_how_it_read_the_table_and_what_to_expect(cli):
    Path("past.csv").rename("test.csv")  # which also looks like a module of Python's
    outcome = cli(fit_command("test.csv", "--data.drop age --data.drop joined")).ok()
    told = dict(line.split(maxsplit=1) for line in outcome.err.splitlines() if line[:2] == "  ")
    assert told["id"].startswith("left out: an id")
    assert told["firm"] == "left out: constant"
    assert told["age"] == told["joined"] == "left out: as you asked"
    assert told["region"] == "category, 3 values"
    assert "always name" in outcome.out
    assert result_of("run")["test"]["abstention_loss"] < 0.13
    assert outcome.out.startswith(cli("test run").ok().out)
    customers(401).to_csv("test.csv", index=False)
    cli("test run").refused("the data has changed")


def test_out_of_fold_rows_were_never_learnt(cli):
    """Random labels can be learnt by heart, so only an honest figure stays at chance."""
    noise = customers(120).assign(label=list("ab" * 60)).drop(columns="id")
    noise.to_csv("noise.csv", index=False)
    flags = "--data.test_size 0 --model.backbone.hidden [128] --trainer.max_epochs 4"
    assert "120 out-of-fold samples" in cli(fit_command("noise.csv", flags)).ok().out
    run = Run(Path("run"))
    assert run.metrics()[-1]["train_error_without_abstention"] < 0.1
    assert saved_outputs(run, "val").index.tolist() == list(range(120))
    assert saved_outputs(run, "val").wrong.double().mean() > 0.35
    assert run.result()["test"] is None
    assert "out-of-fold" in cli("report run").ok().out
    cli("certify run --max_error 0.1").refused("no test split")


def test_a_stopped_ensemble_resumes_exactly(cli, monkeypatch):
    cli(fit_command(run="whole")).ok()
    save = Checkpointing._save

    def save_and_stop(self, trainer):
        save(self, trainer)
        raise StoppedError(2)

    with monkeypatch.context() as patched:
        patched.setattr(Checkpointing, "_save", save_and_stop)
        assert cli(fit_command()).status == 130
    assert "Resuming after epoch 1" in cli(fit_command()).ok().err
    assert_same_numbers("whole", "run")


def peer_error(run):
    """The out-of-fold error of a forest, which no part of the product has touched."""
    rows = pd.read_csv(run.config()["data"]["init_args"]["path"], keep_default_na=False)
    inputs = pd.get_dummies(rows[["amount", "region"]])
    forest = RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
    return 1 - cross_val_score(forest, inputs, rows["label"], cv=2).mean()


@pytest.mark.parametrize(
    "flags",
    [
        "--method mcs --data.time_column joined",
        "--method two_stage --data.group_column age --data.path whole.csv",
        "--data.folds 1 --data.val_size 0.3 --data.test_size 0 --cost 0.7",
        "--data.test_path whole.csv",
    ],
)
def test_other_methods_and_splits_train_and_predict(cli, flags):
    customers(seed=1).dropna().to_csv("whole.csv", index=False)
    cli(fit_command(more=flags)).ok()
    error = result_of("run")["val"]["never_abstain"]["abstention_loss"]
    assert error < 0.45
    assert error < peer_error(Run(Path("run"))) + 0.1
    assert len(cli("predict run past.csv").ok().out.splitlines()) == 401
    run = Run(Path("run"))
    splits = make_data(run.config()).corpus.splits
    assert not set(splits.test.tolist()) & {*splits.train.tolist(), *splits.val.tolist()}


def test_ensembles_sweep(cli):
    data = "--data.path past.csv --data.target label --cost 0.1"
    cli(f"sweep --config table {data} {QUICK} data.test_size=0,0.2 --sweep_dir s").ok()
    rows = table("s/results.csv")
    assert [bool(row["test_abstention_loss"]) for row in rows] == [False, True]
    assert "past, c = 0.1" in cli("report s").ok().out


def test_bad_settings_get_one_message(cli):
    cli(fit_command(more="--trainer.devices 2 --trainer.accelerator cpu")).refused("--data.folds 1")
    cli(fit_command(more="--finetune true")).refused("--config images")
    cli("fit --config table --cost 0.1 --data.path past.csv").refused("data.target")
    assert not Path("run").exists()


def outputs(rows, misleading):
    """With `misleading`, middling confidence is right more often than high confidence."""
    gap = 4 * torch.rand(rows)
    right = torch.where(gap > 3, 0.6, 0.97) if misleading else gap.sigmoid()
    scores = torch.column_stack([gap, torch.zeros(rows)])
    return scores, torch.zeros(rows), (torch.rand(rows) > right).long()


@pytest.mark.parametrize("misleading", [False, True])
def test_auto_learns_a_rejector_only_where_a_threshold_fails(misleading):
    methods, held, (scores, rejector, target) = (
        [Auto(0.15), Chow(0.15)],
        outputs(3000, misleading),
        outputs(20_000, misleading),
    )
    for method in methods:
        method.tune(*held)
    auto, chow = (
        abstention_loss(scores, m.acceptance(scores, rejector), target, 0.15) for m in methods
    )
    assert methods[0].choices()[0].startswith("A learned") == misleading
    assert auto < chow - 0.03 if misleading else auto == chow


def test_a_member_without_weight_is_dropped_and_the_rest_decide_as_they_did(cli):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"])
    rows.assign(label=rows["a"] * rows["b"] > 0).to_csv("past.csv", index=False)
    cli(fit_command(more=ALL_MEMBERS)).ok()
    model, saved = abstain.load("run"), saved_outputs(Run(Path("run")), "test")
    assert "boosting" in result_of("run")["choices"][0]
    assert "linear" not in result_of("run")["choices"][0]  # no line parts these classes
    assert not model.network.linear.fitted
    scores = model.predict(rows.iloc[saved.index])["score"]
    assert list(scores) == pytest.approx(saved.acceptance, abs=0.01)


@pytest.mark.usefixtures("trained")
def test_the_printed_weights_are_those_of_the_blend_and_are_explained():
    sentence = result_of("run")["choices"][0]
    printed = [float(weight) for weight in re.findall(r"\d+\.\d+", sentence)]
    weights = load_module(Run(Path("run"))).network.weights
    assert sum(printed) == pytest.approx(float(weights.sum()), abs=0.03)
    assert "need not sum to 1" in sentence
