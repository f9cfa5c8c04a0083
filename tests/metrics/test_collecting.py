"""What a run collects at each step is joined early, and equals what a plain list would give."""

import gc

import pytest
import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import abstain
from abstain.metrics.collecting import Collector

BATCHES = 300


@pytest.mark.parametrize("count", [1, 15, 16, 17, 255, 256, 257, 4100])
def test_the_parts_stay_whole_and_in_order(count):
    parts = [torch.arange(number, number + number % 3) for number in range(count)]
    collector = Collector(torch.cat)
    for part in parts:
        collector.add(part)
    assert len(collector) == count
    assert torch.equal(collector.joined(), torch.cat(parts))


class ManyBatches(LightningDataModule):
    num_classes = 2

    def loader(self, seed):
        inputs = torch.randn(2 * BATCHES, 3, generator=torch.Generator().manual_seed(seed))
        return DataLoader(TensorDataset(inputs, (inputs[:, 0] > 0).long()), batch_size=2)

    def train_dataloader(self):
        return self.loader(0)

    def val_dataloader(self):
        return self.loader(1)

    def test_dataloader(self):
        return self.loader(2)


def test_the_number_of_live_tensors_does_not_grow_with_the_steps():
    calls, counts = [], []

    class Counting(nn.Linear):
        def forward(self, inputs):
            calls.append(None)
            if len(calls) % 140 == 10:
                counts.append(sum(type(x) is torch.Tensor for x in gc.get_objects()))
            return super().forward(inputs)

    gc.collect()
    one_epoch = {"trainer.max_epochs": 1}
    abstain.fit(backbone=Counting(3, 4), data=ManyBatches(), cost=0.2, overrides=one_epoch)
    assert len(calls) >= 4 * BATCHES  # training, validation, and then both held-out splits
    # A list would keep four tensors or more for each batch.
    assert max(counts) - counts[0] < 2 * BATCHES
