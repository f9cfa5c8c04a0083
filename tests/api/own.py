"""A researcher's code. The tests run this text as `__main__` would, so it has no import path."""

import os
import signal

import torch
from lightning import Callback, LightningDataModule
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split

import abstain


class Squared(abstain.Surrogate):
    def __init__(self, cost: float, gap: float = 1.0):
        super().__init__(cost)
        self.gap = gap

    def forward(self, scores, rejector, target):
        predicting = (self.gap - abstain.margin(scores, target) + rejector).relu() ** 2
        return predicting + self.cost * (self.gap - 4 * (1 - self.cost) * rejector).relu() ** 2


class Remembering(abstain.Chow):
    """Has a head, a parameter and terms, and sums for each row the epochs that it has seen."""

    def build_state(self, sizes):
        self.head = nn.Linear(sizes.features, sizes.classes)
        self.scale = nn.Parameter(torch.ones(()))
        self.register_buffer("visits", torch.zeros(sizes.rows))
        self.register_buffer("belief", torch.ones(sizes.rows))

    def objective(self, output, batch):
        losses = F.cross_entropy(output.scores, batch.target, reduction="none")
        if self.training:
            self.visits[batch.index] += batch.epoch + 1
            self.belief[batch.index] = 0.5 * self.belief[batch.index] + (-losses.detach()).exp() / 2
        second = F.cross_entropy(self.scale * self.head(output.features), batch.target)
        self.log("epoch_number", batch.epoch)
        self.log("second", second)
        if batch.epoch >= 2:
            self.log("late", batch.progress)
        return (self.belief[batch.index] * losses).mean() + second


def blobs(rows=400):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(3, (rows,), generator=generator)
    return 2 * F.one_hot(target, 5) + torch.randn(rows, 5, generator=generator), target


class Blobs(LightningDataModule):
    def __init__(self, batch_size: int = 50):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.train, self.val, self.test = random_split(TensorDataset(*blobs()), [237, 82, 81])

    def train_dataloader(self):
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.test, self.batch_size)


def net(inputs=5, dropout=0.0):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Dropout(dropout))


class Kill(Callback):
    def __init__(self, epoch, number=signal.SIGKILL):
        self.epoch, self.number = epoch, number

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if (trainer.current_epoch, batch_idx, trainer.global_rank) == (self.epoch, 1, 0):
            os.kill(os.getpid(), self.number)
