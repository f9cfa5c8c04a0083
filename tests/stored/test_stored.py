"""What a release stored still opens whole. Add an archive for each new format, and change none.

Each holds a run of the `table` recipe with its data, a certificate and the decisions that it made,
and a sweep of every method on vehicle.
"""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file

import abstain
from abstain.cli.flags import parse_flags
from abstain.config.identity import default_folder
from abstain.config.resolve import resolve
from abstain.runs import layout
from abstain.runs import sweep_folder as folder
from tests.conftest import result_of
from tests.sweeps.helpers import finished, results, table

ARCHIVES = sorted(Path(__file__).parent.glob("format-?.zip"))
VEHICLE = Path(abstain.__file__).parent / "data/tables/vehicle.csv"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def stored(request):
    shutil.unpack_archive(request.param, ".")


def test_each_released_format_has_an_archive():
    unreleased = "## Unreleased" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert len(ARCHIVES) >= max(layout.FORMAT, folder.FORMAT) - unreleased


def test_a_stored_model_decides_as_it_did(cli, stored):
    for flag, expected in (("", "decisions.csv"), ("--certified", "certified.csv")):
        decisions = pd.read_csv(io.StringIO(cli(f"predict table new.csv {flag}").ok().out))
        pd.testing.assert_frame_equal(decisions, pd.read_csv(expected), atol=1e-5)
    loss = f"{result_of('table')['test']['abstention_loss']:.2%}"
    for command in ("test table", "report table"):
        assert loss in cli(command).ok().out


def test_each_methods_stored_model_gives_its_stored_outputs(stored):
    rows = pd.read_csv(VEHICLE)
    runs = [Path("sweep", row["trial"]) for row in results()]
    assert len(runs) >= 15
    for run in runs:
        outputs = load_file(run / "outputs/test.safetensors")
        scores = abstain.load(run).predict(rows.iloc[outputs["index"]])["score"]
        assert scores.to_numpy() == pytest.approx(outputs["acceptance"], abs=1e-4), run


def test_a_stored_sweep_trains_nothing_again_and_is_reported(cli, stored):
    before, rows = finished(), results()
    cli(
        f"sweep --config vehicle --sweep_dir sweep method={','.join(row['method'] for row in rows)}"
        " --model.backbone.hidden [4] --trainer.max_epochs 3 --data.test_size 0.05"
        " --data.val_size 0.05 --wandb.enabled false"
    ).ok()
    assert finished() == before
    cli("report sweep").ok()
    reported = {
        row["method"]: row["test_abstention_loss"] for row in table("sweep/report/table.csv")
    }
    assert reported == {row["method"]: row["test_abstention_loss"] for row in rows}


def test_each_released_command_leads_to_the_folder_that_it_did():
    """If this fails, `ADDED` lacks a new key, or a recipe has changed and is not listed here."""
    expected = json.loads(Path(__file__).with_name("names.json").read_text())
    moved = set()
    for command, released in expected.items():
        name, *flags = command.split()
        if default_folder(name, resolve(name, parse_flags(flags))).name != released:
            moved.add(name)
    as_released = resolve("cifar_mcs", {"mend.enabled": True})
    assert default_folder("cifar_mcs", as_released).name == expected["cifar_mcs"]
    assert moved == {"table", "images", "cifar_best", "cifar_mcs"}
