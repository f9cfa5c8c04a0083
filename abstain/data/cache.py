"""The data folder, and downloads into it."""

import os
import shutil
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from abstain.errors import InputError
from abstain.files import replacing


def data_folder() -> Path:
    return Path(os.environ.get("ABSTAIN_DATA") or user_cache_path("abstain")).expanduser()


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Wait until no other process is fetching this data set, and keep them out meanwhile."""
    lock = FileLock(data_folder() / f".{name}.lock")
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


def download(url: str, path: Path, timeout: float) -> None:
    """Raise OSError or HTTPException, and leave no file, unless all of it arrives."""
    with urllib.request.urlopen(url, timeout=timeout) as response, replacing(path) as file:
        size = int(response.headers.get("Content-Length", 0))
        with tqdm.wrapattr(response, "read", size or None, desc=path.name, disable=None) as source:
            shutil.copyfileobj(source, file)
        if file.tell() < size:
            raise OSError(f"it broke off after {file.tell():,} of {size:,} bytes")
