"""The floor on CIFAR-10: steps on one ready batch.

It has abstain's network, precision and allocator settings, and no data, Lightning or validation.
"""

import json
import time
from argparse import ArgumentParser

import torch

from abstain.config.trainer import TRAINER_DEFAULTS
from abstain.networks.backbones import ResNet
from abstain.runtime.process import prepare_process
from abstain.training.trainer import make_trainer
from benchmarks.plain import PlainMCS


def main(images: int, warm_up: bool, compiled: bool, small: bool) -> None:
    prepare_process()
    trainer = make_trainer(TRAINER_DEFAULTS)
    device, steps = trainer.strategy.root_device, -(-images // 1024)
    depth, width = (8, 2) if small else (32, 16)
    model = PlainMCS(ResNet((3, 32, 32), depth, width), 4 * width, classes=10, cost=0.1).to(device)
    if compiled:
        model.network.compile()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-4, fused=True)
    inputs = torch.randn(1024, 3, 32, 32).to(device, memory_format=torch.channels_last)
    batch = [inputs, torch.randint(10, (1024,), device=device)]

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with trainer.precision_plugin.forward_context():
                loss = model.training_step(batch, 0)
            loss.backward()
            optimizer.step()
        loss.item()  # waits for a GPU

    if warm_up:
        train(3)
    started = time.monotonic()
    train(steps)
    print(json.dumps({"seconds": (time.monotonic() - started) * images / (1024 * steps)}))


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.bare_cifar", description=__doc__)
    parser.add_argument("images", type=int, help="how many to train on")
    parser.add_argument("--warm_up", action="store_true", help="take three untimed steps first")
    parser.add_argument("--compile", action="store_true", dest="compiled")
    parser.add_argument("--small", action="store_true", help="a tiny network")
    main(**vars(parser.parse_args()))
