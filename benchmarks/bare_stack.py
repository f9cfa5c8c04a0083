"""The limit of a sweep on a table: its stacks in a bare loop, in one process a core.

It has abstain's matrix products, and validates each epoch. It imports no Lightning, has no `vmap`,
gives all trials the first one's rate and decay, and keeps and writes nothing.
"""

import multiprocessing
from functools import cache

import joblib
import torch
from torch import Tensor, nn

from abstain.losses.margins import margin
from abstain.runtime.process import prepare_process
from abstain.training.stack.batched import perceptron
from benchmarks.trials import Trial, grid_parser, read_splits, trials_of

# The largest stacks, as in abstain.sweeps.stacks, which would import Lightning.
_MAX_MEMBERS = 64
_MAX_MEMBERS_IN_SEARCH = 512


def train(trials: list[Trial]) -> Tensor:
    """Return each trial's least validation L0-1-c."""
    first, read = trials[0], cache(read_splits)
    splits = zip(*(read(each.table, each.seed) for each in trials), strict=True)
    (inputs, target), (val_inputs, val_target), _ = (
        map(torch.stack, zip(*each, strict=True)) for each in splits
    )
    val_inputs, cost = val_inputs.mT.contiguous(), torch.tensor([[each.cost] for each in trials])
    weights = []
    for shape in ((inputs.shape[-1], 100), (100, int(target.max()) + 2)):
        layers = [list(nn.Linear(*shape).parameters()) for _ in trials]
        weights += [nn.Parameter(torch.stack(each)) for each in zip(*layers, strict=True)]
    optimizer = torch.optim.Adam(weights, first.rate, weight_decay=first.decay, fused=True)
    schedule, least = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.9), torch.ones(len(trials))

    for _ in range(first.epochs):
        for rows in torch.randperm(target.shape[1]).split(128):
            outputs = perceptron(inputs.index_select(1, rows).mT.contiguous(), weights)
            margins, rejector = margin(outputs[..., :-1], target[:, rows]), outputs[..., -1]
            loss = (1 - margins).relu() * (1 + rejector).relu() + cost * (1 - 2 * rejector).relu()
            optimizer.zero_grad()
            loss.mean(1).sum().backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            outputs = perceptron(val_inputs, weights)
        wrong = (outputs[..., :-1].argmax(-1) != val_target).float()
        least = least.minimum(torch.where(outputs[..., -1] > 0, wrong, cost).mean(1))
    return least


if __name__ == "__main__":
    grid = grid_parser(__doc__).parse_args()
    trials = trials_of(grid)
    cores = joblib.cpu_count()
    max_members = _MAX_MEMBERS_IN_SEARCH if grid.search else _MAX_MEMBERS
    count = min(len(trials), cores * -(-len(trials) // (max_members * cores)))
    prepare_process()
    with multiprocessing.Pool(cores, torch.set_num_threads, [1]) as pool:
        pool.map(train, [trials[number::count] for number in range(count)], chunksize=1)
