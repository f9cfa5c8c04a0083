"""What a frozen encoder makes of images or texts, computed once and kept in the data folder."""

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
from abstain.runtime.messages import format_duration, info

_A_FILE, _LOG_SECONDS = 512, 20


class Embedder(ABC):
    """Embeds `samples`. A cache file is named after its content, so any run finds it again."""

    samples: str

    def __init__(self, accelerator: str) -> None:
        on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")

    @abstractmethod
    def key(self, items: Any, fingerprints: bytes) -> bytes:
        """Return all that decides these items' embeddings."""

    @abstractmethod
    def compute(self, items: Any) -> Tensor: ...

    def embed(self, items: Any, fingerprints: np.ndarray) -> Tensor:
        parts, logged = [], time.monotonic()
        with download_lock("embeddings"):
            for start in range(0, len(items), _A_FILE):
                began, chosen = time.monotonic(), slice(start, start + _A_FILE)
                parts.append(self._part(items[chosen], fingerprints[chosen]))
                now, left = time.monotonic(), len(items) - start - _A_FILE
                if now - logged > _LOG_SECONDS and left > 0:
                    logged, seconds = now, (now - began) * left / _A_FILE
                    info(
                        f"{left:,} of {len(items):,} {self.samples} left to embed: "
                        f"{format_duration(seconds)}"
                    )
        return torch.cat(parts)

    @torch.no_grad()
    def _part(self, items: Any, fingerprints: np.ndarray) -> Tensor:
        key = hashlib.sha256(self.key(items, fingerprints.tobytes())).hexdigest()
        file = data_folder() / "embeddings" / f"{key[:32]}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            return load(file.read_bytes())["embeddings"]
        part = self.compute(items)
        write_atomically(file, save({"embeddings": part.contiguous()}))
        return part
