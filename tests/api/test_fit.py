"""`abstain.fit` and `abstain.open_run` with live objects."""

import os
import random
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import abstain
from abstain.runs.run import Run
from abstain.scoring.scorer import load_weights
from tests.api.conftest import OWN, as_notebook, epochs
from tests.conftest import assert_same_numbers, contents


def test_it_gives_the_numbers_of_the_command(cli, own):
    Path("own.py").write_text(OWN)
    flags = "--method own.Squared --method.gap 2 --model.backbone own.net --data own.Blobs"
    cli(f"fit --config vehicle {flags} --cost 0.3 --trainer.max_epochs 3 --run_dir command").ok()
    live = {"method": own.Squared(0.3, gap=2), "backbone": own.net, "data": own.Blobs()}
    run = abstain.fit("vehicle", **live, run_dir="python", overrides=epochs(3))
    assert_same_numbers("command", "python")
    assert (run.result["method"], run.result["cost"]) == ("Squared", 0.3)


@pytest.mark.parametrize(
    "method", ["acs", abstain.AdditiveCS, abstain.AdditiveCS(0.2), partial(abstain.AdditiveCS)]
)
def test_a_built_in_method_is_the_commands_run_however_it_is_given(cli, capsys, method):
    cli("fit --config vehicle --method acs --trainer.max_epochs 2").ok()
    run = abstain.fit("vehicle", method=method, overrides=epochs(2))
    assert "finished already" in capsys.readouterr().err
    assert [run.folder] == [each.absolute() for each in Path("runs").iterdir()]


def test_the_run_gives_frames_that_agree_with_its_result_and_its_model(own):
    run = abstain.fit(
        method=own.Squared(0.3),
        backbone=own.net(),
        data=own.Blobs(),
        overrides={"trainer.max_epochs": 8, "optimizer.lr": 0.03},
    )
    test = run.outputs["test"]
    wrong = (test["prediction"] != test["target"]).fillna(False)
    assert (wrong + 0.3 * test["abstain"]).mean() == pytest.approx(
        run.result["test"]["abstention_loss"]
    )
    assert 0 < test["abstain"].sum() < len(test) == 81
    assert list(run.history.index) == list(range(1, 9))
    assert run.history["val_abstention_loss"].min() == run.result["val"]["abstention_loss"]
    torch.manual_seed(0)
    (data := own.Blobs()).setup("test")
    again = run.model.predict(data.test[:][0])
    assert list(again["best_guess"]) == list(test["best_guess"])
    assert np.allclose(again["score"], test["score"], atol=1e-5)


@pytest.mark.slow
def test_a_live_run_is_reported_and_certified_anywhere_but_its_model_needs_the_objects(cli, own):
    parts = {"method": own.Squared(0.3), "backbone": own.net()}
    run = abstain.fit(**parts, data=own.Blobs(), run_dir="run", overrides=epochs(3))
    for path, content in contents("run").items():
        assert path.suffix == ".ckpt" or not content.startswith((b"\x80", b"PK")), path
    assert "Squared" in cli("report run").ok().out
    cli("certify run --max_rejection 0.5").ok()
    cli("test run --certified").ok()
    for command in ("test run", "export run", "fit --config run/config.yaml"):
        cli(command).refused("live", "abstain.open_run")
    stored = abstain.open_run("run")
    pd.testing.assert_frame_equal(stored.outputs["val"], run.outputs["val"])
    with pytest.raises(ValueError, match="live method Squared"):
        _ = stored.model

    later, inputs = as_notebook(), torch.randn(9, 5)
    for backbone in (later.net(), later.net):
        opened = abstain.open_run("run", method=later.Squared(0.3), backbone=backbone)
        pd.testing.assert_frame_equal(opened.model.predict(inputs), run.model.predict(inputs))
    session = onnxruntime.InferenceSession(abstain.export(opened, certified=True))
    (abstains,) = session.run(["abstain"], {"inputs": inputs.numpy()})
    assert list(abstains) == list(opened.certified_model.predict(inputs)["abstain"])
    with pytest.raises(ValueError, match="do not fit"):
        _ = abstain.open_run("run", method=later.Squared(0.3), backbone=nn.Linear(5, 7)).model
    with pytest.warns(UserWarning, match="not those of Squared"):
        abstain.open_run("run", method=later.Squared(0.3, gap=2))


