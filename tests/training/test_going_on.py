"""`--init_from` and `--extend`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import abstain
from abstain.runs.run import Run
from abstain.scoring.scorer import load_weights
from tests import pictures
from tests.conftest import assert_same_numbers, contents, result_of
from tests.saved import saved_outputs
from tests.sweeps.helpers import results
from tests.tables import customers, fit_command

VEHICLE = "fit --config vehicle"


def weights(folder, part="network."):
    return {k: v for k, v in load_weights(Run(Path(folder))).items() if k.startswith(part)}


def assert_same_predictor(one, other):
    for part in ("network.preprocess.", "network.predictor."):
        torch.testing.assert_close(weights(one, part), weights(other, part), rtol=0, atol=0)


def test_ten_rejectors_leave_the_frozen_backbone_bit_for_bit(cli):
    """Its batch norm has statistics, the optimizer a weight decay, and each seed another split."""
    pictures.save_dataset()
    common = f"{pictures.FAST} --trainer.max_epochs 2 --optimizer.weight_decay 0.1"
    cli(f"{common} --method ce --seed 7 --run_dir base").ok()
    frozen = "--init_from base --freeze predictor --sweep_dir sweep"
    cli(f"{common.replace('fit', 'sweep', 1)} method=mcs,two_stage seed=0..4 {frozen}").ok()
    base, rejectors = saved_outputs(Run(Path("base")), "test"), set()
    for row in results():
        assert_same_predictor("base", folder := Path("sweep", row["trial"]))
        outputs = saved_outputs(Run(folder), "test")
        assert torch.equal(outputs.index, base.index)
        torch.testing.assert_close(outputs.scores, base.scores)
        rejectors.add(tuple(outputs.acceptance.tolist()))
    assert len(rejectors) == 10


def test_a_frozen_predictor_serves_stacks_and_methods_with_no_rejector(cli):
    cli(f"{VEHICLE} --method chow --trainer.max_epochs 20 --run_dir base").ok()
    frozen = "--init_from base --freeze predictor --trainer.max_epochs 20 --sweep_dir sweep"
    assert "in 1 stack" in cli(f"sweep --config vehicle method=acs,chow seed=0,1 {frozen}").ok().err
    for row in results():
        assert_same_predictor("base", folder := Path("sweep", row["trial"]))
        if row["method"] == "chow":
            assert result_of(folder)["test"] == result_of("base")["test"]
        else:
            losses = [epoch["train_surrogate_loss"] for epoch in Run(folder).metrics()]
            assert losses[-1] < losses[0]


def test_it_starts_from_the_weights(cli):
    cli(f"{VEHICLE} --trainer.max_epochs 3 --run_dir base").ok()
    cli(f"{VEHICLE} --init_from base --optimizer.lr 0 --trainer.max_epochs 1 --run_dir next").ok()
    torch.testing.assert_close(weights("base"), weights("next"), rtol=0, atol=0)
    for flags, phrase in (
        ("--data.seed 1", "learnt from"),
        ("--model.backbone.hidden [9]", "another backbone"),
        ("--data.name yeast", "other columns"),
    ):
        cli(f"{VEHICLE} --init_from base {flags}").refused(phrase)
    cli(f"{VEHICLE} --freeze predictor").refused("--init_from")
    cli(f"{VEHICLE} --init_from nowhere").refused("not a run folder")
    shutil.rmtree("base")
    cli(f"{VEHICLE} --trainer.max_epochs 4 --run_dir base").ok()
    again = f"{VEHICLE} --init_from base --optimizer.lr 0 --trainer.max_epochs 1 --run_dir next"
    cli(again).refused("has changed")


def test_it_starts_from_the_weights_on_new_rows_of_the_same_columns(cli):
    past = customers(300)
    new = customers(300, seed=1)
    past.to_csv("past.csv", index=False)
    new[new.columns[::-1]].to_csv("new.csv", index=False)
    one_network = "--data.folds 1 --method chow --model.guard false"
    cli(fit_command(more=one_network, run="base")).ok()
    frozen = f"{one_network} --init_from base --freeze predictor"
    table = cli(fit_command("new.csv", frozen)).ok().out
    assert_same_predictor("base", "run")
    tested = abstain.open_run("run").outputs["test"]
    for folder in ("base", "run"):
        predicted = abstain.load(folder).predict(new.loc[tested.index])
        assert list(predicted["best_guess"]) == list(tested["best_guess"])
    assert list(predicted["score"]) == pytest.approx(list(tested["score"]), abs=1e-5)

    pd.concat([past, new]).to_csv("both.csv", index=False)
    cli(fit_command("both.csv", frozen, "leaky")).refused("has learnt from", "--data.test_path")
    cli(fit_command("new.csv", f"{frozen} --data.drop age", "less")).refused("columns", "'age'")
    shutil.rmtree("base")
    assert table.startswith(cli("test run").ok().out)


@pytest.mark.parametrize("more", ["", "--trainer.gradient_clip_val 9 --model.backbone.dropout 0.1"])
def test_an_extended_run_is_the_longer_run(cli, more):
    command = f"{VEHICLE} --lr_scheduler.step_size 2 {more}"
    cli(f"{command} --trainer.max_epochs 3 --run_dir short").ok()
    before = contents("short")
    assert (
        "StepLR goes on" in cli("fit --extend short --trainer.max_epochs 5 --run_dir mid").ok().err
    )
    cli("fit --extend mid --trainer.max_epochs 8 --run_dir long").ok()
    cli(f"{command} --trainer.max_epochs 8 --run_dir whole").ok()
    assert_same_numbers("long", "whole")
    assert contents("short") == before
    assert (
        "finished already" in cli("fit --extend mid --trainer.max_epochs 8 --run_dir long").ok().err
    )


@pytest.mark.parametrize("schedule", ["LinearDecay", "OneCycleLR --lr_scheduler.max_lr 0.1"])
def test_a_schedule_over_the_whole_run_is_laid_out_anew(cli, schedule):
    command = f"{VEHICLE} --lr_scheduler {schedule}"
    for name, epochs in (("short", 3), ("whole", 6)):
        cli(f"{command} --trainer.max_epochs {epochs} --run_dir {name}").ok()
    assert (
        "jumps back up" in cli("fit --extend short --trainer.max_epochs 6 --run_dir long").ok().err
    )
    short, whole, long = (
        [row["lr"] for row in Run(Path(x)).metrics()] for x in ("short", "whole", "long")
    )
    assert long == pytest.approx(short + whole[3:])
    assert "jumps back up" in result_of("long")["notes"][-1]


def test_stages_and_ensembles_are_extended(cli):
    cli(f"{VEHICLE} --method two_stage --trainer.max_epochs 2 --run_dir staged").ok()
    assert "last stage" in cli("fit --extend staged --trainer.max_epochs 4 --run_dir long").ok().err
    assert [row["stage"] for row in Run(Path("long")).metrics()] == [1, 1, 2, 2, 2, 2]
    assert_same_predictor("staged", "long")
    customers().to_csv("past.csv", index=False)
    cli(fit_command(more="--data.folds 2 --trainer.max_epochs 1")).ok()
    cli("fit --extend run --trainer.max_epochs 2 --run_dir more").ok()
    assert Run(Path("more")).metrics()[:1] == Run(Path("run")).metrics()


def test_what_cannot_be_extended_gets_a_message(cli):
    cli(f"{VEHICLE} --trainer.max_epochs 2 --run_dir run").ok()
    cli("fit --extend run").refused("higher --trainer.max_epochs")
    cli("fit --extend run --trainer.max_epochs 3 --optimizer.lr 1").refused("optimizer.lr was 0.01")
    shutil.rmtree("run/checkpoints")
    cli("fit --extend run --trainer.max_epochs 3").refused("no checkpoint", "--init_from")
    assert not Path("runs").exists()


def test_an_extended_sweep_is_the_longer_sweep(cli):
    command = "sweep --config vehicle seed=0,1 model.backbone.dropout=0,0.1"
    cli(f"{command} --trainer.max_epochs 2 --sweep_dir short").ok()
    said = cli("sweep --extend short --trainer.max_epochs 4 --sweep_dir long").ok().err
    assert "2 of them in 1 stack" in said
    assert "Extended from 2 to 4 epochs" in said
    cli(f"{command} --trainer.max_epochs 4 --sweep_dir whole").ok()
    for one, other in zip(results("long"), results("whole"), strict=True):
        assert_same_numbers(Path("long", one["trial"]), Path("whole", other["trial"]))
    assert cli("report long").ok().out == cli("report whole").ok().out
    cli("sweep --extend short --cost 0.3").refused("no other setting")
    shutil.rmtree("short/stacks")
    assert (
        "2 trials will start afresh"
        in cli("sweep --extend short --trainer.max_epochs 3 --dry_run").ok().err
    )
