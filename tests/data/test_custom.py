"""A user's LightningDataModule, and the options that any data has."""

import multiprocessing
from collections import namedtuple
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning import LightningDataModule
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)

import abstain
from abstain.config.resolve import resolve
from abstain.runs.run import Run
from abstain.training.parts import make_data
from tests.api.conftest import OWN, as_notebook, epochs
from tests.conftest import assert_same_numbers
from tests.saved import saved_outputs
from tests.training.test_resume import Crash, crash_at

INPUTS, TARGET = as_notebook().blobs(150)
INPUTS[:, 4] = torch.arange(150) / 100  # so that a row can be told from its input
PARTS = range(90), range(90, 120), range(120, 150)
SEEN = []


class Loaders(LightningDataModule):
    def __init__(self, make):
        super().__init__()
        self.make = make

    def train_dataloader(self):
        return self.make(PARTS[0], True)

    def val_dataloader(self):
        return self.make(PARTS[1], False)

    def test_dataloader(self):
        return self.make(PARTS[2], False)


def serving(sample, **settings):
    def make(rows, training):
        return DataLoader([sample(n) for n in rows], 16, shuffle=training, **settings)

    return Loaders(make)


def pair(n):
    return INPUTS[n], TARGET[n]


class Spy(abstain.Chow):
    def __init__(self, cost, indexed=True):
        super().__init__(cost)
        self.indexed = indexed

    def objective(self, output, batch):
        if self.training and output.scores.grad_fn:
            SEEN.append(batch)
        _ = self.indexed and batch.index
        return F.cross_entropy(output.scores, batch.target)


def fit(data, method=None, number=2, **more):
    SEEN.clear()
    return abstain.fit(method=method or Spy(0.2), data=data, overrides=epochs(number), **more)


def rows_of(batch):
    return (100 * batch.inputs[:, 4]).round().long()


Named = namedtuple("Named", "a b weight")


@pytest.mark.parametrize(
    ("sample", "key"),
    [
        (lambda n: (*pair(n), n / 7), 2),
        (lambda n: (*pair(n), {"weight": n / 7}), "weight"),
        (lambda n: Named(*pair(n), n / 7), "weight"),
        (lambda n: {"image": INPUTS[n], "label": TARGET[n, None], "weight": n / 7}, "weight"),
        (lambda n: {"x": INPUTS[n].double().numpy(), "y": int(TARGET[n]), "w": n / 7}, "w"),
    ],
)
def test_each_kind_of_batch_gives_its_rows_and_extras(sample, key):
    run = fit(serving(sample))
    assert len(SEEN) == 12
    for batch in SEEN:
        assert torch.equal(batch.index, rows_of(batch))
        assert torch.allclose(batch.extras[key], batch.index.double() / 7)
    assert not torch.equal(SEEN[0].index, SEEN[6].index)
    assert_same_numbers(run, fit(serving(pair), run_dir="pairs"))


def test_samplers_choose_the_rows_and_every_held_out_row_counts():
    dataset = TensorDataset(INPUTS, TARGET)

    def make(rows, training):
        weights = (torch.arange(150) < 10).float()
        sampler = WeightedRandomSampler(weights, 48) if training else SubsetRandomSampler(rows)
        return DataLoader(dataset, 16, sampler=sampler, drop_last=True)

    run = fit(Loaders(make))
    assert [batch.size for batch in SEEN] == [16] * 6
    assert all(torch.equal(b.index, rows_of(b)) and b.index.max() < 10 for b in SEEN)
    assert list(run.outputs["test"].index) == list(PARTS[2])
    assert list(run.outputs["test"]["target"]) == TARGET[120:].tolist()


class Stream(IterableDataset):
    def __init__(self, rows, sample=pair):
        self.rows, self.sample = rows, sample

    def __iter__(self):
        return map(self.sample, self.rows)


def sorting(samples):
    return default_collate(sorted(samples, key=lambda sample: float(sample[0][0])))


