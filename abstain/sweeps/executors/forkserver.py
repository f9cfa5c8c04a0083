"""The process from which jobs are forked, so that each starts in a moment, not in ten seconds.

The sweep's own process will not do: it has used autograd and threads, which no fork survives.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from abstain.runtime.process import open_file_limit

_PARENT = "ABSTAIN_SWEEP_PID"


@cache
def process_class() -> Any:
    """Start the server, and return the class of its processes.

    Call it early: the server then loads torch while this process does.
    """
    open_file_limit()  # before the server inherits it
    if sys.platform != "linux":  # Windows has no fork, and on macOS a fork cannot use the GPU
        return multiprocessing.get_context("spawn").Process
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(["abstain.sweeps.executors.preload"])
    # The server inherits these: Ctrl-C is for the sweep to handle, and a user's `random.py` in the
    # working folder must not hide the real one.
    handler, environment = signal.signal(signal.SIGINT, signal.SIG_IGN), dict(os.environ)
    os.environ |= {"PYTHONSAFEPATH": "1", _PARENT: str(os.getpid())}
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
    return multiprocessing.get_context("forkserver").Process


@contextmanager
def ending_with_sweep() -> Iterator[None]:
    """End the server at once with the sweep, whose output a caller would else wait for.

    Left alone, it would finish its imports first, and then take a second to unload them.
    """
    parent, done = int(os.environ.get(_PARENT, os.getppid())), threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            if os.getppid() != parent:
                os._exit(0)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()  # no thread may be left when the server forks
    server = os.getpid()
    atexit.register(lambda: os.getpid() == server and os._exit(0))
