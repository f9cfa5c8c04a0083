"""A call never gets a run that other live callbacks have trained, unless it resumes that run."""

import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from lightning import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger

import abstain
from abstain.api import callbacks
from abstain.runtime.errors import AbstainWarning
from tests.api.conftest import epochs
from tests.conftest import assert_same_numbers

fit = partial(abstain.fit, "vehicle", overrides=epochs(4))
sweep = partial(abstain.sweep, "vehicle", overrides=epochs(4))


def stop_after(number):
    """No error can improve by 1, so this stops after `number` epochs."""
    return EarlyStopping("val_error_without_abstention", min_delta=1.0, patience=number - 1)


class Shrink(Callback):
    def __init__(self, factor):
        self.by = factor  # not the argument's name
        self.epochs = []

    def on_train_epoch_start(self, trainer, module):
        self.epochs.append(trainer.current_epoch)
        self.trainer = trainer
        for weights in module.parameters():
            weights.data *= self.by


def test_each_setting_of_a_callback_is_trained_and_found_again():
    runs = [fit(), fit(callbacks=stop_after(2)), fit(callbacks=stop_after(3))]
    assert [run.result["epochs"] for run in runs] == [4, 2, 3]
    assert fit(callbacks=stop_after(2)).folder == runs[1].folder
    assert fit().folder == runs[0].folder
    assert len(abstain.report(runs)) == 3


@pytest.mark.parametrize(
    "make",
    [
        Shrink,
        lambda value: EMAWeightAveraging(decay=value),
        lambda value: StochasticWeightAveraging(swa_lrs=value / 100, swa_epoch_start=0.5),
    ],
)
def test_a_setting_counts_however_it_is_kept_and_what_training_leaves_does_not(make):
    used = make(0.5)
    first = fit(callbacks=used)
    assert not first.history.equals(fit(callbacks=make(0.9)).history)
    assert fit(callbacks=used).folder == first.folder
    assert fit(callbacks=make(0.5)).folder == first.folder


def test_a_used_callback_that_is_then_edited_makes_another_run():
    shrink = Shrink(0.5)
    first = fit(callbacks=[shrink, ModelCheckpoint("kept")])
    shrink.by = 0.9
    assert fit(callbacks=[shrink, ModelCheckpoint("kept")]).folder != first.folder


def test_opening_a_finished_run_leaves_what_its_callback_has_found():
    best = ModelCheckpoint("kept", monitor="val_abstention_loss")
    first = fit(callbacks=best)
    assert fit(callbacks=best).folder == first.folder
    assert Path(best.best_model_path).is_file()


def test_a_logger_makes_no_other_run():
    assert fit(logger=CSVLogger("logs")).folder == fit().folder


def test_a_finished_folder_refuses_other_callbacks():
    fit(callbacks=stop_after(2), run_dir="run")
    for other in (stop_after(3), None):
        with pytest.raises(ValueError, match=r"holds another run: trainer\.live_callbacks was"):
            fit(callbacks=other, run_dir="run")


def test_an_unfinished_folder_resumes_without_its_callbacks_to_the_same_numbers(own):
    mended = partial(fit, overrides=epochs(6, mend__enabled=True, mend__fade=True))
    former = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mended(callbacks=own.Kill(3, signal.SIGTERM), run_dir="broken")
    finally:
        signal.signal(signal.SIGTERM, former)
    with pytest.warns(AbstainWarning, match="began with other callbacks"):
        resumed = mended(run_dir="broken")
    assert_same_numbers(resumed, mended(run_dir="whole"))


def test_extensions_stay_apart_by_the_callbacks_of_both_trainings():
    plain, shrunk = fit(), fit(callbacks=Shrink(0.5))
    extend = partial(abstain.fit, overrides=epochs(5))
    longer = [
        extend(extend=run, callbacks=Shrink(0.5) if shrinks else None)
        for run in (plain, shrunk)
        for shrinks in (False, True)
    ]
    assert len({run.history["val_surrogate_loss"].iloc[-1] for run in longer}) == 4
    assert extend(extend=shrunk).folder == longer[2].folder


def test_a_sweep_gets_new_trials_for_other_callbacks():
    stop = stop_after(2)
    sweep(callbacks=stop)
    assert len(sweep({"seed": [0, 1]}, callbacks=stop).results) == 2
    done = sweep(callbacks=stop_after(3))
    trained = [abstain.open_run(done.folder / x).result["epochs"] for x in done.results["trial"]]
    assert sorted(trained) == [2, 2, 3]


@pytest.mark.parametrize("make", [lambda: stop_after(3), lambda: StochasticWeightAveraging(0.1, 2)])
def test_a_callback_that_has_trained_before_trains_like_a_new_one(make):
    used = make()
    done = sweep({"seed": [0, 1]}, callbacks=used)
    second_trial = done.folder / done.results["trial"][1]
    second_seed = partial(fit, overrides=epochs(4, seed=1))
    new = second_seed(callbacks=make(), run_dir="new")
    assert_same_numbers(second_trial, new)
    assert_same_numbers(second_seed(callbacks=used, run_dir="used"), new)


def test_a_sweep_that_recorded_only_the_classes_of_its_callbacks_keeps_its_trials(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(callbacks, "live_name", lambda label, digest: None)
        done = sweep(callbacks=stop_after(2))
    monkeypatch.setattr(callbacks.Run, "is_from_earlier_release", lambda run: True)
    with pytest.warns(AbstainWarning, match="did not record the settings of its callbacks"):
        assert sweep(callbacks=stop_after(2)).results.equals(done.results)


RANKS = """
import os, lightning, abstain

class Stamped(lightning.Callback):
    def __init__(self):
        self.process = os.getpid()

settings = {"trainer.max_epochs": 1, "trainer.devices": 2, "trainer.accelerator": "cpu"}
run = abstain.fit("vehicle", callbacks=Stamped(), overrides=settings)
os.write(1, b"%d\\n" % run.result["epochs"])  # in one piece, as two ranks share the pipe
"""


@pytest.mark.slow
def test_every_rank_gets_the_run_although_their_callbacks_differ():
    Path("script.py").write_text(RANKS)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=300
    )
    assert done.stdout.split() == ["1", "1"], done.stderr
