"""What a frozen encoder makes of image files, computed once and kept in the data folder."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from abstain.data.cache import data_folder, download_lock
from abstain.data.images.files import read_images
from abstain.models.pretrained import Pretrained
from abstain.runtime.errors import InputError, first_sentence
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import format_duration, info

_A_FILE, _AT_ONCE, _LOG_SECONDS = 512, 32, 20


class Embedder:
    """Embeds image files. A cache file is named after its images, so any run finds it again."""

    def __init__(self, encoder: str, size: int, accelerator: str) -> None:
        self.name, self.size = encoder, size
        on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")

    def embed(self, paths: Sequence[Path], fingerprints: np.ndarray) -> Tensor:
        parts, logged = [], time.monotonic()
        with download_lock("embeddings"):
            for start in range(0, len(paths), _A_FILE):
                began, chosen = time.monotonic(), slice(start, start + _A_FILE)
                parts.append(self._part(paths[chosen], fingerprints[chosen]))
                now, left = time.monotonic(), len(paths) - start - _A_FILE
                if now - logged > _LOG_SECONDS and left > 0:
                    logged, seconds = now, (now - began) * left / _A_FILE
                    info(
                        f"{left:,} of {len(paths):,} images left to embed: "
                        f"{format_duration(seconds)}"
                    )
        return torch.cat(parts)

    @cached_property
    def _encoder(self) -> Pretrained:
        info(f"Embedding the images with {self.name}, at {self.size} pixels.")
        encoder = Pretrained([3, self.size, self.size], self.name)
        return encoder.fetch().eval().to(self.device)

    @torch.no_grad()
    def _part(self, paths: Sequence[Path], fingerprints: np.ndarray) -> Tensor:
        key = hashlib.sha256(f"{self.name} {self.size}".encode() + fingerprints.tobytes())
        if any(path.suffix.lower() in (".tif", ".tiff") for path in paths):
            key.update(b"32 bits")  # release 0.1.0 has cached such images as black
        file = data_folder() / "embeddings" / f"{key.hexdigest()[:32]}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            return load(file.read_bytes())["embeddings"]
        batches = torch.from_numpy(read_images(paths, self.size)).split(_AT_ONCE)
        try:
            part = torch.cat([self._encoder(each.to(self.device) / 255).cpu() for each in batches])
        except RuntimeError as error:
            raise InputError(
                f"{self.name} failed on images of {self.size} pixels ({first_sentence(error)}). "
                "Choose another --data.size."
            ) from None
        write_atomically(file, save({"embeddings": part.contiguous()}))
        return part
