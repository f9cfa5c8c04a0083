"""Live objects that differ only in their weights are never taken for each other in silence."""

import json
import signal
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path

import pytest
import torch

import abstain
from abstain.api import objects
from abstain.api.fit import plan_run
from abstain.runs.records import RunRecord
from abstain.runs.run import Run
from abstain.runtime import process
from abstain.runtime.errors import AbstainWarning, InputError
from tests.api.conftest import epochs
from tests.conftest import assert_same_numbers

fit = partial(abstain.fit, "vehicle", overrides=epochs(1))
sweep = partial(abstain.sweep, "vehicle", overrides=epochs(1))


def seeded(own, seed):
    torch.manual_seed(seed)
    return own.net(18)


def copying(network):
    return lambda: deepcopy(network)


def no_warning():
    return warnings.catch_warnings(action="error", category=AbstainWarning)


@pytest.mark.parametrize("form", [deepcopy, copying])
def test_other_weights_train_anew_and_the_same_weights_find_their_run(own, capsys, form):
    first = fit(backbone=form(seeded(own, 0)))
    second = fit(backbone=form(seeded(own, 1)))
    assert f"pass run_dir='{first.given_folder}'" in capsys.readouterr().err
    assert not first.history.equals(second.history)
    with no_warning():
        assert fit(backbone=form(seeded(own, 0))).folder == first.folder
        assert fit(backbone=form(seeded(own, 1))).folder == second.folder
    assert capsys.readouterr().err.count("finished already") == 2
    with pytest.raises(ValueError, match="other initial weights"):
        abstain.report([first, second])


def test_a_backbones_buffers_and_a_methods_parameters_count(own):
    norm = torch.nn.BatchNorm1d(18)
    method = own.Squared(0.2)
    method.temperature = torch.nn.Parameter(torch.ones(()))
    folders = {fit(backbone=norm, method=method).folder}
    norm.running_mean += 1
    folders.add(fit(backbone=norm, method=method).folder)
    method.temperature.data += 1
    folders.add(fit(backbone=norm, method=method).folder)
    assert len(folders) == 3


def test_naming_the_folder_resumes_an_unseeded_run_with_a_warning(own):
    former = signal.signal(signal.SIGTERM, signal.default_int_handler)
    longer = partial(fit, overrides=epochs(3))
    try:
        with pytest.raises(KeyboardInterrupt):
            longer(backbone=seeded(own, 0), callbacks=own.Kill(1, signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, former)
    (folder,) = Path("runs").iterdir()
    with pytest.warns(AbstainWarning, match="started from other initial weights"):
        resumed = longer(backbone=seeded(own, 1), run_dir=folder)
    assert_same_numbers(resumed, longer(backbone=seeded(own, 0), run_dir="whole"))


def test_a_named_folder_warns_every_time_under_pythons_default_filter(own):
    fit(backbone=seeded(own, 0), run_dir="run")
    with warnings.catch_warnings(record=True, action="default") as caught:
        for seed in (1, 2):
            fit(backbone=seeded(own, seed), run_dir="run")
    assert sum("other initial weights" in str(x.message) for x in caught) == 2


def test_several_devices_never_take_a_run_from_other_weights_unasked(own, monkeypatch):
    monkeypatch.setattr(process, "_rank", None)  # so that it is restored afterwards

    def planned_on_two_devices(seed):
        two = epochs(1) | {"trainer.devices": 2, "trainer.accelerator": "cpu"}
        with plan_run("vehicle", two | {"model.backbone": seeded(own, seed)}, None) as planned:
            return planned

    first = planned_on_two_devices(0)
    record = RunRecord(kind="trained", data="", command=first.command)
    with Run(first.folder).create(first.config, record, {}):
        pass
    with no_warning():
        assert planned_on_two_devices(0).folder == first.folder
    with pytest.raises(InputError, match=f"other initial weights.*run_dir='{first.folder}'"):
        planned_on_two_devices(1)
    monkeypatch.setenv("LOCAL_RANK", "1")  # whose own weights are never trained
    assert planned_on_two_devices(1).folder == first.folder


def test_a_run_that_recorded_no_weights_is_opened_with_a_warning(own):
    run = fit(backbone=seeded(own, 0))
    path = run.folder / "run.json"
    record = json.loads(path.read_text())
    del record["command"]["initial_weights"]
    path.write_text(json.dumps(record))
    with pytest.warns(AbstainWarning, match="did not record its initial weights"):
        assert fit(backbone=seeded(own, 1)).folder == run.folder


def test_extensions_of_runs_from_other_weights_stay_apart(own):
    runs = [fit(backbone=seeded(own, seed)) for seed in (0, 1)]
    for run in runs:
        longer = abstain.fit(backbone=own.net(18), extend=run, overrides=epochs(2))
        assert longer.history.loc[1].equals(run.history.loc[1])


def test_a_sweeps_function_that_reads_other_weights_gets_other_trials(own):
    (trial,) = sweep(backbone=copying(seeded(own, 0))).results["trial"]
    with no_warning():
        done = sweep(backbone=copying(seeded(own, 0)))
        assert len(done.results) == 1
        _ = abstain.open_run(done.folder / trial, backbone=copying(own.net(18))).model
    with pytest.warns(AbstainWarning, match="gets new trials"):
        assert len(sweep(backbone=copying(seeded(own, 1))).results) == 2


def test_a_sweep_that_recorded_no_weights_keeps_its_trials(own, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(objects, "weights_digest_of", lambda value, slot: None)
        sweep(backbone=copying(seeded(own, 0)))
    with pytest.warns(AbstainWarning, match="did not record the weights"):
        assert len(sweep(backbone=copying(seeded(own, 0))).results) == 1
