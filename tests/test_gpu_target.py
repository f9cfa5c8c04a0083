"""`make gpu`: its journal with made-up steps, and a rehearsal of the whole at a tiny size."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from abstain.data.public import cifar_files
from abstain.runtime.errors import InputError
from reproduce import gpu_docs, steps
from reproduce.steps import ROOT, Journal, Step

CHORE = """
import os, subprocess, sys, time
from pathlib import Path

name = sys.argv[1]
with open("order", "a") as order:
    order.write(f"{name} ")
if Path(f"{name}.fails").exists():
    sys.exit("on purpose")
if Path(f"{name}.hangs").exists():
    Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)
print('{"figure": 7}')
"""


@pytest.fixture
def chores(monkeypatch):
    monkeypatch.setattr(steps, "_SECONDS_TO_STOP", 3)
    monkeypatch.setattr(steps, "_SECONDS_TO_START", 1)
    Path("chore.py").write_text(CHORE)

    def run(seconds=None):
        Path("order").write_text("")
        journal = Journal(Path("work"))
        plan = [Step(name, ["chore", name], json.loads, resumes=False) for name in "abc"]
        journal.run(plan, seconds and time.monotonic() + seconds)
        return Path("order").read_text().split(), [journal.status(name) for name in "abc"]

    return run


@pytest.mark.slow
def test_a_failure_stops_nothing_and_is_tried_again_after_the_rest(chores):
    Path("a.fails").touch()
    Path("c.hangs").touch()
    assert chores(seconds=8) == (["a", "b", "c"], ["failed", "done", "stopped"])
    assert "on purpose" in Journal(Path("work")).log("a").read_text()
    child = int(Path("child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE

    for name in ("a.fails", "c.hangs"):
        Path(name).unlink()
    assert chores() == (["c", "a"], ["done"] * 3)
    assert Journal(Path("work")).steps["b"]["figures"] == {"figure": 7}


@pytest.mark.slow
def test_a_step_that_never_fits_in_the_limit_makes_way(chores):
    Path("a.hangs").touch()
    assert [chores(seconds=5)[0] for _ in range(2)] == [["a"], ["a"]]
    assert chores(seconds=8)[0] == ["b", "c", "a"]


def make(*words):
    command = [
        "make",
        "--silent",
        f"--file={ROOT / 'Makefile'}",
        f"PYTHON={sys.executable}",
        *words,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_without_a_gpu_it_says_so_and_installs_nothing():
    done = make("gpu", "MINUTES=9", "OUT=some folder")
    assert done.returncode
    assert "finds no CUDA GPU" in done.stderr
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_rehearsal_goes_on_where_it_stopped_and_gives_the_docs_tables(real_data):
    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    out = Path("runs/gpu-small/out")

    def journal():
        return json.loads((out / "gpu.json").read_text())["steps"]

    assert "Run the same command again" in make("gpu-small", "MINUTES=2").stderr
    earlier = {name: step for name, step in journal().items() if step["status"] == "done"}
    assert "tests" in earlier
    done = make("gpu-small")
    assert done.returncode == 0, done.stderr + (out / "log.txt").read_text()
    assert "Steps: 10 done." in done.stderr
    assert journal().items() >= earlier.items()
    assert len(list(out.iterdir())) == 10

    tables = gpu_docs.tables(out)
    assert tables["gpu"].count("| **") == 5
    for phrase in ("`cifar_gpu`", "mcs, as published", "acs, smooth", "ACS has the lowest error"):
        assert phrase in tables["gpu_results"]
    with pytest.raises(InputError, match="rehearsal"):
        gpu_docs.main(out)
