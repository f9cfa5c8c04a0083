"""The baseline on CIFAR-10: SHARE EPOCHS [--small], where SHARE is the part of an epoch to run.

It has abstain's ResNet-32 in torch's default memory layout, and torchvision's transforms.
"""

import json
import sys
from collections.abc import Callable

import joblib
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from abstain.data.public.cifar_files import read_records
from abstain.networks.backbones import ResNet
from benchmarks.plain import PlainMCS, quiet_trainer


class Images(Dataset):
    """As torchvision's CIFAR10 serves them, which cannot read the binary edition."""

    def __init__(self, records: Tensor, transform: Callable[[Image.Image], Tensor]) -> None:
        self.pixels = records[:, 1:].unflatten(1, (3, 32, 32)).permute(0, 2, 3, 1).numpy().copy()
        self.labels, self.transform = records[:, 0].tolist(), transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


class PlainResNet(ResNet):
    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(self.stem(images).relu_()).mean((2, 3))


def main(share: float, epochs: int, small: bool) -> None:
    records = torch.from_numpy(read_records(30))
    scaling = [transforms.ToTensor(), transforms.Normalize([0.49, 0.48, 0.45], [0.25] * 3)]
    augmenting = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    gpu = torch.cuda.is_available()

    def loader(rows: Tensor, training: bool) -> DataLoader:
        batches = int(share * -(-len(rows) // 1024))  # as Lightning counts a share
        return DataLoader(
            Images(rows[: 1024 * batches], transforms.Compose(augmenting * training + scaling)),
            batch_size=1024,
            shuffle=training,
            num_workers=min(8, joblib.cpu_count()),
            persistent_workers=True,
            pin_memory=gpu,
        )

    depth, width = (8, 2) if small else (32, 16)
    model = PlainMCS(PlainResNet((3, 32, 32), depth, width), 4 * width, classes=10, cost=0.1)
    quiet_trainer(epochs).fit(
        model, loader(records[:40_000], True), loader(records[40_000:50_000], False)
    )
    print(json.dumps({"seconds": model.seconds}))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), "--small" in sys.argv)
