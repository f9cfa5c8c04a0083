"""The baseline on a table. Several trials run in turn in each of one process a core."""

import json
import multiprocessing
import time
from functools import partial

import joblib
import torch
from lightning import seed_everything
from lightning.pytorch.loggers import WandbLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.plain import PlainMCS, quiet_trainer
from benchmarks.trials import Trial, grid_parser, read_splits, trials_of


def train(trial: Trial, tracked: bool = False) -> dict[str, float]:
    seed_everything(trial.seed, verbose=False)
    (inputs, target), *held_out = read_splits(trial.table, trial.seed)
    val, test = (DataLoader(TensorDataset(*each), 1024) for each in held_out)
    backbone = nn.Sequential(nn.Linear(inputs.shape[1], 100), nn.ReLU())
    model = PlainMCS(backbone, 100, int(target.max()) + 1, trial.cost, trial.rate, trial.decay)
    trainer = quiet_trainer(trial.epochs, logger := tracked and WandbLogger())
    trainer.fit(model, DataLoader(TensorDataset(inputs, target), 128, shuffle=True), val)
    model.load_state_dict(model.best)
    (tested,) = trainer.validate(model, test, verbose=False)
    if logger:
        logger.experiment.finish()
    return {"seconds": model.seconds, "loss": tested["loss"]}


def timed(trial: Trial, tracked: bool) -> float:
    started = time.monotonic()
    train(trial, tracked)
    return time.monotonic() - started


def sweep(trials: list[Trial], each_core: int, tracked: bool) -> dict[str, float]:
    """Train an evenly spread sample, and estimate how many seconds the other trials would add."""
    cores = joblib.cpu_count()
    size = min(len(trials), each_core * cores or len(trials))
    sample = [trials[len(trials) * number // size] for number in range(size)]
    with multiprocessing.Pool(cores, torch.set_num_threads, [1]) as pool:
        seconds = pool.map(partial(timed, tracked=tracked), sample, chunksize=1)
    warm = seconds[cores:] or seconds  # each process's first trial also starts it up
    return {"skipped": sum(warm) / len(warm) * (len(trials) - size) / cores}


if __name__ == "__main__":
    parser = grid_parser(__doc__)
    parser.add_argument("--each_core", type=int, default=0, help="train only so many trials a core")
    parser.add_argument("--wandb", action="store_true")
    given = parser.parse_args()
    first, *more = trials = trials_of(given)
    print(json.dumps(sweep(trials, given.each_core, given.wandb) if more else train(first)))
