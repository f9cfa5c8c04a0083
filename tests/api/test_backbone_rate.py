"""`optimizer.backbone_lr`: the backbone and the heads at different rates."""

import pytest
import torch
from lightning import Callback

import abstain
from abstain.config.resolve import resolve
from tests.conftest import assert_same_numbers
from tests.tables import customers, fit_command


def test_one_step_of_sgd_moves_each_part_by_its_own_rate():
    def weights(rate, backbone_rate):
        settings = {
            "optimizer": "SGD",
            "optimizer.lr": rate,
            "optimizer.backbone_lr": backbone_rate,
        }
        settings |= {"trainer.max_epochs": 1, "trainer.limit_train_batches": 1}
        settings |= {"lr_scheduler": None, "trainer.precision": 32}
        run = abstain.fit("vehicle", method="chow", overrides=settings)
        assert run.history["lr"].tolist() == [rate]
        return run.model.network.state_dict()

    start = weights(0, None)
    plain = weights(1, None)
    mixed = weights(0.5, 0.1)
    for name in start:
        rate = 0.1 if "backbone" in name else 0.5
        assert not torch.equal(plain[name], start[name])
        torch.testing.assert_close(mixed[name] - start[name], rate * (plain[name] - start[name]))


@pytest.mark.parametrize(
    "schedule",
    [
        {"class_path": "OneCycleLR", "max_lr": 0.1, "pct_start": 0.5},
        {"class_path": "CyclicLR", "max_lr": 0.1, "base_lr": 0.01, "step_size_up": 2},
    ],
)
def test_under_a_schedule_that_sets_the_rates_it_is_the_peak(schedule):
    class Rates(Callback):
        def on_train_batch_start(self, trainer, *_):
            rates.append([group["lr"] for group in trainer.optimizers[0].param_groups])

    rates = []
    settings = {"lr_scheduler": schedule, "optimizer.backbone_lr": 0.002, "trainer.max_epochs": 4}
    abstain.fit("vehicle", callbacks=Rates(), overrides=settings)
    heads, backbone = torch.tensor(rates).T
    assert heads.max() == pytest.approx(0.1)
    torch.testing.assert_close(backbone, heads / 50)


def test_it_holds_for_a_rejectors_copy_of_the_backbone():
    def weights(epochs):
        settings = {"optimizer.backbone_lr": 0.0, "trainer.max_epochs": epochs}
        settings |= {"optimizer.lr": 0.01 * epochs, "model.rejector": "separate"}
        return abstain.fit("vehicle", overrides=settings).model.network.rejector.state_dict()

    shorter = weights(1)
    longer = weights(2)
    for name in shorter:
        assert torch.equal(shorter[name], longer[name]) == ("backbone" in name), name


def test_the_trials_of_a_sweep_keep_it():
    settings = {"optimizer.backbone_lr": 0.0, "trainer.max_epochs": 2}

    def net():  # a live one, so that the trials run in this process
        return torch.nn.Linear(18, 8)

    sweep = abstain.sweep("vehicle", {"seed": [0, 1]}, backbone=net, overrides=settings)
    alone = abstain.fit("vehicle", backbone=net, overrides=settings)
    assert_same_numbers(sweep.folder / sweep.results["trial"][0], alone)


def test_a_recipes_rate_outlasts_another_optimizer():
    flags = {"finetune": True, "cost": 0.1, "data.path": "a.csv", "data.target": "b"}
    recipe = resolve("text", flags)["optimizer"]["backbone_lr"]
    assert resolve("text", flags | {"optimizer": "SGD"})["optimizer"]["backbone_lr"] == recipe
    assert (
        "backbone_lr" not in resolve("text", flags | {"optimizer.backbone_lr": None})["optimizer"]
    )


def test_what_cannot_have_two_rates_says_so(cli):
    vehicle = "fit --config vehicle --trainer.max_epochs 1 --optimizer.backbone_lr"
    cli(f"{vehicle} -1").refused("optimizer.backbone_lr")
    cli(f"{vehicle} 0.1 --optimizer MuonAdamW").refused("filter_lr")
    assert "no weight of the backbone" in cli(f"{vehicle} 0.1 --model.backbone.hidden []").ok().err
    customers(200).to_csv("past.csv", index=False)
    cli(fit_command(more="--optimizer.backbone_lr 0.1")).refused("--data.folds 1")
