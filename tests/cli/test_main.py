import os
import pkgutil
import subprocess
import sys

import pytest

import abstain
from tests.conftest import command_line

SLOW = {"torch", "lightning", "torchmetrics", "torchvision", "wandb", "pandas"}


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize(
    "words", ["--help", "--version", "fit --help", "predict --help", "check --help"]
)
def test_help_imports_nothing_slow(words):
    assert imported("-m", "abstain", *words.split()) & (SLOW | {"abstain"}) == {"abstain"}


def test_a_loss_and_a_saved_model_need_torch_alone():
    code = "from abstain import AdditiveCS, aurc; import abstain.runs.run"
    assert imported("-c", code) & SLOW == {"torch"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "abstain --help"),
        ("fti", "Did you mean fit?"),
        ("fit", "--config"),
        ("test a b c", "'c'"),
    ],
)
def test_a_wrong_command_gets_one_message(cli, words, message):
    cli(words).refused(message)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_with_time_left_and_stdout_only_the_table():
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = command_line("fit --config satimage --trainer.max_epochs 20")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True)
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # how Linux says that the terminal has closed
        pass
    assert process.communicate()[0].startswith("satimage, cost 0.1, seed 0")
    assert all(part in shown.decode() for part in ("/20", "%|", " left", "val L0-1-c"))
    assert b"Warning" not in shown


def test_no_subpackage_hides_a_public_name():
    """Importing abstain.X would replace the function `abstain.X` with the module."""
    modules = {module.name for module in pkgutil.iter_modules(abstain.__path__)}
    assert modules & set(abstain.__all__) == {"confidence"}
