"""A command goes on with the run or sweep that it began, after a built-in recipe has changed."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from abstain.config import layers, overlays
from abstain.data.public import uci
from abstain.data.splits import split_rows
from abstain.runs.run import Run
from tests.conftest import contents, result_of

SHORT = "--config vehicle --trainer.max_epochs 1"
SWEEP = f"sweep {SHORT} --sweep_dir sweep --dry_run"


@pytest.fixture
def change_recipe(tmp_path, monkeypatch):
    """Return a function that gives the shipped `vehicle` another optimizer."""

    def change():
        shipped = shutil.copytree(layers.SHIPPED, tmp_path / "shipped")
        with (shipped / "vehicle.yaml").open("a") as file:
            file.write("optimizer: SGD\n")
        for module in (layers, overlays):
            monkeypatch.setattr(module, "SHIPPED", shipped)

    return change


def test_a_command_finds_its_default_folder_and_other_commands_get_todays_recipe(
    cli, change_recipe
):
    command = f"fit {SHORT} --optimizer.eps 0.001"  # which SGD does not take
    cli(command).ok()
    cli(f"fit {SHORT} --seed 1").ok()
    before = contents("runs")
    change_recipe()
    assert "finished already" in cli(command).ok().err
    assert "optimizer was" in cli(f"fit {SHORT} --seed 1").ok().err
    assert contents("runs") == before

    cli(f"fit {SHORT} --optimizer.eps 0.002").refused("optimizer.eps")
    for other in ("", "--seed 2", "--seed 1 --run_dir new"):
        assert "class_path: SGD" in cli(f"fit {SHORT} {other} --print_config").ok().out


def test_a_named_run_goes_on_only_for_the_users_same_settings(cli, change_recipe):
    cli(f"fit {SHORT} --cost 0.3 --run_dir run").ok()
    change_recipe()
    assert "finished already" in cli(f"fit {SHORT} --cost 0.3 --run_dir run").ok().err
    for other in (f"{SHORT} --cost 0.4", SHORT, "--config yeast --trainer.max_epochs 1 --cost 0.3"):
        cli(f"fit {other} --run_dir run").refused("holds another run")


def test_a_sweep_keeps_its_recipe_for_further_seeds_and_never_mixes_two(cli, change_recipe):
    cli(f"sweep {SHORT} --sweep_dir sweep method=chow seed=0 --workers 1").ok()
    names = cli(f"{SWEEP} method=chow seed=0,1").ok().out
    assert "run" in cli(f"{SWEEP} method=ce optimizer.lr=0.1").ok().out
    change_recipe()
    assert cli(f"{SWEEP} method=chow seed=0,1").ok().out == names
    cli(f"{SWEEP} method=chow,ce").refused("has changed since this sweep began", "optimizer")


def test_a_run_keeps_its_stored_split_when_rows_come_to_be_split_differently(cli, monkeypatch):
    table = cli(f"fit {SHORT} --run_dir run").ok().out
    stored = load_file("run/split.safetensors")
    assert stored["test"].tolist() == Run(Path("run")).outputs("test").index.tolist()

    monkeypatch.setattr(uci, "split_rows", lambda rows, seed, *x: split_rows(rows, seed + 1, *x))
    assert cli("test run").ok().out == table
    cli("fit --extend run --trainer.max_epochs 2 --run_dir longer").ok()
    assert load_file("longer/split.safetensors")["test"].tolist() == stored["test"].tolist()
    assert Run(Path("longer")).record().parents == [Run(Path("run")).record().id]
    cli(f"fit {SHORT} --run_dir new").ok()
    assert result_of("new")["test"] != result_of("run")["test"]
