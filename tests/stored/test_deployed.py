"""What release 0.2.0 stored for deployment: each command prints for it what that release printed.

deployed.py made the archive. Never change it: a command whose output differs is a fault.
"""

import io
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from abstain.decisions.predictions import UNFAMILIAR_SCORE
from tests.conftest import contents, result_of
from tests.stored.deployed import COMMANDS, RUNS, expected_path

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its data's path is Linux's")

NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?"


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.unpack_archive(Path(__file__).with_name("format-1-deployed.zip"), ".")


def assert_same_numbers(text, expected):
    """A figure that ends in exactly 5 may round either way, so the last decimal may be off by 1."""
    numbers, released = (re.findall(NUMBER, each) for each in (text, expected))
    assert len(numbers) == len(released), text
    for number, other in zip(numbers, released, strict=True):
        decimals = len(other.partition(".")[2])
        last_digit = 1.01 * 10**-decimals if decimals else 0
        assert float(number) == pytest.approx(float(other), rel=1e-4, abs=last_digit), text


# What CHANGELOG.md lists as added or corrected since, by command.
CHANGED = {
    "test": r"(?m)^((?:this model|always name).*) \([^(]*\)$",  # the interval of the cost
    "report": r"(?m)^((?:this model|always name).*) \([^(]*\)$|so\s(?:with|the\smodel's)[^.]*\.",
    "monitor": r"(?m)^(?:answered|cost,|'.*' among reviewed).*()|This batch's labels[^`]*?file\.",
    "certify": r"Answer where.*?\. |It would take.*()",
}


def comparable(command, text):
    if command.startswith("monitor scores"):  # that release's estimate ignored such a batch
        text = re.sub("error, estimated.*", "", text)
    return re.sub(CHANGED[command.split()[0]], r"\1", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_prints_what_the_release_printed(cli, command):
    name, run = command.split()[:2]
    before = contents(run)
    outcome = cli(command + " --to_limit" * command.startswith("certify blend"))
    expected = expected_path(command).read_text()
    assert outcome.status == (name == "monitor" and "ALARM" in expected), outcome.err
    if name == "predict":
        decisions, released = (pd.read_csv(io.StringIO(text)) for text in (outcome.out, expected))
        if "review_gain" in released and not run.endswith(".onnx"):
            # A row that the guard refuses now heads the queue.
            released.loc[
                released["score"] < UNFAMILIAR_SCORE / 2, "review_gain"
            ] = -UNFAMILIAR_SCORE
        pd.testing.assert_frame_equal(
            decisions.drop(columns="rule", errors="ignore"), released, rtol=1e-4, atol=1e-3
        )
    else:
        assert_same_numbers(*(comparable(command, text) for text in (outcome.out, expected)))
    kept = {path: content for path, content in before.items() if "monitor" not in path.parts}
    assert kept.items() <= contents(run).items()


@pytest.mark.parametrize("name", ["scores", "answers", "priced_scores", "updated_scores"])
def test_a_new_run_from_scores_has_the_figures_of_the_stored_one(cli, name):
    cli(f"{RUNS[name]} --run_dir again").ok()
    for split in ("val", "test"):
        new, released = (pd.json_normalize(result_of(run)[split]) for run in ("again", name))
        pd.testing.assert_frame_equal(new, released, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in RUNS if name != "retrained"])
def test_the_command_that_made_a_run_finds_it_and_changes_nothing(cli, name):
    before = contents(name)
    cli(f"{RUNS[name]} --run_dir {name}").ok()
    after = contents(name)
    assert {path: after[path] for path in before} == before
