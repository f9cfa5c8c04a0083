"""Each kind of run, as release 0.1.0 stored it: it opens, and today's code gives its figures.

kinds.py made the archive and golden.json. Change neither: a run that differs is a fault. The final
figures of the two PU runs are the corrected ones (see CHANGELOG.md), since that release's depended
on the processor.
"""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import abstain
from tests.conftest import contents, result_of
from tests.stored.kinds import RUNS, SHORT, SWEEPS, figures, no_download
from tests.sweeps.helpers import table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its data's path is Linux's")

HERE = Path(__file__).parent
GOLDEN = json.loads((HERE / "golden.json").read_text())


@pytest.fixture(autouse=True)
def folders(isolated):
    shutil.unpack_archive(HERE / "format-1-kinds.zip", ".")
    with no_download():
        yield json.loads(Path("folders.json").read_text())


def assert_golden(folder, name):
    found, golden = figures(folder), GOLDEN[name]
    assert list(found["curves"]) == list(golden["curves"])
    for key, curve in golden["curves"].items():
        both = (np.array(each, dtype=float) for each in (found["curves"][key], curve))
        np.testing.assert_allclose(*both, rtol=1e-6, atol=1e-9, err_msg=key)
    for key, value in golden["final"].items():
        # Scoring is in float32, whose rounding may part two equal rows. That moves an area.
        slack = 1e-3 if " au" in key else 1e-9
        assert found["final"][key] == pytest.approx(value, abs=slack), key
    assert found["kept"] == golden["kept"]


def checkpoint_keys(folder):
    checkpoint = torch.load(max(Path(folder).rglob("last.ckpt")), weights_only=True)
    kept = checkpoint["callbacks"]["Selection"]["weights"]
    return [set(part) for part in (checkpoint["state_dict"], checkpoint["abstain"], kept)]


@pytest.mark.parametrize("name", RUNS)
def test_a_new_run_has_the_golden_figures_and_the_same_keys(cli, folders, name):
    # cifar_best has changed since, and its recipe of then has another name.
    command = RUNS[name].replace("cifar_best", "cifar_convnet")
    command += " --model.boosting 0 --model.linear false --model.kernel false"  # which came later
    command += " --model.discriminant false"
    cli(f"fit {command} {SHORT} --run_dir new").ok()
    assert_golden("new", name)
    assert checkpoint_keys("new") == checkpoint_keys(f"unfinished/{name}")
    weights = (load_file(f"{run}/model/weights.safetensors") for run in ("new", folders[name]))
    assert {key for key in next(weights) if not key.startswith("guard.")} == next(weights).keys()


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_resumes_to_the_golden_figures(cli, name):
    outcome = cli(f"fit {RUNS[name]} {SHORT} --run_dir unfinished/{name}").ok()
    assert "Resuming after epoch" in outcome.err
    assert_golden(f"unfinished/{name}", name)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_found_by_its_command_tested_and_reported(cli, folders, name):
    before, folder = contents("runs"), folders[name]
    loss = f"{result_of(folder)['test']['abstention_loss']:.2%}"
    # That release did not store the command, so the folder of a changed recipe has to be named.
    changed = RUNS[name].split()[1] in ("table", "images", "cifar_best")
    named = f"--run_dir {folder}" if changed else ""
    assert f"{folder} has finished already" in cli(f"fit {RUNS[name]} {SHORT} {named}").ok().err
    assert contents("runs") == before
    assert loss in cli(f"test {folder} --trust own --trust abstain").ok().out
    assert loss[:-1] in cli(f"report {folder}").ok().out


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_model_predicts_its_stored_outputs(cli, folders, name):
    folder, saved = folders[name], load_file(f"{folders[name]}/outputs/test.safetensors")
    if "own." in RUNS[name]:
        exec(Path("own.py").read_text(), own := {})
        blobs = own["Blobs"](seed=0)
        inputs = own["pictures"]().tensors[0] / 255
        inputs = blobs.corpus and blobs.features if name == "long_paths" else inputs
        scores = abstain.load(folder, trust=["abstain"]).predict(inputs)["score"]
    else:
        vehicle = Path(abstain.__file__).parent / "data/tables/vehicle.csv"
        source = "pics" if name == "images" else "past.csv" if "ensemble" in name else vehicle
        scores = pd.read_csv(io.StringIO(cli("predict", folder, source).ok().out))["score"]
    tested = scores.to_numpy()[saved["index"].numpy() % len(scores)]
    assert tested == pytest.approx(saved["acceptance"].numpy(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_a_stored_sweep_keeps_its_trials_and_repeats_a_lost_one(cli, name):
    folder = Path("sweeps", name)
    lost, *kept = sorted(path.parent for path in folder.glob("*/result.json"))
    shutil.rmtree(lost)
    before = list(map(contents, kept))
    assert "1 to run" in cli(f"sweep {SWEEPS[name]} --sweep_dir {folder}").ok().err
    assert list(map(contents, kept)) == before
    assert_golden(lost, f"{name}/{lost.name}")
    cli("report", folder).ok()
    assert {row["seeds"] for row in table(folder / "report/table.csv")} == {"2"}
    if name == "tables":
        assert len(cli("predict", kept[0], "past.csv").ok().out.splitlines()) == 201


@pytest.mark.parametrize("folder", ["new", "unfinished/stack"])
def test_a_stack_trains_or_resumes_to_the_golden_figures(cli, folder):
    cli(f"sweep {SWEEPS['stack']} --sweep_dir {folder}").ok()
    trials = [path.parent for path in Path(folder).glob("*/result.json")]
    assert [result_of(trial)["hardware"]["stack"] for trial in trials] == [4] * 4
    for trial in trials:
        assert_golden(trial, f"stack/{trial.name}")
