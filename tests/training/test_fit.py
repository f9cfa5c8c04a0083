from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from abstain.config.trainer import TRAINER_DEFAULTS
from abstain.data.public.uci import UCI
from abstain.runs.run import Run
from abstain.scoring.scorer import load_module
from abstain.training.trainer import make_trainer
from tests.conftest import ABSTAINING, assert_same_numbers, result_of
from tests.saved import saved_outputs
from tests.tables import customers, fit_command

RUN = Run(Path("run"))


@pytest.mark.parametrize("method", ABSTAINING)
def test_every_method_learns_and_its_folder_bears_out_its_result(cli, method):
    flags = f"--method {method} --trainer.max_epochs 6 --data.batch_size 256"
    table = cli(f"fit --config satimage {flags} --run_dir run").ok().out
    result, outputs = result_of("run"), saved_outputs(RUN, "test")
    test = result["test"]
    assert test["never_abstain"]["abstention_loss"] < 0.25
    if method in ("ce", "cs"):
        assert test["rejection_ratio"] == 0
    else:
        assert 0 < test["rejection_ratio"] < 1
        assert test["abstention_loss"] < test["never_abstain"]["abstention_loss"]

    wrong = outputs.scores.numpy().argmax(1) != outputs.target.numpy()
    loss = np.where(outputs.acceptance > 0, wrong, 0.1).mean()
    assert test["abstention_loss"] == pytest.approx(loss)
    assert f"{loss:.2%}" in table

    data, model = UCI(0, "satimage"), load_module(RUN)
    assert outputs.index.equal(data.corpus.splits.test)
    acceptance = model.surrogate.acceptance(*model.network(data.features[outputs.index])[:2])
    torch.testing.assert_close(acceptance, outputs.acceptance, atol=1e-3, rtol=1e-3)
    assert cli("test run").ok().out == table


