"""`AbstentionModule` under a user's own Trainer, on loaders of plain pairs."""

import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from scipy.stats import norm
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import abstain
from abstain import AbstentionModule, AdditiveCS, Chow
from abstain.config.imports import find_class
from abstain.config.slots import METHOD
from tests.conftest import ABSTAINING

pytestmark = pytest.mark.filterwarnings("ignore")

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
_X = np.linspace(-6, 6, 1001)
BAYES = np.trapezoid(np.minimum(0.2, norm.cdf(-abs(_X) / 0.5)) * norm.pdf(_X), _X)


def loader(rows, seed, batch_size=64):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(rows, 2, generator=generator)
    target = (inputs[:, 0] + 0.5 * torch.randn(rows, generator=generator) > 0).long()
    return DataLoader(TensorDataset(inputs, target), batch_size)


def module_for(method, **options):
    return AbstentionModule(nn.Sequential(nn.Linear(2, 32), nn.ReLU()), method, 2, 32, **options)


def trainer_for(epochs, **options):
    plain = {"logger": False, "enable_checkpointing": False}
    return Trainer(max_epochs=epochs, **QUIET | plain | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(set(ABSTAINING) - {"ce", "cs", "two_stage", "sat", "confidnet"})
)
def test_each_method_nears_the_bayes_loss_with_the_default_optimizer(name):
    method = find_class(METHOD, name)(0.2, **{"warm_up": 0} if name == "gamblers" else {})
    module, trainer = module_for(method), trainer_for(12)
    trainer.fit(module, loader(1280, 0), loader(1000, 1, 1000))
    (metrics,) = trainer.test(module, loader(5000, 2, 5000), verbose=False)
    assert metrics["test_abstention_loss"] == pytest.approx(
        BAYES, abs=0.02
    )  # never abstaining: +0.06


def test_the_logged_metrics_and_the_predictions_are_those_counted_by_hand():
    module, trainer, data = module_for(Chow(0.2)), trainer_for(2), loader(333, 2)
    trainer.fit(module, loader(640, 0), loader(200, 1))
    inputs, target = data.dataset.tensors
    scores = module(inputs).scores.detach()
    assert module.method.temperature != 1
    answered = (scores / module.method.temperature).softmax(1).amax(1).numpy() > 0.8
    wrong = (scores.argmax(1) != target).numpy()
    confidence = (scores[:, 0] - scores[:, 1]).abs()
    assert trainer.test(module, data, verbose=False)[0] == pytest.approx(
        {
            "test_surrogate_loss": float(nn.functional.cross_entropy(scores, target)),
            "test_abstention_loss": np.where(answered, wrong, 0.2).mean(),
            "test_misclassification_error": wrong[answered].mean(),
            "test_rejection_ratio": 1 - answered.mean(),
            "test_aurc": float(abstain.aurc(scores, confidence, target)),
            "test_augrc": float(abstain.augrc(scores, confidence, target)),
        },
        rel=1e-5,
    )
    for batches in (data, DataLoader(inputs, 100)):
        said = torch.cat([each["prediction"] for each in trainer.predict(module, batches)])
        assert said.tolist() == np.where(answered, scores.argmax(1), -1).tolist()

    tuned = module.method.temperature.clone()
    trainer.validate(module, data, verbose=False)
    assert module.method.temperature == tuned


def test_it_takes_the_steps_of_a_plain_loop_with_another_optimizer_and_schedule():
    sgd = partial(torch.optim.SGD, lr=0.1)
    halving = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    module = module_for(AdditiveCS(0.2), optimizer=sgd, lr_scheduler=halving)
    network, data = deepcopy(module.network), loader(200, 0)
    trainer_for(3).fit(module, data)
    for epoch in range(3):
        for inputs, target in data:
            network.zero_grad()
            AdditiveCS(0.2)(*network(inputs)[:2], target).mean().backward()
            sgd(network.parameters(), lr=0.1 / 2**epoch).step()
    torch.testing.assert_close(module.network.state_dict(), network.state_dict())


def test_lightnings_own_checkpoints_early_stopping_and_loggers():
    best = ModelCheckpoint("saved", monitor="val_abstention_loss")
    callbacks = [best, EarlyStopping("val_abstention_loss", patience=2)]
    trainer = Trainer(max_epochs=200, callbacks=callbacks, logger=CSVLogger("logs"), **QUIET)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau
    trainer.fit(module_for(Chow(0.2), lr_scheduler=plateau), loader(640, 0), loader(201, 1, 200))
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert logged["train_abstention_loss"].count() == trainer.current_epoch < 200

    backbone = nn.Sequential(nn.Linear(2, 32), nn.ReLU())
    loaded = AbstentionModule.load_from_checkpoint(
        best.best_model_path, backbone=backbone, method=Chow(0.2)
    )
    (metrics,) = trainer.test(loaded, loader(201, 1), verbose=False)
    assert metrics["test_abstention_loss"] == pytest.approx(logged["val_abstention_loss"].min())


TWO_PROCESSES = """
import json, torch, lightning
from abstain import AdditiveCS, Chow
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from tests.training.test_module import QUIET, loader, module_for

for method in AdditiveCS(0.2), Chow(0.2):
    callbacks = [kind(monitor="val_abstention_loss") for kind in (ModelCheckpoint, EarlyStopping)]
    trainer = lightning.Trainer(max_epochs=6, devices=2, callbacks=callbacks, **QUIET)
    trainer.fit(module := module_for(method), loader(1280, 0), loader(201, 1))
    # Both sets are padded. The second rank's last test batch holds nothing but a repeat.
    (metrics,) = trainer.test(module, loader(257, 2), verbose=False)
    metrics |= trainer.validate(module, loader(201, 1), verbose=False)[0]
    torch.save((module.state_dict(), metrics), f"{type(method).__name__}{trainer.global_rank}.pt")
"""


@pytest.mark.slow
def test_two_processes_end_alike_and_count_as_one_does(monkeypatch):
    Path("train.py").write_text(TWO_PROCESSES)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    done = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for method in AdditiveCS(0.2), Chow(0.2):
        first, second = (torch.load(f"{type(method).__name__}{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
        (module := module_for(method)).load_state_dict(first[0])
        alone = trainer_for(1).test(module, loader(257, 2), verbose=False)[0]
        alone |= trainer_for(1).validate(module, loader(201, 1), verbose=False)[0]
        assert alone == pytest.approx(first[1], rel=1e-5, nan_ok=True)
    assert method.temperature != 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: module_for(abstain.TwoStage(0.2)), "TwoStage trains in stages.*abstain fit"),
        (lambda: module_for(abstain.Gamblers(0.2)), "warm_up=0"),
        (lambda: module_for(AdditiveCS), "a Surrogate that has been given its cost"),
        (lambda: module_for(Chow(0.2), optimizer="adam"), "a function that makes one"),
        (lambda: module_for(Chow(0.2), rejector="separate"), "features or scores"),
        (lambda: AbstentionModule(nn.Identity(), Chow(0.2), 1, 2), "num_classes"),
    ],
)
def test_what_it_cannot_train_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": torch.zeros(4, 2)}, "must hold its classes under one of"),
        (
            (torch.zeros(4, 2), torch.zeros(4, 1)),
            r"as integers, got torch.float32 of shape \[4, 1\]",
        ),
    ],
)
def test_a_batch_that_is_no_pair_of_inputs_and_classes_is_named(batch, message):
    with pytest.raises(ValueError, match=message):
        trainer_for(1).fit(module_for(Chow(0.2)), DataLoader([batch], batch_size=None))
