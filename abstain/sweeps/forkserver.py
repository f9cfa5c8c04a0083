"""The process from which jobs are forked, so that each starts in a moment, not in ten seconds.

The sweep's own process will not do: it has used autograd and threads, which no fork survives.
"""

import atexit
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def process_maker() -> Any:
    """Call it early: the server then loads torch while this process does."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn").Process
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["abstain.sweeps.preload"])
    # The server inherits both: Ctrl-C is for the sweep to handle, and a user's `random.py` in the
    # working folder must not hide the real one.
    handler, environment = signal.signal(signal.SIGINT, signal.SIG_IGN), dict(os.environ)
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)
        if "PYTHONSAFEPATH" not in environment:
            del os.environ["PYTHONSAFEPATH"]
    atexit.register(_kill, getattr(forkserver._forkserver, "_forkserver_pid", None))
    return multiprocessing.get_context("forkserver").Process


def _kill(server: int | None) -> None:
    """Left alone, it would finish its imports before it noticed that the sweep has ended."""
    with suppress(OSError):
        if server and os.waitpid(server, os.WNOHANG) == (0, 0):
            os.kill(server, signal.SIGKILL)
            os.waitpid(server, 0)
