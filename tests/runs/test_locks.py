"""Locks on a file system without `flock`, as some Lustre mounts are."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from abstain.runs.sweep_folder import SweepFolder
from abstain.runs.writer import lock_run
from abstain.runtime import locks
from abstain.runtime.errors import InputError

KILLED_ON_ANOTHER_HOST = """
import errno, fcntl, os, signal, socket
from pathlib import Path

def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
socket.gethostname = lambda: "another-node"

from abstain.runs.sweep_folder import SweepFolder
from abstain.runs.writer import lock_run

with lock_run(Path("run")), SweepFolder(Path("sweep")).locked():
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def _without_flock(monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)


def leave_untouched(seconds):
    then = time.time() - seconds
    for path in Path().rglob("*"):
        os.utime(path, (then, then))


def assert_locked():
    with pytest.raises(InputError, match="another process"), lock_run(Path("run")):
        pass


@pytest.mark.slow
def test_the_locks_of_a_process_that_was_killed_on_another_host_expire():
    assert subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_HOST]).returncode == -9
    leave_untouched(30)
    assert_locked()
    leave_untouched(90)
    with lock_run(Path("run")), SweepFolder(Path("sweep")).locked(blocking=False):
        assert_locked()


def test_a_live_holder_keeps_its_lock(monkeypatch):
    monkeypatch.setattr(locks, "_REFRESH_SECONDS", 0.01)
    with lock_run(Path("run")):
        leave_untouched(90)
        for _ in range(3000):
            if Path("run/.lock.held").stat().st_mtime > time.time() - 60:
                break
            time.sleep(0.01)
        assert_locked()
    with lock_run(Path("run")):
        pass


def test_the_lock_file_of_a_folder_that_was_copied_here_locks_nothing():
    Path("run").mkdir()
    Path("run/.lock").touch()
    with lock_run(Path("run")):
        assert_locked()
