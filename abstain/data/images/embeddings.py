"""Embedding image files with a pretrained network."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from abstain.data.embeddings import Embedder
from abstain.networks.pretrained import Pretrained
from abstain.runtime.errors import InputError, first_sentence
from abstain.runtime.gpus import without_tf32
from abstain.runtime.messages import info
from abstain.tables.image_files import READER_VERSION, read_images

_BATCH_SIZE = 32


class ImageEmbedder(Embedder):
    samples = "images"

    def __init__(self, encoder: str, size: int, accelerator: str) -> None:
        super().__init__(accelerator)
        self.name = encoder
        self.size = size

    def key(self, items: Sequence[Path], fingerprints: bytes) -> bytes:
        return f"{self.name} {self.size} {READER_VERSION}".encode() + fingerprints

    @without_tf32()  # as on the CPU, where `predict` embeds images
    def compute(self, items: Sequence[Path]) -> Tensor:
        batches = torch.from_numpy(read_images(items, self.size)).split(_BATCH_SIZE)
        try:
            return torch.cat(
                [self._encoder.embed(batch.to(self.device)).cpu() for batch in batches]
            )
        except RuntimeError as error:
            raise InputError(
                f"{self.name} failed on images of {self.size} pixels ({first_sentence(error)}). "
                "Choose another --data.size."
            ) from None

    @cached_property
    def _encoder(self) -> Pretrained:
        info(f"Embedding the images with {self.name}, at {self.size} pixels.")
        encoder = Pretrained([3, self.size, self.size], self.name)
        return encoder.fetch().eval().to(self.device)
