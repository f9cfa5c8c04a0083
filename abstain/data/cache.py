"""The data folder, and downloads into it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from abstain.runtime.errors import InputError
from abstain.runtime.locks import Lock


def data_folder() -> Path:
    """Return the folder for downloads and caches: $ABSTAIN_DATA, or else the user's cache."""
    return Path(os.environ.get("ABSTAIN_DATA") or user_cache_path("abstain")).expanduser()


@contextmanager
def download_lock(name: str) -> Iterator[None]:
    """Wait until no other process is fetching this data set, and keep them out meanwhile."""
    lock = Lock(data_folder() / f".{name}.lock")
    try:
        data_folder().mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"cannot write {name} to the data folder {data_folder()}: {error.strerror}. "
            "Set ABSTAIN_DATA to a folder that you can write to."
        ) from None
    try:
        yield
    finally:
        lock.release()


def download(url: str, md5: str, path: Path, timeout: float) -> None:
    """Download a file. If it is incomplete or its MD5 differs, raise OSError and leave no file."""
    import pooch

    fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=timeout)
    try:
        pooch.retrieve(url, f"md5:{md5}", path.name, path.parent, downloader=fetch)
    except ValueError:
        raise OSError("what arrived is not the publisher's file") from None
