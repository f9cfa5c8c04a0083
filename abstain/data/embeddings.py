"""Embeddings of images or texts by a frozen encoder, cached in the data folder."""

import hashlib
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from abstain.data.cache import data_folder, download_lock
from abstain.runtime.files import write_atomically
from abstain.runtime.gpus import hide_unusable_gpus
from abstain.runtime.messages import format_duration, info

_ITEMS_PER_FILE = 512
_LOG_SECONDS = 20


class Embedder(ABC):
    """Computes embeddings in chunks, and caches each chunk in a file.

    A file is named after a hash of its inputs, so any run can reuse it. `samples` is the word for
    the items in progress messages, such as "images".
    """

    samples: str

    def __init__(self, accelerator: str) -> None:
        hide_unusable_gpus()
        on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")

    @abstractmethod
    def key(self, items: Any, fingerprints: bytes) -> bytes:
        """Return the cache key: bytes that identify everything these embeddings depend on."""

    @abstractmethod
    def compute(self, items: Any) -> Tensor: ...

    def embed(self, items: Any, fingerprints: np.ndarray) -> Tensor:
        """Return the embeddings of `items`, from the cache where possible, given their hashes."""
        parts = []
        last_logged = time.monotonic()
        with download_lock("embeddings"):
            for start in range(0, len(items), _ITEMS_PER_FILE):
                began = time.monotonic()
                chunk = slice(start, start + _ITEMS_PER_FILE)
                parts.append(self._embed_chunk(items[chunk], fingerprints[chunk]))
                now = time.monotonic()
                remaining = len(items) - start - _ITEMS_PER_FILE
                if now - last_logged > _LOG_SECONDS and remaining > 0:
                    last_logged = now
                    seconds = (now - began) * remaining / _ITEMS_PER_FILE
                    info(
                        f"{remaining:,} of {len(items):,} {self.samples} left to embed: "
                        f"{format_duration(seconds)}"
                    )
        return torch.cat(parts)

    @torch.no_grad()
    def _embed_chunk(self, items: Any, fingerprints: np.ndarray) -> Tensor:
        key = hashlib.sha256(self.key(items, fingerprints.tobytes())).hexdigest()
        file = data_folder() / "embeddings" / f"{key[:32]}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            return load(file.read_bytes())["embeddings"]
        part = self.compute(items)
        write_atomically(file, save({"embeddings": part.contiguous()}))
        return part