def test_certify_returns_what_the_command_stores(cli):
    run = abstain.fit("satimage", method="chow", run_dir="run", overrides=epochs(3))
    made = abstain.certify(run, max_error=0.1)
    assert (
        made["summary"].replace("Certificate 1", "Certificate 2")
        in cli("certify run --max_error 0.1").out
    )
    assert made["threshold"] == Run(Path("run")).latest_certificate().threshold
    with pytest.warns(UserWarning, match="Certificate: none"):
        assert abstain.certify("run", max_error=0.0001) is None
    with pytest.raises(ValueError, match="at least one of max_error"):
        abstain.certify(run)


def test_the_caller_is_left_as_it_was(own, capsys):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        weights = [each.tolist() for each in backbone.parameters()]
        switches = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return handlers, generators, weights, switches, dict(os.environ), list(sys.path)

    backbone = own.net(18)
    torch.optim.SGD(backbone.parameters())  # for which torch sets a variable, the first time
    del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(2)
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        before = state()
        abstain.fit("vehicle", backbone=backbone, overrides=epochs(2, trainer__deterministic=True))
        assert state() == before
        with pytest.raises(KeyboardInterrupt):
            abstain.fit("vehicle", callbacks=own.Kill(1, signal.SIGINT), overrides=epochs(3))
        assert state() == before
    finally:
        torch.set_num_threads(1)
        signal.signal(signal.SIGINT, former)
    out, err = capsys.readouterr()
    assert not out
    assert len(err.splitlines()) <= 6


def test_edited_code_or_settings_are_another_run_and_a_comment_is_not(own, capsys):
    def fit(own, gap=1.0, **more):
        torch.manual_seed(0)
        parts = {"method": own.Squared(0.2, gap), "backbone": own.net(18)}
        return abstain.fit("vehicle", **parts, overrides=epochs(1), **more).folder

    first = fit(own)
    assert fit(as_notebook(OWN.replace("self.gap = gap", "self.gap = gap  # a comment"))) == first
    edits = ("4 * (1", "3 * (1"), ("inputs, 16", "inputs, 17"), ("nn.ReLU", "nn.Tanh")
    others = [fit(as_notebook(OWN.replace(*edit))) for edit in edits]
    assert len({first, fit(own, gap=2.0), *others}) == 5
    with pytest.raises(ValueError, match=r"holds another run: method was .*another run_dir"):
        fit(own, gap=2.0, run_dir=first)


def test_a_datamodules_settings_count_however_it_keeps_them(own):
    class Kept(own.Blobs):
        def __init__(self, flip=False, shift=0):
            super().__init__()
            self.save_hyperparameters("flip")
            self.pixels = shift

    given = Kept(), Kept(), Kept(flip=True), Kept(shift=1)
    first, again, *others = (
        abstain.fit(data=x, cost=0.2, overrides=epochs(1)).folder for x in given
    )
    assert first == again
    assert len({first, *others}) == 3


def test_live_callbacks_and_loggers_serve_each_stage():
    stop, logger = EarlyStopping("val_error_without_abstention", 1.0, patience=2), CSVLogger("logs")
    run = abstain.fit(
        "vehicle",
        method="two_stage",
        callbacks=[stop],
        logger=logger,
        overrides=epochs(9, trainer__log_every_n_steps=1),
    )
    assert list(run.history["stage"]) == [1, 1, 1, 2, 2, 2]
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    assert list(logged["val_abstention_loss"].dropna()) == pytest.approx(
        list(run.history["val_abstention_loss"])
    )
    assert logged["step_surrogate_loss"].count() == 6 * 3


def test_a_dataset_and_an_optimizer_may_be_live(own):
    sgd = {"optimizer": lambda params: torch.optim.SGD(params, lr=0.1, momentum=0.5)}
    fit = partial(abstain.fit, "vehicle", data=TensorDataset(*own.blobs()))
    named = {"optimizer": "SGD", "optimizer.lr": 0.1, "optimizer.momentum": 0.5}
    assert_same_numbers(fit(overrides=epochs(2) | sgd), fit(overrides=epochs(2) | named))


