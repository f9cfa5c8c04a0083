"""Recognising rows that a model has seen, without keeping the rows."""

import hashlib
from collections.abc import Iterable

import numpy as np


def fingerprints(inputs: Iterable[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each sample."""
    hashes = (hashlib.blake2b(each.tobytes(), digest_size=8).digest() for each in inputs)
    return np.frombuffer(bytearray().join(hashes), dtype="<i8")
