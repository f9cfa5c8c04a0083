"""A lock between processes, which a killed holder does not keep."""

import errno
import os
import threading
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_MARKER_SUFFIX = ".held"
_REFRESH_SECONDS = 5.0
_EXPIRY_SECONDS = 60.0


class Lock:
    """Locks the file at `path` with `flock`, which the system releases when the process ends.

    Some network file systems have no `flock`. There the lock is a marker file beside `path`, which
    its holder touches every few seconds. A marker that is left untouched for a minute has expired.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = ExitStack()

    def acquire(self, blocking: bool = True) -> None:
        """Wait for the lock. Without `blocking`, raise `filelock.Timeout` if another holds it."""
        # filelock's own fallback never frees the lock of a process that was killed on another host.
        lock = FileLock(self._path, fallback_to_soft=False)
        try:
            self._held.enter_context(lock.acquire(blocking=blocking))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            self._acquire_marker(blocking)

    def release(self) -> None:
        self._held.close()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _acquire_marker(self, blocking: bool) -> None:
        marker = self._path.with_name(self._path.name + _MARKER_SUFFIX)
        # filelock advises its lease instead. But a lease expires only while a contender watches it,
        # so a requeued stack would wait out each of its many locks in turn.
        with warnings.catch_warnings(action="ignore"):
            lock = SoftFileLock(marker, lifetime=_EXPIRY_SECONDS)
        self._held.enter_context(lock.acquire(blocking=blocking))
        released = threading.Event()
        self._held.callback(released.set)
        threading.Thread(target=_keep_fresh, args=(marker, released), daemon=True).start()


def _keep_fresh(marker: Path, released: threading.Event) -> None:
    while not released.wait(_REFRESH_SECONDS):
        with suppress(OSError):  # a network file system may fail for a moment
            os.utime(marker)
