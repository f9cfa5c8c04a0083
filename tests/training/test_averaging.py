"""Weight averaging, against the weights that a callback records."""

import pytest
import torch
from lightning import Callback
from torch import nn

import abstain
from abstain.data.public.uci import UCI
from tests.conftest import assert_same_numbers
from tests.training.test_resume import Crash, crash_at


class Record(Callback):
    seen = []  # noqa: RUF012

    def on_train_epoch_end(self, trainer, module):
        self.seen.append({k: v.clone() for k, v in module.network.named_parameters()})


def test_the_model_is_the_mean_of_the_unaveraged_runs_last_epochs_with_its_own_batch_norm():
    backbone = nn.Sequential(nn.Linear(18, 16), nn.BatchNorm1d(16), nn.ReLU())
    settings = {"trainer.max_epochs": 8, "data.batch_size": 542}  # all rows in one batch
    parts = {"method": "chow", "backbone": backbone}
    abstain.fit("vehicle", **parts, callbacks=Record(), overrides=settings)
    run = abstain.fit("vehicle", **parts, overrides=settings | {"trainer.weight_averaging": 0.5})
    network = run.model.network
    assert run.result["selected_epochs"] == [8]
    assert run.result["val"]["abstention_loss"] == run.history["val_abstention_loss"][8]
    for name, weight in network.named_parameters():
        torch.testing.assert_close(weight, torch.stack([x[name] for x in Record.seen[4:]]).mean(0))
    data, (linear, norm, _) = UCI(0, "vehicle"), network.predictor.backbone
    hidden = linear(network.preprocess(torch.cat([x.inputs for x in data.sample_batches(542)])))
    torch.testing.assert_close((norm.running_var, norm.running_mean), torch.var_mean(hidden, 0))


def test_a_run_that_crashes_while_it_averages_ends_as_a_whole_one(cli, monkeypatch):
    command = (
        "fit --config vehicle --method sat --trainer.max_epochs 8 --trainer.weight_averaging 1"
    )
    cli(f"{command} --run_dir whole").ok()
    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 7)
        with pytest.raises(Crash):
            cli(f"{command} --run_dir broken")
    assert "Resuming" in cli(f"{command} --run_dir broken").ok().err
    assert_same_numbers("whole", "broken")
    cli(f"{command} --trainer.weight_averaging 3").refused("share of the epochs")
