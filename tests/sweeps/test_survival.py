"""Real sweep processes that are killed, interrupted, or started twice."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import joblib
import pytest

from tests.conftest import assert_same_numbers
from tests.sweeps.helpers import OWN_LOSSES, finished, processes_here, results, start, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc"),
]

# Two stacks of four, and four lone trials, since dropout does not stack.
GRID = """
grid:
  - {config: vehicle, method: [mcs, two_stage], cost: [0.1, 0.2], seed: 0..1}
  - {config: vehicle, model.backbone.dropout: 0.1, seed: 0..3}
"""
TWELVE = "sweep --config grid.yaml --trainer.max_epochs 12 --workers 2"


def epochs_saved():
    return sum(path.read_text().count("\n") - 1 for path in Path("sweep").glob("*/metrics.csv"))


def test_a_sweep_killed_three_times_gives_the_numbers_of_an_unbroken_one(cli):
    Path("grid.yaml").write_text(GRID)
    chance = random.Random(0)
    for epochs in sorted(chance.sample(range(1, 150), 3)):  # of 192
        process = start(f"{TWELVE} --sweep_dir sweep")
        until(lambda: epochs_saved() >= epochs, process)  # noqa: B023
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.communicate()
        until(lambda: not processes_here())
        assert len(finished()) < 12
    cli(f"{TWELVE} --sweep_dir sweep").ok()
    assert "8 of them in 2 stacks" in cli(f"{TWELVE} --sweep_dir unbroken").ok().err
    assert len(finished()) == 12
    for name in finished():
        assert_same_numbers(f"sweep/{name}", f"unbroken/{name}")


def test_two_sweeps_on_one_folder_run_no_trial_twice():
    Path("own.py").write_text(OWN_LOSSES)
    Path("hold").touch()
    command = (
        "sweep --sweep_dir sweep --config vehicle --method own.Slow seed=0..5 "
        "--trainer.max_epochs 3 --workers 1 --stack false"
    )
    both = [start(command), start(command)]
    until(lambda: len(list(Path().glob("held-*"))) == 2, both[0])
    Path("hold").unlink()
    for process in both:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert [row["status"] for row in results()] == ["finished"] * 6
    for log in Path("sweep/logs").glob("*.log"):
        assert log.read_text().count("Run folder") == 1
        assert "already" not in log.read_text()


def test_workers_share_the_cores_and_ctrl_c_leaves_no_process():
    Path("own.py").write_text(OWN_LOSSES)
    Path("hold").touch()
    del os.environ["OMP_NUM_THREADS"]
    os.environ["WANDB_MODE"] = "offline"  # its service is one more process
    process = start(
        "sweep --sweep_dir sweep --config vehicle --method own.Slow seed=0..3 "
        "--workers 2 --stack false"
    )
    until(lambda: len(list(Path().glob("held-*"))) == 2, process)
    os.killpg(process.pid, signal.SIGINT)
    Path("hold").unlink()
    _, errors = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in errors
    until(lambda: not processes_here())
    assert [row["status"] for row in results()] == ["pending"] * 4
    threads = [int(path.read_text()) for path in Path().glob("held-*")]
    assert threads == [max(1, joblib.cpu_count() // 2)] * 2
