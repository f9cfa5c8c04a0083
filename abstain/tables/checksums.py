"""Recognising files and rows that a model has seen."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def fingerprints(inputs: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each sample."""
    hashes = (hashlib.blake2b(sample.tobytes(), digest_size=8).digest() for sample in inputs)
    return np.frombuffer(bytearray().join(hashes), dtype="<i8")


def is_repeat(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose group already occurred in an earlier row."""
    repeat = np.ones(len(groups), bool)
    repeat[np.unique(groups, return_index=True)[1]] = False
    return repeat


def file_checksum(paths: Iterable[Path]) -> str:
    """Return one SHA-256 checksum for the contents of all these files, in this order."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