def test_the_last_of_the_best_validation_epochs_is_kept(cli):
    cli("fit --config vehicle --method ce --trainer.max_epochs 40 --run_dir run").ok()
    losses = [row["val_abstention_loss"] for row in RUN.metrics()]
    best = max(epoch for epoch, loss in enumerate(losses, 1) if loss == min(losses))
    assert result_of("run")["selected_epochs"] == [best]
    assert result_of("run")["val"]["abstention_loss"] == min(losses)
    rates = [row["lr"] for row in RUN.metrics()]
    assert rates == pytest.approx([0.01 * 0.9 ** (epoch // 10) for epoch in range(40)])


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(cli):
    cli("fit --config vehicle --trainer.max_epochs 3 --run_dir run").ok()
    cli("fit --config run/config.yaml --run_dir again").ok()
    cli("fit --config run/config.yaml --seed 1 --run_dir other").ok()
    assert_same_numbers("run", "again")
    assert not saved_outputs(RUN, "test").index.equal(
        saved_outputs(Run(Path("other")), "test").index
    )


def test_two_stage_trains_its_rejector_beside_the_first_stages_predictor(cli):
    cli("fit --config vehicle --method two_stage --trainer.max_epochs 3 --run_dir run").ok()
    assert [row["stage"] for row in RUN.metrics()] == [1, 1, 1, 2, 2, 2]
    checkpoint = torch.load("run/checkpoints/stage1/last.ckpt")
    first, final = checkpoint["callbacks"]["Selection"]["weights"], load_module(RUN).state_dict()
    for key in final.keys() - {"surrogate.cost"}:
        assert final[key].equal(first[key]) == key.startswith("network.predictor"), key

    data, halves = UCI(0, "vehicle"), []
    for stage in load_module(RUN).surrogate.stages():
        data.train_on(1, stage.rows)
        halves += torch.cat([batch.index for batch in data.train_dataloader()]).tolist()
    assert sorted(halves) == sorted(data.corpus.splits.train.tolist())


@pytest.mark.parametrize("method", ABSTAINING)
def test_the_mend_changes_only_losses_whose_rejector_decides_and_says_so(cli, method):
    command = f"fit --config vehicle --method {method} --trainer.max_epochs 2"
    exact = cli(f"{command} --run_dir exact").ok().out
    mended = cli(f"{command} --mend.enabled true --run_dir run").ok().out
    assert "Changes to the method" not in exact
    assert result_of("exact")["departures"] == []
    if method in ("mcs", "acs", "mao_single"):
        assert "cross-entropy term" in mended
        assert len(result_of("run")["departures"]) == 2
        assert RUN.model_record().scorer.rejector == "scores"
    elif method == "selectivenet":  # which keeps its own head
        assert len(result_of("run")["departures"]) == 1
    else:
        assert mended == exact
        assert_same_numbers("exact", "run")


def test_collapse_is_warned_of_once_and_the_mend_keeps_the_predictor_learning(cli):
    command = "fit --config yeast --cost 0.01 --trainer.max_epochs 40"
    warnings = cli(f"{command} --run_dir exact").ok().err
    assert warnings.count("refuses everything") == 1
    assert "--mend.enabled true" in warnings
    cli(f"{command} --mend.enabled true --run_dir run").ok()
    exact, mended = (result_of(run)["val"]["never_abstain"] for run in ("exact", "run"))
    assert mended["abstention_loss"] < exact["abstention_loss"] - 0.05


def test_refusing_everything_while_the_predictor_improves_is_no_collapse(cli):
    flags = "--cost 0.01 --mend.enabled true --optimizer.lr 0.002 --trainer.max_epochs 25"
    assert "warning" not in cli(f"fit --config vehicle {flags} --run_dir run").ok().err
    assert sum(row["val_rejection_ratio"] == 1 for row in RUN.metrics()) > 10


def test_a_loss_that_turns_nan_ends_the_run_with_one_message(cli):
    outcome = cli("fit --config vehicle --optimizer.lr 1e30 --run_dir run")
    outcome.refused("NaN", "epoch 1", "--optimizer.lr", status=1)
    assert not RUN.finished


def test_a_setting_that_lightning_refuses_late_gets_one_message(cli):
    cli("fit --config vehicle --trainer.limit_train_batches 0.001").refused("limit_train_batches")


def test_an_explicit_alpha_is_warned_of_once_and_recorded(cli):
    outcome = cli("fit --config vehicle --method.alpha 3 --trainer.max_epochs 1 --run_dir run").ok()
    assert outcome.err.count("warning: With alpha=3, MCS optimises a cost of 0.3, not 0.2") == 1
    assert "alpha=3" in result_of("run")["departures"][0]


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_give_a_float32_model_that_tests_alike(cli, precision):
    flags = f"--trainer.precision {precision} --trainer.max_epochs 3 --trainer.accelerator cpu"
    table = cli(f"fit --config satimage {flags} --run_dir run").ok().out
    assert result_of("run")["hardware"]["precision"] == precision
    assert result_of("run")["test"]["abstention_loss"] < 0.1
    assert {w.dtype for w in load_file("run/model/weights.safetensors").values()} == {torch.float32}
    assert cli("test run --trainer.accelerator cpu").ok().out == table


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_a_cpu_gets_mixed_precision_only_where_it_is_native(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert make_trainer({**TRAINER_DEFAULTS, "accelerator": "cpu"}).precision == precision


def test_a_users_early_stopping_ends_the_run(cli):
    stopping = (
        "{class_path: lightning.pytorch.callbacks.EarlyStopping, monitor: val_abstention_loss}"
    )
    cli("fit --config vehicle --run_dir run --trainer.callbacks", f"[{stopping}]").ok()
    assert result_of("run")["epochs"] == len(RUN.metrics()) < 200


@pytest.mark.gpu(1)
@pytest.mark.parametrize("method", ABSTAINING)
def test_a_gpu_trains_in_mixed_precision(cli, method):
    flags = f"--method {method} --trainer.precision auto --trainer.max_epochs 6"
    cli(f"fit --config satimage {flags} --run_dir run").ok()
    result = result_of("run")
    assert result["hardware"]["accelerator"] == "cuda"
    assert result["hardware"]["precision"].endswith("mixed")
    assert result["test"]["abstention_loss"] < 0.2


def test_the_test_curve_passes_through_the_kept_models_error(cli):
    cli("fit --config vehicle --trainer.max_epochs 4 --trainer.test_curves true --run_dir run").ok()
    result = result_of("run")
    kept = RUN.metrics()[result["selected_epochs"][0] - 1]
    error = result["test"]["never_abstain"]["abstention_loss"]
    assert kept["test_error_without_abstention"] == pytest.approx(error)


def test_test_curves_of_an_ensemble_are_refused_before_anything_is_written(cli):
    customers().to_csv("past.csv", index=False)
    cli(fit_command(more="--trainer.test_curves true")).refused("needs one network")
    assert not Path("run").exists()
