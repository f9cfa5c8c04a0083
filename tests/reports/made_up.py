"""Entries with given test figures and no folder, for tables that no short training would give."""

from pathlib import Path

from abstain.decisions.costs import Costs
from abstain.reports.entries import Entry
from abstain.reports.rows import make_blocks, make_rows
from abstain.runs.run import Run


def entries_of(data, method, losses, *, cost=0.2, source=None, sizes=(60, 20, 20), **settings):
    """An entry for each seed's test loss. Each seed has a split of its own, with these sizes."""
    shared = {"data": data, "method": method, "cost": cost, **settings}
    entries = []
    for seed, loss in enumerate(losses):
        result = {"seed": seed, "departures": [], "epochs": 0}
        for split, samples in zip(("train", "val", "test"), sizes, strict=True):
            result[split] = {"samples": samples, "abstention_loss": float(loss)}
        config = shared | {"seed": seed}
        entry = Entry(Run(Path()), data, source or data, config, "finished", Costs(cost))
        entry.result = result
        entry.test_set = f"{data} {seed}"
        entries.append(entry)
    return entries


def blocks_of(losses):
    """From a mapping of (data set, method) to each seed's loss."""
    entries = [entry for key, values in losses.items() for entry in entries_of(*key, values)]
    return make_blocks(make_rows(entries))
