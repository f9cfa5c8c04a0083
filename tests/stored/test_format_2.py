"""What release 0.3.0 stored opens, resumes, and gives the figures that it gave then.

format_2.py made the archive. Never change it: a command whose output differs is a fault.
"""

import io
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.conftest import contents
from tests.stored import kinds
from tests.stored.deployed import expected_path
from tests.stored.format_2 import COMMANDS, CUT_SHORT, RUNS, SEARCH
from tests.stored.test_deployed import assert_same_numbers
from tests.stored.test_kinds import assert_golden

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its data's path is Linux's")


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), ".")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_prints_what_the_release_printed(cli, command):
    outcome = cli(command)
    expected = expected_path(command).read_text("utf-8")
    assert outcome.status == ("ALARM" in expected), outcome.err
    if command.startswith("predict"):
        decisions, released = (pd.read_csv(io.StringIO(text)) for text in (outcome.out, expected))
        pd.testing.assert_frame_equal(decisions[released.columns], released, rtol=1e-4, atol=1e-3)
    else:
        assert_same_numbers(outcome.out, expected)


@pytest.mark.parametrize("name", ["blend", "scores", "scorecard", "one_model", "chain"])
def test_the_command_that_made_a_run_finds_it_and_changes_nothing(cli, name):
    before = contents(name)
    cli(f"{RUNS[name]} --run_dir {name}").ok()
    assert contents(name) == before


def test_an_unfinished_run_resumes_to_the_golden_figures(cli):
    folder = f"unfinished/{CUT_SHORT}"
    outcome = cli(f"fit {kinds.RUNS[CUT_SHORT]} {kinds.SHORT} --run_dir {folder}").ok()
    assert "Resuming after epoch" in outcome.err
    assert_golden(folder, CUT_SHORT)


@pytest.mark.parametrize("folder", ["search", "unfinished/search"])
def test_a_search_goes_on_to_the_stored_choices(cli, folder):
    columns = ["trial", "chosen", "val_abstention_loss", "test_abstention_loss"]
    released = pd.read_csv("search/results.csv")[columns]
    cli(f"sweep {SEARCH} --sweep_dir {folder}").ok()
    pd.testing.assert_frame_equal(pd.read_csv(f"{folder}/results.csv")[columns], released)
    cli("report", folder).ok()