@pytest.mark.parametrize(
    "data",
    [Loaders(lambda rows, _: DataLoader(Stream(rows), 16)), serving(pair, collate_fn=sorting)],
    ids=["iterable", "sorting"],
)
def test_rows_with_no_index_train_unless_the_method_needs_one(data):
    for needing in (
        {"method": Spy(0.2)},
        {"method": abstain.Chow(0.2), "overrides": {"data.label_noise": 0.1}},
    ):
        with pytest.raises(ValueError, match="cannot be given one"):
            abstain.fit(data=data, **needing)
    assert not Path("runs").exists()
    run = fit(data, Spy(0.2, indexed=False))
    assert sorted(torch.cat(list(map(rows_of, SEEN))).tolist()) == sorted([*PARTS[0]] * 2)
    assert run.result["test"]["samples"] == len(set(run.outputs["test"].index)) == 30


def test_a_stream_may_bring_its_own_index():
    def sample(n):
        return {"x": INPUTS[n], "y": TARGET[n], "index": n}

    fit(Loaders(lambda rows, _: DataLoader(Stream(rows, sample), 16)))
    assert all(torch.equal(batch.index, rows_of(batch)) for batch in SEEN)


def test_padded_sequences_in_a_dict_reach_the_backbone(cli):
    def collate(samples):
        ids = pad_sequence([torch.full((2 + n % 5,), 1 + TARGET[n]) for n in samples], True)
        return {"input_ids": ids, "mask": ids > 0, "labels": TARGET[samples]}

    class Pooled(nn.Embedding):
        def forward(self, inputs):
            mask = inputs["mask"][..., None]
            return (super().forward(inputs["input_ids"]) * mask).sum(1) / mask.sum(1)

    data = serving(int, collate_fn=collate)
    run = fit(data, abstain.Chow(0.2), number=30, backbone=Pooled(4, 64))
    assert run.result["test"]["abstention_loss"] == 0
    assert list(run.model.predict(collate([0, 1, 2]))["prediction"]) == TARGET[:3].tolist()
    with pytest.raises(ValueError, match="fixed shape"):
        abstain.export(run)
    with pytest.raises(ValueError, match="mlp needs inputs that are one tensor"):
        fit(data)


def test_its_transfer_hooks_are_called_and_a_test_loader_may_lack():
    class Scaling(LightningDataModule):
        classes = ("a", "b", "c")

        def train_dataloader(self):
            return serving(pair).train_dataloader()

        def val_dataloader(self):
            return serving(pair).val_dataloader()

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] * (2 if self.trainer.training else 1), batch[1]

    run = fit(Scaling())
    assert all(torch.equal(2 * batch.index, rows_of(batch)) for batch in SEEN)
    assert (run.result["test"], run.result["classes"]) == (None, ["a", "b", "c"])


def test_each_stage_gets_its_half_of_the_rows():
    class Halves(Spy):
        def stages(self):
            return [abstain.Stage(self, rows=(0, 0.5)), abstain.Stage(self, rows=(0.5, 1))]

    fit(serving(pair), Halves(0.2), number=1)
    first, second = (torch.cat([b.index for b in part]).tolist() for part in (SEEN[:3], SEEN[3:]))
    assert len(first) == 45
    assert sorted(first + second) == list(PARTS[0])


