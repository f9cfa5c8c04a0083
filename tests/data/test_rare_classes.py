"""A split of a user's data leaves every class a training row."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import abstain
from abstain.data.splits import split_rows
from abstain.data.tabular.table import Table
from abstain.runs.run import Run
from abstain.tables.splits import stratified
from abstain.training import parts

LONG_TAIL = torch.cat([torch.arange(100) % 2, torch.arange(2, 22)])


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("seed", range(3))
def test_classes_that_lead_no_group_are_trained_on(folds, seed):
    groups = np.arange(120) % 40
    targets = np.where(np.arange(120) < 100, groups % 2, LONG_TAIL)
    scheme = Table(seed, "any.csv", "label", folds=folds).scheme
    test, pairs = stratified(scheme, targets, groups)
    trained = np.any([train for train, _ in pairs], axis=0)
    assert set(targets[trained]) == set(range(22))
    assert not set(groups[trained]) & set(groups[test])


def fit_long_tail():
    data = TensorDataset(torch.arange(240.0).view(120, 2), LONG_TAIL)
    return abstain.fit(data=data, cost=0.2, run_dir="run", overrides={"trainer.max_epochs": 1})


def test_a_dataset_trains_on_every_class_and_its_run_reopens():
    run = fit_long_tail()
    split = Run(Path("run")).split()
    assert set(LONG_TAIL[split["train"]].tolist()) == set(range(22))
    assert sorted(np.concatenate(list(split.values()))) == list(range(120))
    assert abstain.test(run).result["test"]["samples"] == len(split["test"])


def test_a_run_that_stored_no_split_gets_the_random_one_again(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(parts, "lacks_stored_split", lambda _: True)
        run = fit_long_tail()
    Path("run/split.safetensors").unlink()
    random_split = split_rows(120, 0, 0.2, 0.2)
    assert len(LONG_TAIL[random_split.train].unique()) < 22
    assert abstain.test(run).result["test"]["samples"] == len(random_split.test)
