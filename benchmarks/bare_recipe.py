"""The floor of a recipe's epoch: its network, loss and optimizer, stepping on one ready batch."""

import json
import sys
import time

from abstain.runtime.process import prepare_process
from abstain.training.parts import load_config, make_data
from abstain.training.setup import set_up
from abstain.training.trainer import make_trainer


def seconds_of_an_epoch(recipe: str) -> float:
    config = load_config(recipe, {})
    setup, trainer = set_up(config, make_data(config)), make_trainer(config["trainer"])
    loader, model = setup.data.train_dataloader(), setup.model
    batch, weights = next(iter(loader)), [x for x in model.parameters() if x.requires_grad]
    optimizer = setup.optimizers(weights, len(loader))["optimizer"]
    started = time.monotonic()
    for _ in range(len(loader)):
        with trainer.precision_plugin.forward_context():
            loss = model.surrogate.objective(model.network(batch.inputs), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return (time.monotonic() - started) * loader.drawn / (len(loader) * batch.size)


if __name__ == "__main__":
    prepare_process()
    print(json.dumps({"seconds": seconds_of_an_epoch(sys.argv[1])}))
