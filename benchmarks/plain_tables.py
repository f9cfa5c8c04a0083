"""The baseline on a table: TABLE EPOCHS SEEDS COST...

Several trials run one after another in each of as many processes as there are cores.
"""

import json
import multiprocessing
import sys
from itertools import product
from pathlib import Path

import joblib
import pandas as pd
import torch
from lightning import seed_everything
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.plain import PlainMCS, quiet_trainer

_TABLES = Path(__file__).parents[1] / "abstain" / "data" / "tables"


def trial(name: str, epochs: int, seed: int, cost: float) -> dict[str, float]:
    seed_everything(seed, verbose=False)
    table = pd.read_csv(_TABLES / f"{name}.csv")
    target = torch.tensor(pd.factorize(table.pop("class"))[0])
    inputs, rows = torch.tensor(table.to_numpy("float32")), len(table)
    test, val, train = torch.randperm(rows).tensor_split([round(0.2 * rows), round(0.36 * rows)])
    inputs = (inputs - inputs[train].mean(0)) / inputs[train].std(0)

    def loader(chosen: torch.Tensor, training: bool = False) -> DataLoader:
        dataset = TensorDataset(inputs[chosen], target[chosen])
        return DataLoader(dataset, 128 if training else 1024, shuffle=training)

    backbone = nn.Sequential(nn.Linear(inputs.shape[1], 100), nn.ReLU())
    model, trainer = PlainMCS(backbone, 100, int(target.max()) + 1, cost), quiet_trainer(epochs)
    trainer.fit(model, loader(train, training=True), loader(val))
    model.load_state_dict(model.best)
    (tested,) = trainer.validate(model, loader(test), verbose=False)
    return {"seconds": model.seconds, "loss": tested["loss"]}


if __name__ == "__main__":
    name, epochs, seeds, *costs = sys.argv[1:]
    trials = list(product([name], [int(epochs)], range(int(seeds)), map(float, costs)))
    if len(trials) == 1:
        print(json.dumps(trial(*trials[0])))
    else:
        with multiprocessing.Pool(joblib.cpu_count(), torch.set_num_threads, [1]) as pool:
            pool.starmap(trial, trials, chunksize=1)
