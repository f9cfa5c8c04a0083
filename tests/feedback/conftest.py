"""A run from scores in a world whose truth is known, and the files that come back from it."""

import numpy as np
import pytest

import abstain
from benchmarks.world import Scenario

WORLD = Scenario(prior=0.2)
GROUPED = Scenario(largest_group=20)


def cases(rows, seed, world=WORLD, flipped=0.0):
    return world.draw(np.random.default_rng(seed), rows, flipped)


def saved(table, name="new.csv"):
    table.to_csv(name, index=False)
    return name


def fit(table, run="run", **data):
    keys = {"path": saved(table, f"{run}.csv"), "target": "label", "scores": "p_bad"} | data
    overrides = {f"data.{key}": value for key, value in keys.items()}
    return abstain.fit("scores", cost=0.15, run_dir=run, overrides=overrides)


def audited(table, share, run="run", certified=False):
    """Return the table as the docs prescribe: with labels on the reviewed and the audited rows."""
    decided = abstain.load(run, certified).predict(table, audit=share, seed=0)
    table = table.join(decided[["abstain", "audit", "rule"]])
    return table.assign(label=table["label"].where(table["abstain"] | table["audit"]))


@pytest.fixture
def run():
    return fit(cases(3000, seed=0))
