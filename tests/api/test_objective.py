"""Methods that need more than scores."""

from pathlib import Path

import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import abstain
from tests.api.conftest import OWN, epochs
from tests.sweeps.test_stacks import assert_equal_but_for_rounding
from tests.tables import customers, fit_command
from tests.tracking.recordings import recorded


def test_an_objective_that_spells_out_forward_trains_alike(own):
    class Spelt(own.Squared):
        def objective(self, output, batch):
            return self(output.scores, output.rejector, batch.target).mean()

    settings = epochs(3, trainer__precision=64, trainer__test_curves=True)
    one, other = (
        abstain.fit("vehicle", method=m(0.2), overrides=settings) for m in (own.Squared, Spelt)
    )
    assert one.outputs["test"].equals(other.outputs["test"])
    torch.testing.assert_close(one.history.to_numpy(), other.history.to_numpy(), equal_nan=True)


@pytest.mark.parametrize("data", ["built-in", "own"])
def test_parameters_learn_rows_keep_state_and_terms_are_logged(own, data):
    parts = {"data": own.Blobs()} if data == "own" else {}
    run = abstain.fit("vehicle", method=own.Remembering(0.2), **parts, overrides=epochs(4))
    method, kept = run.model.method, run.result["selected_epochs"][0]
    assert method.scale != 1
    held_out = [*run.outputs["val"].index, *run.outputs["test"].index]
    expected = torch.full_like(method.visits, kept * (kept + 1) / 2)
    expected[held_out] = 0
    assert torch.equal(method.visits, expected)
    history = run.history
    assert list(history["train_epoch_number"]) == list(history["val_epoch_number"]) == [0, 1, 2, 3]
    assert history["val_late"].fillna(0).tolist() == [0, 0, 0.75, 1]
    assert history["train_second"].is_monotonic_decreasing


def test_a_methods_own_layer_reads_the_features_under_mixed_precision(own):
    losses = [
        abstain.fit(
            "vehicle", method=own.Remembering(0.2), overrides=epochs(2, trainer__precision=each)
        ).history["train_second"][2]
        for each in ("32-true", "bf16-mixed")
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_method_may_build_its_rejector_and_be_checked_for_nothing_more(own):
    class Deep(abstain.AdditiveCS):
        def build_rejector(self, sizes):
            return nn.Sequential(nn.Linear(sizes.features, 7), nn.Tanh(), nn.Linear(7, 1))

    run = abstain.fit("vehicle", method=Deep(0.2), overrides=epochs(3))
    output = run.model.network(torch.randn(4, 18))
    head = run.model.network.rejector.head
    assert head[0].weight.shape == (7, 100)
    torch.testing.assert_close(output.rejector, head(output.features)[:, 0])
    with pytest.raises(ValueError, match="cannot be checked"):
        abstain.check_calibration(own.Remembering(0.2))


def test_a_rejector_that_learns_only_after_a_warm_up_is_found():
    class Late(abstain.AdditiveCS):
        def objective(self, output, batch):
            if batch.progress < 0.5:
                return F.cross_entropy(output.scores, batch.target)
            return super().objective(output, batch)

    assert (
        abstain.fit("vehicle", method=Late(0.2), overrides=epochs(2)).outputs["test"]["score"].std()
        > 0
    )


def test_what_an_objective_cannot_have_gets_a_message(cli):
    Path("own.py").write_text(
        OWN + "class Weighted(abstain.Chow):\n    def objective(self, output, batch):\n"
        "        return (batch.extras['weight'] * output.scores[:, 0]).mean()\n"
    )
    cli("fit --config vehicle --method own.Weighted").refused("batch.extras['weight']")
    pu = "--pu.positive bus --pu.prior 0.3 --pu.labelled 80"
    cli(f"fit --config vehicle --method own.Remembering {pu}").refused("batch.risk")
    customers().to_csv("past.csv", index=False)
    cli(fit_command(more="--method own.Remembering --data.folds 2")).refused("--data.folds 1")


@pytest.mark.slow
def test_a_stack_keeps_each_members_state_and_terms(cli):
    Path("own.py").write_text(OWN)
    common = "--config vehicle --method own.Remembering --trainer.max_epochs 3"
    common += " --trainer.precision 64"
    assert "in 1 stack" in cli(f"sweep {common} seed=0,1 --sweep_dir stacked").ok().err
    name = next(Path("stacked").glob("*seed1*")).name
    cli(f"fit {common} --seed 1 --run_dir alone/{name}").ok()
    assert_equal_but_for_rounding(name)


def test_the_plain_module_takes_such_a_method_and_dicts(own):
    inputs, target = own.blobs(60)
    rows = [
        {"x": x, "y": y, "index": n} for n, (x, y) in enumerate(zip(inputs, target, strict=True))
    ]
    method = own.Remembering(0.2)
    module = abstain.AbstentionModule(own.net(), method, 3, 16, num_rows=60)
    trainer = Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(module, DataLoader(rows[:40], 16), DataLoader(rows[40:], 16))
    assert method.visits.tolist() == [3] * 40 + [0] * 20
    assert trainer.callback_metrics["val_epoch_number"] == 1
    assert (
        len(trainer.predict(module, DataLoader([{"x": x} for x in inputs], 60))[0]["score"]) == 60
    )


def test_wandb_gets_each_step_the_terms_and_the_curve(own, wandb_on):
    import wandb

    theirs = wandb.init(mode="offline", dir="theirs", settings={"console": "off", "silent": True})
    run = abstain.fit(
        method=own.Remembering(0.2), backbone=own.net, data=own.Blobs(79), overrides=epochs(2)
    )
    assert wandb.run is theirs
    theirs.log({"goes on": 1})
    theirs.finish()
    wandb.teardown()

    _, history, _ = recorded(run.folder)
    steps = [row for row in history if "step/number" in row]
    assert [row["step/number"] for row in steps] == [1, 2, 3, 4, 5, 6]
    for name in ("surrogate_loss", "second"):
        last = sum(row[f"step/{name}"] for row in steps[3:]) / 3
        assert last == pytest.approx(steps[-1][f"train/{name}"])
        assert last == pytest.approx(run.history[f"train_{name}"][2])
    curve = {row["curve/coverage"]: row["curve/risk"] for row in history if "curve/risk" in row}
    test = run.outputs["test"].sort_values("score", ascending=False)
    errors = (test["best_guess"] != test["target"]).to_numpy(float)
    assert curve[1] == pytest.approx(errors.mean())
    assert curve[0.5] == pytest.approx((errors[:40].sum() + errors[40] / 2) / 40.5)
