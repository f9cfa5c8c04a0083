"""Finds or downloads CIFAR-10's binary or Python version, and verifies its official checksums."""

import hashlib
import io
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from abstain.data.cache import data_folder, download, download_lock
from abstain.runtime.errors import InputError, first_sentence
from abstain.runtime.files import write_atomically

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
ARCHIVE_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
BINARY = "cifar-10-batches-bin"
PYTHON = "cifar-10-batches-py"
ARCHIVES = ("cifar-10-binary.tar.gz", "cifar-10-python.tar.gz")
# Checksums of the binary version's files. The Python version is converted before it is checked.
MD5 = {
    "data_batch_1": "5dd7e06a14cb22eb9f671a540d1b7c25",
    "data_batch_2": "5ea93a67294ea407fff1d09f752e9692",
    "data_batch_3": "942cd6a4bcdd0dd3c604fbe906cb4421",
    "data_batch_4": "ae636b3ba5c66a11e91e8cb52e771fcb",
    "data_batch_5": "53f37980c15c3d472c316c40844f3f0d",
    "test_batch": "803d5f7f4d78ea53de84dbe85f74fb6d",
}


def read_records(timeout: float) -> np.ndarray:
    """Return every image as one label byte and 3·32·32 pixels, in the publisher's order."""
    if not _complete_version():
        with download_lock("cifar10"):
            if not _complete_version():
                _unpack(_archive(timeout))
    batches = [_records(path.name, path.read_bytes(), path) for path in _complete_version()]
    return np.frombuffer(bytearray().join(batches), np.uint8).reshape(-1, 1 + 3 * 32 * 32)


def _versions() -> list[list[Path]]:
    binary = [data_folder() / BINARY / f"{name}.bin" for name in MD5]
    return [binary, [data_folder() / PYTHON / name for name in MD5]]


def _complete_version() -> list[Path]:
    """Return the files of the first version that is completely on disk, or an empty list."""
    return next((paths for paths in _versions() if all(map(Path.is_file, paths))), [])


def _archive(timeout: float) -> Path:
    """Return the path of an archive in the data folder, downloading one if there is none."""
    archives = [data_folder() / name for name in ARCHIVES]
    for archive in archives:
        if archive.is_file():
            return archive
    try:
        download(URL, ARCHIVE_MD5, archives[0], timeout)
    except OSError as error:
        missing = [
            p for paths in _versions() for p in paths if p.parent.is_dir() and not p.is_file()
        ]
        problem = f"{missing[0]} is missing" if missing else "CIFAR-10 is not in the data folder"
        raise InputError(
            f"{problem}, and the download failed ({first_sentence(error)}). "
            f"Fetch {URL} and put it at {archives[0]}, or set ABSTAIN_DATA to a folder that "
            f"holds {BINARY} or {PYTHON}."
        ) from None
    return archives[0]


def _unpack(archive: Path) -> None:
    """Extract an archive as the binary version.

    Only members with known names are read, and the archive cannot choose where they are written.
    """
    try:
        with tarfile.open(archive) as members:
            for member in members:
                name = PurePosixPath(member.name)
                if name.stem not in MD5:
                    continue
                if file := members.extractfile(member):
                    records = _records(name.name, file.read(), archive)
                    write_atomically(data_folder() / BINARY / f"{name.stem}.bin", records)
    except (tarfile.TarError, EOFError, zlib.error):
        raise _corrupt(archive) from None
    if not _complete_version():
        raise _corrupt(archive)


def _records(name: str, content: bytes, source: Path) -> bytes:
    """Return a file's content in the binary version's format, after verifying its checksum."""
    if not name.endswith(".bin"):
        try:
            batch = _ArraysOnly(io.BytesIO(content), encoding="bytes").load()
            content = np.column_stack([np.uint8(batch[b"labels"]), batch[b"data"]]).tobytes()
        except Exception:  # a damaged pickle can raise nearly anything
            raise _corrupt(source) from None
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5[name.removesuffix(".bin")]:
        raise _corrupt(source)
    return content


def _corrupt(path: Path) -> InputError:
    return InputError(
        f"{path} is corrupt: it is not what CIFAR-10's publisher ships. "
        f"Delete it and run the command again, or replace it from {URL}."
    )


class _ArraysOnly(pickle.Unpickler):
    """Reads the python version's pickles, and lets them call only NumPy's constructors."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in (
            "numpy.ndarray",
            "numpy.dtype",
            "numpy._core.multiarray._reconstruct",
        ):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in CIFAR-10")
        return super().find_class(module, name)
