"""`--config text --finetune true`, with a tiny encoder."""

import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Callback
from safetensors.torch import load_file

import abstain
from abstain.networks.sentences import _KINDS, SentenceEncoder
from abstain.runs.run import Run
from tests.conftest import assert_same_numbers, result_of
from tests.saved import saved_outputs
from tests.texts import messages, save_encoder
from tests.training.test_resume import Crash, crash_at

SETTINGS = {
    "finetune": "true",
    "data.path": "past.csv",
    "data.target": "label",
    "data.encoder": "tiny",
    "data.batch_size": 8,
    "optimizer.backbone_lr": 0.01,
    "lr_scheduler.max_lr": 0.05,
    "trainer.max_epochs": 3,
    "trainer.precision": 32,
    "wandb.enabled": "false",
}
FIT = "fit --config text --cost 0.2 " + " ".join(f"--{key} {x}" for key, x in SETTINGS.items())


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetune")
    with chdir(folder):
        torch.manual_seed(0)
        save_encoder()
        messages(400).to_csv("past.csv", index=False)
        messages(300, seed=1).to_csv("new.csv", index=False)
        abstain.fit("text", cost=0.2, run_dir="run", overrides=SETTINGS)
    return folder


@pytest.fixture
def _tuned(tuned_once, tmp_path):
    shutil.copytree(tuned_once, tmp_path, dirs_exist_ok=True)


pytestmark = pytest.mark.usefixtures("_tuned")


def test_it_learns_from_text_and_columns_and_then_needs_no_encoder_folder(cli):
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] < 0.1
    shutil.rmtree("tiny")
    saved = saved_outputs(Run(Path("run")), "test")
    said = abstain.load("run").predict(pd.read_csv("past.csv").iloc[saved.index])
    assert said["score"].to_numpy() == pytest.approx(saved.acceptance.numpy(), abs=1e-3)
    cli("certify run new.csv --max_error 0.2").ok()


def test_the_guard_catches_another_language():
    new = messages(2).assign(message=["Πού είναι η κάρτα μου;", "please help my card is blocked"])
    said = abstain.load("run").predict(new, details=True)
    assert said["reason"].notna().tolist() == [True, False]


def test_it_starts_from_the_pretrained_weights_and_changes_them(cli):
    def distance(run):
        name = "encoder.layer.0.output.dense.weight"
        weights = abstain.load(run).backbone.sentences.network.state_dict()
        return (weights[name] - load_file("tiny/model.safetensors")[name]).abs().max()

    still = "--optimizer.backbone_lr 0 --trainer.max_epochs 1 --trainer.limit_train_batches 2"
    cli(f"{FIT} {still} --method mcs --run_dir still").ok()
    assert distance("still") == 0
    assert distance("run") > 0.01


@pytest.mark.parametrize("kind", _KINDS)
def test_in_training_each_kind_of_encoder_embeds_as_it_does_in_use(kind):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 30}
    encoder = SentenceEncoder.from_config({"model_type": kind, "pad_token_id": 1, **sizes})
    tokens = torch.randint(3, 30, (11, 14)).tril(2)[torch.randperm(11)]
    in_use = torch.cat([encoder(text[None]) for text in tokens])
    encoder.network.training = True  # but not its layers, which would drop out
    torch.testing.assert_close(encoder(tokens), in_use)


def test_a_resumed_run_has_the_same_numbers(cli, monkeypatch):
    short = f"{FIT} --trainer.max_epochs 2 --trainer.limit_train_batches 3"
    cli(f"{short} --run_dir whole").ok()
    with monkeypatch.context() as patched:
        crash_at(patched, "save_checkpoint", 1, after=True)
        with pytest.raises(Crash):
            abstain.fit(
                "text",
                cost=0.2,
                run_dir="broken",
                overrides=SETTINGS | {"trainer.max_epochs": 2, "trainer.limit_train_batches": 3},
            )
    assert "Resuming after epoch 1" in cli(f"{short} --run_dir broken").ok().err
    assert_same_numbers("whole", "broken")


def test_settings_that_cannot_fine_tune_are_refused(cli):
    cli(f"{FIT} --data.folds 3").refused("1 for fine-tuning")
    cli(f"{FIT} --data.encoder null").refused("needs an encoder")
    cli(f"{FIT} --model.backbone mlp").refused("the text encoder is the backbone")
    cli("fit --config vehicle --model.backbone pretrained_text").refused("--finetune true")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_its_onnx_file_decides_alike():
    exported = abstain.load(abstain.export("run")).predict("new.csv")
    said = abstain.load("run").predict("new.csv")
    assert exported["score"].to_numpy() == pytest.approx(said["score"].to_numpy(), abs=1e-3)


def test_every_weight_that_learns_gets_a_gradient_as_ddp_needs():
    class Gradients(Callback):
        def on_after_backward(self, trainer, module):
            weights = [weight for weight in module.parameters() if weight.requires_grad]
            has_gradient.extend(weight.grad is not None for weight in weights)

    has_gradient = []
    one_step = SETTINGS | {"trainer.max_epochs": 1, "trainer.limit_train_batches": 1}
    abstain.fit("text", cost=0.2, callbacks=Gradients(), overrides=one_step)
    assert set(has_gradient) == {True}
