"""A table of any length, shaped like satimage."""

from collections.abc import Iterator

import torch
from torch import Tensor

from abstain.data.module import Corpus, DataModule
from abstain.data.splits import split_rows
from abstain.tables.schema import Schema


class Table(DataModule):
    small = True

    def __init__(self, seed: int, rows: int) -> None:
        super().__init__(seed, batch_size=128)
        self.rows = rows

    def load(self) -> Corpus:
        self.features = torch.randn(self.rows, 36, generator=torch.Generator().manual_seed(0))
        schema = Schema(list("abcdef"), [36], "float32", [0.0] * 36, [1.0] * 36)
        splits = split_rows(self.rows, self.seed, val_size=0.2, test_size=0.2)
        return Corpus("made up", self.features[:, :6].argmax(1), splits, schema, str(self.rows))

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return (self.features[rows] for rows in batches)
