"""Recognising files and rows that a model has seen."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def fingerprints(inputs: Iterable[np.ndarray]) -> np.ndarray:
    """Return a 64-bit hash of each sample."""
    hashes = (hashlib.blake2b(sample.tobytes(), digest_size=8).digest() for sample in inputs)
    return np.frombuffer(bytearray().join(hashes), dtype="<i8")


def with_amounts(hashes: np.ndarray, amounts: np.ndarray | None) -> np.ndarray:
    """Mix any amounts into the rows' hashes. They tell apart rows whose scores are equal."""
    return hashes if amounts is None else hashes ^ fingerprints(amounts.astype(np.float64))


def is_repeat(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose group already occurred in an earlier row."""
    repeat = np.ones(len(groups), bool)
    repeat[np.unique(groups, return_index=True)[1]] = False
    return repeat


def is_last(keys: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose key occurs in no later row."""
    return ~is_repeat(keys[::-1])[::-1]


def file_checksum(paths: Iterable[Path]) -> str:
    """Return one SHA-256 checksum for the contents of all these files, in this order."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def share_with_an_equal(hashes: np.ndarray) -> float:
    """Return the share of the rows that equal another of them.

    It estimates the chance that one more row would equal one of these (Good and Turing).
    """
    single = (np.unique(hashes, return_counts=True)[1] == 1).sum()
    return float(1 - single / len(hashes)) if len(hashes) else 0.0