class Unreduced(abstain.Chow):
    def objective(self, output, batch):
        return self(output.scores, output.rejector, batch.target)


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (
            {"method": nn.CrossEntropyLoss()},
            "method must be a name, a Surrogate.*got a CrossEntropyLoss",
        ),
        ({"method": lambda cost: 3}, "must return a abstain.Surrogate, got a int"),
        ({"method": Unreduced(0.2)}, r"objective must return one number.*shape \[32\]"),
        ({"method": abstain.Chow(0.2), "overrides": {"cost": 0.3}}, "cost of 0.2, and cost is 0.3"),
        (
            {"method": lambda: abstain.Chow(0.1), "overrides": {"cost": 0.3}},
            "cost of 0.1, and cost is 0.3",
        ),
        ({"method": lambda c: 3}, "missing a required argument: 'c'.*supplies only cost"),
        ({"backbone": 3}, "backbone must be a name, an nn.Module.*got a int"),
        ({"backbone": nn.LSTM(18, 4)}, "must return one tensor.*a tuple of 2"),
        ({"data": DataLoader([1])}, "data must be a name, a LightningDataModule.*got a DataLoader"),
        ({"callbacks": [print]}, "callbacks must be of the kind lightning.Callback"),
        ({"overrides": {"optimizer.lr": torch.ones(1)}}, "optimizer.lr must be a plain value"),
        ({"overrides": {"trainer.max_epoch": 2}}, "Did you mean trainer.max_epochs"),
        ({"overrides": ["seed=1"]}, "overrides must be a dict"),
        ({"method": "ce", "overrides": {"method": "cs"}}, "method is given twice"),
    ],
)
def test_bad_input_says_what_was_expected_and_what_came(given, phrase):
    with pytest.raises(ValueError, match=phrase):
        abstain.fit("vehicle", **given)
    assert not Path("runs").exists()


def test_an_error_in_the_users_code_keeps_its_traceback():
    class Broken(abstain.Chow):
        def objective(self, output, batch):
            return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        abstain.fit("vehicle", method=Broken(0.2))
    assert caught.traceback[-1].name == "objective"


SCRIPT = """
import sys
folder, devices, kill = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
torch.manual_seed(os.getpid() if os.path.exists(folder + "/metrics.csv") else 0)
settings = {"trainer.max_epochs": 5, "trainer.devices": devices, "trainer.accelerator": "cpu"}
settings |= {"trainer.precision": 64, "optimizer.lr": 0.02}
run = abstain.fit(method=Remembering(0.2), backbone=net(dropout=DROPOUT), data=Blobs(),
                  callbacks=[Kill(kill)], run_dir=folder, overrides=settings)
os.write(1, b"%d\\n" % run.result["epochs"])  # in one piece, as two ranks share the pipe
"""


def script(*arguments):
    command = [sys.executable, "script.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_a_killed_run_of_live_objects_resumes_to_the_same_numbers():
    Path("script.py").write_text(OWN + SCRIPT.replace("DROPOUT", "0.2"))
    assert script("broken", 1, 3).returncode == -signal.SIGKILL
    assert "Resuming after epoch" in script("broken", 1, -1).stderr
    assert script("whole", 1, -1).stdout == "5\n"
    assert_same_numbers("broken", "whole")


@pytest.mark.slow
def test_state_for_each_row_survives_a_kill_and_two_processes():
    Path("script.py").write_text(OWN + SCRIPT.replace("DROPOUT", "0.0"))
    assert script("two", 2, 3).returncode == -signal.SIGKILL
    done = script("two", 2, -1)
    assert done.stdout.split() == ["5", "5"], done.stderr
    script("one", 1, -1)
    one, two = Run(Path("one")), Run(Path("two"))
    torch.testing.assert_close(load_weights(one), load_weights(two))
    assert one.metrics() == [pytest.approx(row) for row in two.metrics()]
    kept = two.result()["selected_epochs"][0]
    assert (
        load_weights(two)["surrogate.visits"].tolist() == [kept * (kept + 1) / 2] * 237 + [0] * 163
    )
