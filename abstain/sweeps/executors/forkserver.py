"""The fork server from which workers are forked, so that they skip ten seconds of start-up.

Workers cannot be forked from the sweep's process. It has used autograd and threads, and neither
survives a fork.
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
    """Start the fork server, and return the `Process` class that uses it.

    Call it early, so that the server imports torch at the same time as this process.
    """
    open_file_limit()  # raises the limit, before the server inherits it
    if sys.platform != "linux":  # Windows has no fork, and on macOS a fork cannot use the GPU
        return multiprocessing.get_context("spawn").Process
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(["abstain.sweeps.executors.preload"])
    # The server inherits the next two changes. It ignores Ctrl-C, which the sweep handles. And with
    # PYTHONSAFEPATH, a user's `random.py` in the working folder cannot hide the real module.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    environment = dict(os.environ)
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
    """Make the fork server exit as soon as the sweep does, even during the imports in this block.

    Otherwise the server would finish its imports and take a second to unload them. A caller that
    reads the sweep's output would have to wait for that.
    """
    parent = int(os.environ.get(_PARENT, os.getppid()))
    done = threading.Event()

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
