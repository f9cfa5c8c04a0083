"""The scripts that set up a machine."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_only_torch_itself_comes_from_its_own_index():
    """Debian 12's pip rejects some of torch's dependencies there."""
    command = ["make", "--dry-run", "--always-make", "install", "TORCH_INDEX=index"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    from_index, from_pypi = [line for line in printed.splitlines() if "pip install" in line]
    assert "--no-deps" in from_index
    assert "--no-deps" not in from_pypi


def test_slurm_does_not_start_where_it_would_listen_beyond_loopback():
    programs = {
        "getent": "echo '192.0.2.1 STREAM runner'",
        "unshare": "exit 1",
        "munged": "true",
        "slurmctld": "touch started",
        "slurmd": "touch started",
    }
    Path("bin").mkdir()
    for name, code in programs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{code}\n")
        Path("bin", name).chmod(0o755)
    os.environ["PATH"] = f"{Path('bin').resolve()}:{os.environ['PATH']}"
    command = ["bash", ROOT / "tests/slurm-cluster", "start", "slurm"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 77, done.stderr  # by which the tests of Slurm skip
    assert not Path("started").exists()
