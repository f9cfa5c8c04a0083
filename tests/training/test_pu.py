import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from abstain.config.resolve import resolve
from abstain.data.public import mnist
from abstain.decisions.summary import summarise
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.scoring.scorer import load_module
from abstain.training.parts import make_data
from tests.conftest import in_process_of_its_own, result_of

OWN = "fit --config table --data.path cases.csv --data.target fraud --cost 0.2 --run_dir run"
QUICK = "--trainer.max_epochs 4 --data.folds 2 --model.backbone.hidden [16]"
MADE = "fit --config satimage --pu.positive [1,2] --pu.prior 0.35 --pu.labelled 150 --cost 0.2"


def cases(rows=6000):
    """Over half of the positives are labelled, so the unknowns are far from the population."""
    random = np.random.default_rng(0)
    truth = random.random(rows) < 0.4
    table = pd.DataFrame(random.normal(size=(rows, 2)) + 1.6 * truth[:, None], columns=["a", "b"])
    unknown = random.choice(["", "unknown"], rows)
    table["fraud"] = np.where(truth & (random.random(rows) < 0.6), "yes", unknown)
    table.to_csv("cases.csv", index=False)
    return table, np.where(truth, "yes", "not yes")


def test_a_table_of_positives_and_unknowns(cli):
    table, truth = cases()
    assert "as estimated" in cli(f"{OWN} {QUICK} --pu.positive yes --pu.prior 0.4").ok().out
    result, said = result_of("run"), pd.read_csv(io.StringIO(cli("predict run cases.csv").ok().out))
    loss = np.where(said["abstain"], 0.2, said["best_guess"] != truth)
    assert result["method"] == "margin"
    assert (said["best_guess"] == "yes").mean() == pytest.approx(0.4, abs=0.05)
    assert loss.mean() < 0.105  # the Bayes loss is 0.094
    assert result["test"]["estimated"]
    assert result["test"]["abstention_loss"] == pytest.approx(loss.mean(), abs=0.025)
    assert "as estimated" in cli("report run").ok().out

    cli("certify run --max_error 0.1").refused("no negative labels")
    cli("test run cases.csv").refused("'unknown'", "'not yes'")
    table.assign(a=table["a"] + 1e-3, fraud=truth).to_csv("audit.csv", index=False)
    assert "Certificate 1" in cli("certify run audit.csv --max_error 0.1").ok().out


def test_rounding_between_a_labelled_row_and_its_twin_changes_no_figure(cli):
    cases(300)
    cli(f"{OWN} {QUICK} --pu.positive yes --pu.prior 0.4").ok()
    run = Run(Path("run"))

    def figures(rounding):
        splits = {}
        for name in ("val", "test"):
            saved = run.outputs(name)
            error = rounding * saved.target  # only the labelled copy has it
            logits = saved.predictions.logits * (1 + error[:, None])
            confidence = saved.predictions.confidence + error
            splits[name] = saved.with_predictions(logits=logits, confidence=confidence)
        return summarise(splits, run.prices())

    assert figures(-1e-6) == figures(0) == figures(1e-6)


def test_every_batch_has_both_and_no_copy_crosses_a_split():
    flags = {"pu.positive": "[1, 2]", "pu.prior": "0.35", "pu.labelled": "50"}
    data = make_data(resolve("satimage", flags))
    corpus, true = data.corpus, data.source.corpus.targets < 2
    for batch in data.train_dataloader():
        assert len(batch.index[batch.target == 1].unique()) == 50
        assert true[batch.index[batch.target == 1] - len(true)].all()
        assert (batch.target == 0).any()
    assert sum(len((rows % len(true)).unique()) for rows in corpus.splits) == len(true)
    assert torch.equal(corpus.targets[corpus.splits.test], true[corpus.splits.test].long())


@pytest.mark.parametrize("method", ["acs", "margin --risk pn --pu.negatives 100"])
def test_any_data_set_learns_and_is_tested_on_true_labels(cli, method):
    out = cli(f"{MADE} --method {method} --trainer.max_epochs 4 --run_dir run").ok().out
    result = result_of("run")
    assert (result["val"]["estimated"], result["test"]["estimated"]) == (True, False)
    assert result["test"]["abstention_loss"] < 0.1
    least = min(row["val_abstention_loss"] for row in Run(Path("run")).metrics())
    assert result["val"]["abstention_loss"] == pytest.approx(least)
    assert cli("test run").ok().out == out


@pytest.mark.slow
def test_two_ranks_take_the_steps_of_one(cli):
    command = (
        f"{MADE} --method cs --pu.prior 0.45 --trainer.max_epochs 2 --optimizer SGD "
        "--optimizer.lr 0.1 --trainer.precision 64-true --trainer.accelerator cpu"
    )
    cli(f"{command} --run_dir one").ok()
    in_process_of_its_own(f"{command} --trainer.devices 2 --run_dir two").ok()
    one, two = Run(Path("one")), Run(Path("two"))
    torch.testing.assert_close(load_module(one).state_dict(), load_module(two).state_dict())
    assert one.metrics() == [pytest.approx(row) for row in two.metrics()]
    cli(f"{command} --risk upu --run_dir plain").ok()  # so B did fall below zero
    assert Run(Path("plain")).metrics() != one.metrics()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pu.positive yes", "needs --pu.prior"),
        ("--pu.positive yes --pu.prior 1.5", "below 1"),
        ("--pu.positive yes --pu.prior 0.1", "labelled positive already"),
        ("--pu.positive yse --pu.prior 0.4", "Did you mean yes"),
        ("--risk nnpu", "needs --pu.positive"),
        ("--pu.positive yes --pu.prior 0.4 --risk mean", "does not suit"),
        ("--pu.positive yes --pu.prior 0.4 --risk.prior 0.4", "Use --pu.prior"),
    ],
)
def test_bad_settings_get_one_message(cli, flags, message):
    cases(300)
    cli(f"{OWN} {flags}").refused(message)


@pytest.mark.slow
def test_on_mnist_upu_overfits_and_nnpu_does_not(cli, real_data):
    real_data("MNIST")
    ends = {}
    for risk in ("upu", "nnpu"):
        cli(f"fit --config mnist_nnpu --risk {risk} --trainer.max_epochs 4 --run_dir {risk}").ok()
        ends[risk] = Run(Path(risk)).metrics()[-1]
    assert ends["upu"]["train_surrogate_loss"] < 0 < ends["nnpu"]["train_surrogate_loss"]
    errors = {risk: end["test_error_without_abstention"] for risk, end in ends.items()}
    assert errors["nnpu"] < min(0.22, errors["upu"] - 0.08)


def test_a_wrong_download_of_mnist_is_refused(server, monkeypatch):
    monkeypatch.setattr(mnist, "URL", server.url)
    with pytest.raises(InputError, match="could not get MNIST"):
        mnist.MNIST(0).load()
    server.pages["/train-images-idx3-ubyte.gz"] = gzip.compress(b"something else")
    with pytest.raises(InputError, match="not the publisher's file"):
        mnist.MNIST(0).load()