class Jittered(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, n):
        return INPUTS[self.rows[n]] + torch.randn(5), TARGET[self.rows[n]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_run_draws_the_same_batches(monkeypatch, workers):
    def make(rows, training):
        own = {"generator": torch.Generator().manual_seed(1), "persistent_workers": bool(workers)}
        return DataLoader(Jittered(rows), 16, shuffle=training, num_workers=workers, **own)

    others = set(multiprocessing.active_children())
    run = partial(fit, Loaders(make), abstain.Chow(0.2), 4)
    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 3)
        with pytest.raises(Crash):
            run(run_dir="broken")
    assert_same_numbers(run(run_dir="broken"), run(run_dir="whole"))
    for worker in set(multiprocessing.active_children()) - others:
        worker.terminate()  # or the garbage collector waits five seconds for each


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (serving(lambda n: INPUTS[n]), r"must be a tuple .* got torch.float32 of shape \[16, 5\]"),
        (serving(lambda n: {"x": INPUTS[n], "cls": TARGET[n]}), r"got the keys \['x', 'cls'\]"),
        (serving(lambda n: (INPUTS[n], F.one_hot(TARGET[n], 3))), r"one class number.*\[16, 3\]"),
        (serving(lambda n: (INPUTS[n], "cat")), "one class number.*a tuple of 16, the first a str"),
        (serving(lambda n: (INPUTS[n], TARGET[n] - 1)), "from 0 up, got -1 to 1"),
        (serving(lambda n: ("text", TARGET[n])), "inputs must be a tensor"),
        (Loaders(lambda rows, _: [DataLoader([1])] * 2), "must return one DataLoader"),
        (Loaders(lambda rows, _: DataLoader([])), "yields no batch"),
        (LightningDataModule(), "has no train_dataloader"),
    ],
)
def test_a_loader_that_yields_something_else_gets_a_message(data, phrase):
    with pytest.raises(ValueError, match=phrase):
        fit(data)
    assert not Path("runs").exists()


def test_the_command_takes_one_by_its_path_and_tests_it_again(cli):
    Path("own.py").write_text(OWN)
    flags = "--data own.Blobs --data.batch_size 20 --cost 0.3 --trainer.max_epochs 2"
    table = cli(f"fit --config plain {flags} --run_dir run").ok().out
    assert cli("test run --trust own").ok().out == table
    cli("test run").refused("--trust own")
    assert (
        "augment.translate 1 has no effect"
        in cli(f"fit --config plain {flags} --augment.translate 1").ok().err
    )


@pytest.mark.parametrize("data", ["--config vehicle", "--config vehicle --data own.Blobs"])
def test_data_seed_keeps_the_split_while_the_weights_vary(cli, data):
    Path("own.py").write_text(OWN)
    seeds = {
        "a": "--seed 1",
        "b": "--seed 1 --data.seed 1",
        "c": "--seed 2 --data.seed 1",
        "d": "--seed 2",
    }
    for name, flags in seeds.items():
        cli(f"fit {data} {flags} --trainer.max_epochs 1 --run_dir {name}").ok()
    assert_same_numbers("a", "b")
    a, c, d = (saved_outputs(Run(Path(name)), "test") for name in "acd")
    assert torch.equal(a.target, c.target)
    assert not torch.equal(a.scores, c.scores)
    assert not torch.equal(a.target, d.target)


def test_a_dataset_keeps_a_seed_of_its_own():
    Path("own.py").write_text("def rows(seed: int = 0): ...")
    data = resolve("vehicle", {"data": "own.rows", "data.seed": "5"})["data"]
    assert (data["init_args"]["dataset"]["init_args"], data.get("seed")) == ({"seed": 5}, None)


def test_label_noise_changes_a_share_of_the_training_labels_alone():
    data = make_data(resolve("synthetic", {"data.label_noise": 0.3, "data.samples": 20_000}))
    clean = data.corpus.targets
    index, target = (
        torch.cat(each)
        for each in zip(*((b.index, b.target) for b in data.train_dataloader()), strict=True)
    )
    shares = ((target - clean[index]) % 4).bincount() / len(index)
    assert shares.tolist() == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.01)
    assert all(torch.equal(batch.target, clean[batch.index]) for batch in data.val_dataloader())

    SEEN.clear()
    abstain.fit(method=Spy(0.2), data=serving(pair), overrides=epochs(2, data__label_noise=0.5))
    labels = {
        (int(n), int(y)) for batch in SEEN for n, y in zip(batch.index, batch.target, strict=True)
    }
    assert len(labels) == 90
    assert 30 < sum(y != TARGET[n] for n, y in labels) < 60
