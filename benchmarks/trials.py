"""The trials of a sweep on a table, and their data, for the baselines."""

from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

_TABLES = Path(__file__).parents[1] / "abstain" / "data" / "tables"
RATES = (1e-4, 1e-1)  # the logarithmic ranges of a search
DECAYS = (1e-6, 1e-2)


class Trial(NamedTuple):
    table: str
    epochs: int
    seed: int
    cost: float
    rate: float
    decay: float


def grid_parser(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("table")
    parser.add_argument("epochs", type=int)
    parser.add_argument("seeds", type=int)
    parser.add_argument("costs", type=float, nargs="+")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.01])
    parser.add_argument("--decays", type=float, nargs="+", default=[1e-4])
    parser.add_argument("--search", type=int, help="draw so many pairs of a rate and a decay")
    return parser


def trials_of(grid: Namespace) -> list[Trial]:
    settings = _drawn(grid.search) if grid.search else list(product(grid.rates, grid.decays))
    points = product(range(grid.seeds), grid.costs, settings)
    return [Trial(grid.table, grid.epochs, seed, cost, *setting) for seed, cost, setting in points]


def _drawn(count: int) -> list[tuple[float, float]]:
    """Return quasi-random pairs of a rate and a decay."""
    low, high = torch.tensor([RATES, DECAYS]).log().T
    shares = torch.quasirandom.SobolEngine(2, scramble=True, seed=0).draw(count)
    return [(rate, decay) for rate, decay in (low + shares * (high - low)).exp().tolist()]


def read_splits(table: str, seed: int) -> list[tuple[Tensor, Tensor]]:
    """Return the standardised inputs and the targets for training, validation and testing."""
    frame = pd.read_csv(_TABLES / f"{table}.csv")
    target = torch.tensor(pd.factorize(frame.pop("class"))[0])
    inputs, rows = torch.tensor(frame.to_numpy("float32")), len(frame)
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    test, val, train = order.tensor_split([round(0.2 * rows), round(0.36 * rows)])
    inputs = (inputs - inputs[train].mean(0)) / inputs[train].std(0)
    return [(inputs[chosen], target[chosen]) for chosen in (train, val, test)]
