"""Accepting an edit of a source file."""

import json
from pathlib import Path

import pytest

from abstain.runs.layout import RESULT
from tests.sweeps.helpers import OWN_LOSSES, finished

SWEEP = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 1 --workers 1"
ADDITION = "\nimport helper\n\n\nclass Other(MultiplicativeCS): ...\n"


@pytest.mark.parametrize("search", ["", "--search 2"])
def test_an_accepted_edit_retrains_nothing_and_is_recorded(cli, search):
    command = f"{SWEEP} --method own.Slow {search}"
    Path("own.py").write_text(OWN_LOSSES)
    cli(f"{command} seed=0,1").ok()
    tested, interrupted = (next(Path("sweep").glob(f"*seed{x}*")) for x in (0, 1))
    (interrupted / RESULT).unlink()
    before = finished()
    Path("helper.py").touch()
    Path("own.py").write_text(OWN_LOSSES + ADDITION)
    cli(f"{command} seed=0,1").refused("--accept_edit own")
    cli(f"{command} seed=0,1 --accept_edit onw").refused("Did you mean own")
    cli(f"{command} seed=0,1 --accept_edit own --dry_run").ok()
    cli(f"test {tested} --trust own").refused("the source of")

    cli(f"{command} seed=0,1 --accept_edit own.py").ok()
    assert before.items() < finished().items()
    assert interrupted.name in finished()
    (edit,) = json.loads(Path("sweep/sweep.json").read_text())["edits"]
    assert edit["module"] == "own"
    assert edit["before"] == [json.loads((tested / "run.json").read_text())["sources"]["own"]]
    cli(f"test {tested} --trust own").ok()
    assert " 0 to run" in cli("sweep --sweep_dir sweep").ok().err
    if not search:
        cli("sweep --extend sweep --trainer.max_epochs 2 --workers 1").ok()

    Path("own.py").write_text(OWN_LOSSES + ADDITION + "\nAGAIN = True\n")
    cli(f"{command} seed=0,1").refused("--accept_edit own")
