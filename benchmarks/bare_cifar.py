"""The floor on CIFAR-10: IMAGES, the number to train on, in steps on one ready batch.

It has abstain's network, precision and allocator settings, and no data, Lightning or validation.
"""

import json
import sys
import time

import torch

from abstain.models.backbones import ResNet
from abstain.training.process import prepare_process
from abstain.training.trainers import TRAINER_DEFAULTS, make_trainer
from benchmarks.plain import PlainMCS


def main(images: int) -> None:
    prepare_process()
    trainer = make_trainer(TRAINER_DEFAULTS)
    device, steps = trainer.strategy.root_device, -(-images // 1024)
    model = PlainMCS(ResNet((3, 32, 32)), features=64, classes=10, cost=0.1).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-4, fused=True)
    inputs = torch.randn(1024, 3, 32, 32).to(device, memory_format=torch.channels_last)
    batch = [inputs, torch.randint(10, (1024,), device=device)]

    started = time.monotonic()
    for _ in range(steps):
        optimiser.zero_grad()
        with trainer.precision_plugin.forward_context():
            loss = model.training_step(batch, 0)
        loss.backward()
        optimiser.step()
    loss.item()  # waits for a GPU
    print(json.dumps({"seconds": (time.monotonic() - started) * images / (1024 * steps)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
