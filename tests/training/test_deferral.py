"""Runs with a fallible expert."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

import abstain
from abstain.config.resolve import resolve
from abstain.runs.run import Run
from abstain.training.parts import make_data
from tests.conftest import DEFERRING, result_of
from tests.tables import customers, fit_command

RUN = Run(Path("run"))


def with_expert(rows=400, seed=0):
    """The clerk is right on one class alone."""
    table = customers(rows, seed)
    return table.assign(clerk=table["label"].where(table["label"] == "NA", "=risky"))


@pytest.mark.parametrize("method", DEFERRING)
def test_a_method_beats_the_model_the_expert_and_the_threshold(cli, method):
    flags = "--expert.classes 4,5,7 --cost 0.01 --trainer.max_epochs 15"
    table = cli(f"fit --config satimage --method {method} {flags} --run_dir run").ok().out
    result, outputs = result_of("run"), abstain.open_run("run").outputs["test"]
    test, deferred = result["test"], outputs["abstain"]
    wrong = outputs["best_guess"].where(~deferred, outputs["expert"]) != outputs["target"]
    assert test["abstention_loss"] == pytest.approx((wrong + 0.01 * deferred).mean())
    assert (test["system_error"], test["coverage"], test["expert_error"]) == pytest.approx(
        (wrong.mean(), 1 - deferred.mean(), wrong[deferred].mean())
    )
    right = (outputs["expert"] == outputs["target"]).groupby(outputs["target"]).mean()
    assert list(right) == pytest.approx([1 / 6] * 3 + [1] * 3, abs=0.08)
    others = ("never_abstain", "always_abstain", "best_threshold")
    assert test["abstention_loss"] < min(test[rule]["abstention_loss"] for rule in others)
    kept = RUN.metrics()[result["selected_epochs"][0] - 1]
    assert kept["val_abstention_loss"] == pytest.approx(result["val"]["abstention_loss"])
    assert cli("test run").ok().out == table
    assert f"{100 * wrong.mean():.2f}" in cli("report run").ok().out.split("system error")[1]


@pytest.mark.parametrize("method", ["defer_plugin", "defer_softmax", "auto"])
def test_a_tables_column_is_no_feature_and_its_mistakes_count(cli, method):
    with_expert().to_csv("past.csv", index=False)
    (later := with_expert(seed=1)).to_csv("later.csv", index=False)
    folds = 1 + (method != "defer_softmax")
    said = cli(
        fit_command(more=f"--expert.column Clerk --method {method} --data.folds {folds}")
    ).ok()
    assert "left out: the expert's answers" in said.err
    assert ("expert never erred" in said.err) == (method == "auto")
    for fee, flag in ((0.15, ""), (0, "--cost 0"))[: 1 + (method != "auto")]:
        decided = abstain.load("run").predict(later.drop(columns="clerk"), cost=fee)
        answers = decided["best_guess"].where(~decided["abstain"], later["clerk"])
        loss = ((answers != later["label"]).astype(float) + fee * decided["abstain"]).mean()
        assert f"{loss:.2%}" in cli(f"test run later.csv {flag}").ok().out.splitlines()[3]
    if method == "auto":
        cli("predict run later.csv --cost 0.3").refused("only a deferral method")
    else:
        assert list(decided["score"] + 0.15) == pytest.approx(
            abstain.load("run").predict(later)["score"]
        )
    later.drop(columns="clerk").to_csv("bare.csv", index=False)
    assert "counts as flawless" in cli("test run bare.csv").ok().err


def test_bad_experts_get_a_message_that_names_them(cli):
    table = with_expert()
    for name, cell in (("gap", ""), ("odd", "maybe")):
        table.assign(clerk=table["clerk"].mask(table.index == 7, cell)).to_csv(f"{name}.csv")
    cli(fit_command("gap.csv", "--expert.column clerk")).refused("row 9", "'clerk' is empty")
    cli(fit_command("odd.csv", "--expert.column clerk")).refused("row 9", "'clerk' is 'maybe'")
    cli(fit_command("odd.csv", "--expert.column clark")).refused("Did you mean clerk")
    for flags, phrase in {
        "--method defer_ova": "--expert.column",
        "--expert.column clerk": "--config table",
        "--expert.classes tram": "tram",
        "--expert.accuracy 0.5": "one of",
        "--expert.labels cifar10n": "--data cifar10",
        "--expert.classes bus --data.held_out van": "cannot be combined with",
        "--expert.classes bus --cost 0": "above 0",
    }.items():
        cli(f"fit --config vehicle --run_dir run {flags}").refused(phrase)
    assert not Path("run").exists()


class Halves(LightningDataModule):
    """The class shows only where x₁ < 0, and the expert knows it only where x₁ > 0."""

    def __init__(self, key="expert"):
        super().__init__()
        self.key = key

    def loader(self, seed):
        generator = torch.Generator().manual_seed(seed)
        x, lot = (
            torch.randn(600, 2, generator=generator),
            torch.randint(2, (600,), generator=generator),
        )
        y = torch.where(x[:, 1] < 0, x[:, 0] > 0, lot)
        rows = zip(x, y, torch.where(x[:, 1] < 0, 1 - y, y), strict=True)
        return DataLoader([dict(zip(("x", "y", self.key), row, strict=True)) for row in rows], 50)

    def train_dataloader(self):
        return self.loader(0)

    def val_dataloader(self):
        return self.loader(1)

    def test_dataloader(self):
        return self.loader(2)


def test_a_users_batches_bring_the_expert_to_a_run_and_to_the_plain_module():
    settings = {"cost": 0, "expert.column": "doctor", "optimizer.lr": 0.03, "trainer.max_epochs": 6}
    run = abstain.fit(method="defer_ova", data=Halves("doctor"), overrides=settings)
    assert run.result["test"]["system_error"] < 0.06
    assert run.result["test"]["coverage"] == pytest.approx(0.5, abs=0.07)

    backbone = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU())
    module = abstain.AbstentionModule(backbone, abstain.SoftmaxDeferral(0.0), 2, 32)
    trainer = Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(module, Halves())
    batch = next(iter(DataLoader(Halves().test_dataloader().dataset, 600)))
    scores, rejector, _ = module(batch["x"])
    answers = torch.where(scores.amax(1) > rejector, scores.argmax(1), batch["expert"])
    logged = trainer.test(module, Halves(), verbose=False)[0]["test_abstention_loss"]
    assert logged == pytest.approx(float((answers != batch["y"]).float().mean()))


@pytest.mark.parametrize(("name", "error"), [("cifar10n", 0.1723), ("cifar10h", 0.0477)])
def test_peoples_labels_have_their_published_error_on_the_rows_in_use(real_data, name, error):
    real_data("cifar-10-batches-bin")
    real_data(name)
    corpus = make_data(resolve("cifar_fast", {"expert.labels": name})).corpus
    rows = torch.cat(corpus.splits)
    assert len(rows.unique()) == len(rows) == {"cifar10n": 50_000, "cifar10h": 10_000}[name]
    found = (corpus.expert[rows] != corpus.targets[rows]).double().mean()
    assert found == pytest.approx(error, abs=1e-4 if name == "cifar10n" else 0.006)


def test_a_missing_or_foreign_file_of_labels_is_named(cli, real_data, monkeypatch):
    Path("data/cifar10n").mkdir(parents=True)
    Path("data/cifar-10-batches-bin").symlink_to(
        real_data("cifar-10-batches-bin") / "cifar-10-batches-bin"
    )
    monkeypatch.setenv("ABSTAIN_DATA", str(Path("data").absolute()))
    cli("fit --config cifar_fast --expert.labels cifar10h").refused("counts.csv", "non-commercial")
    labels = np.zeros(50_000, int)
    pd.DataFrame({"label": labels, "human1": labels}).to_csv("data/cifar10n/labels.csv.gz")
    cli("fit --config cifar_fast --expert.labels cifar10n").refused("in their order")
