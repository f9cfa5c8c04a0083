"""A small convnet on MNIST from a user's DataModule, by `abstain.fit` or in plain Lightning."""

import json
import sys

from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split
from torchvision.datasets import MNIST
from torchvision.transforms import ToTensor

import abstain
from abstain.data.cache import data_folder
from benchmarks.plain import PlainMCS, quiet_trainer

_FEATURES = 32 * 7 * 7


class Digits(LightningDataModule):
    """As Lightning's own guides would write it, with a transform for each image."""

    num_classes = 10

    def prepare_data(self) -> None:
        MNIST(data_folder(), download=True)

    def setup(self, stage: str) -> None:
        self.train, self.val = random_split(self._images(train=True), [55_000, 5_000])
        self.test = self._images(train=False)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, batch_size=128, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, batch_size=128)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test, batch_size=128)

    def _images(self, train: bool) -> Dataset:
        return MNIST(data_folder(), train, transform=ToTensor())


def convnet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
    )


def main(side: str, epochs: int) -> float:
    """Return the seconds of training. Neither side tunes the process, as `abstain fit` would."""
    if side == "plain":
        model = PlainMCS(convnet(), _FEATURES, classes=10, cost=0.2)
        quiet_trainer(epochs).fit(model, datamodule=Digits())
        return model.seconds
    overrides = {"trainer.max_epochs": epochs}  # the config has the optimizer of `PlainMCS`
    run = abstain.fit("vehicle", backbone=convnet(), data=Digits(), overrides=overrides)
    return float(run.result["seconds"])


if __name__ == "__main__":
    print(json.dumps({"seconds": main(sys.argv[1], int(sys.argv[2]))}))
