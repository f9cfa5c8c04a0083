from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from abstain.data.datasets import DatasetModule
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError
from tests.conftest import result_of


def test_mnist_by_class_path_with_its_official_test_set(real_data, cli):
    real_data("MNIST")
    data = "--data torchvision.datasets.MNIST --data.test_dataset.train false --data.batch_size 512"
    cli(f"fit --config satimage {data} --method chow --trainer.max_epochs 1 --run_dir run").ok()
    test = result_of("run")["test"]
    assert test["samples"] == 10_000
    assert test["abstention_loss"] < 0.04
    assert Run(Path("run")).description().data.mean == pytest.approx([0.1307], abs=1e-3)


def test_an_image_folder_with_transforms_trains_and_is_tested_on_trust(cli):
    for name, level in (("dark", 0), ("light", 150)):
        Path("images", name).mkdir(parents=True)
        for number in range(30):
            pixels = np.random.default_rng(number).integers(level, level + 99, (8 + number, 9, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"images/{name}/{number}.png")
    Path("images.yaml").write_text("""
        base: satimage
        data:
          class_path: torchvision.datasets.ImageFolder
          init_args:
            root: images
            transform: {class_path: torchvision.transforms.Resize, init_args: {size: [8, 8]}}
            train_transform: {class_path: torchvision.transforms.RandomHorizontalFlip}
        trainer: {max_epochs: 10}
    """)
    table = cli("fit --config images.yaml --method ce --run_dir run").ok().out
    assert result_of("run")["test"]["errors"] == 0
    assert Run(Path("run")).description().data.classes == ["dark", "light"]
    cli("test run").refused("--trust torchvision")
    assert cli("test run --trust torchvision").ok().out == table
    assert cli("fit --config run/config.yaml --run_dir again").ok().out == table

    Image.new("RGB", (8, 8)).save("images/dark/0.png")
    cli("test run --trust torchvision").refused("the data has changed")
    cli("fit --config images.yaml --method ce --run_dir run").refused("the data has changed")


def test_a_torchvision_set_that_is_not_there_names_the_mend(cli):
    outcome = cli("fit --config satimage --data torchvision.datasets.CIFAR100")
    outcome.refused("Put its files in", "--data.dataset.download true")
    mended = "--data torchvision.datasets.CIFAR100 --data.dataset.download true"
    assert "download: true" in cli(f"fit --config satimage {mended} --print_config").ok().out


def test_statistics_and_augmentation_see_training_rows_alone():
    inputs, labels = torch.randn(100, 3), torch.arange(100) % 2 * 2 - 1
    data = DatasetModule(0, lambda: TensorDataset(inputs, labels), train_transform=torch.neg)
    corpus = data.corpus
    np.testing.assert_allclose(corpus.schema.mean, inputs[corpus.splits.train].mean(0), atol=1e-6)
    assert corpus.schema.classes == ["-1", "1"]
    for loader, sign in ((data.train_dataloader(), -1), (data.val_dataloader(), 1)):
        batch = next(iter(loader))
        assert batch.inputs.equal(sign * inputs[batch.index])
        assert batch.target.equal(batch.index % 2)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (iter([]), "map-style"),
        ([{"x": 1}] * 20, r"\(input, label\) pairs"),
        ([(torch.zeros(2), row / 2) for row in range(20)], "whole number or text"),
        ([(torch.zeros(2), [0, 1])] * 20, "one class"),
        ([(torch.zeros(1 + row), row % 2) for row in range(20)], "differ in shape"),
    ],
)
def test_a_dataset_that_cannot_work_says_why(samples, message, workers):
    with pytest.raises(InputError, match=message) as refusal:
        DatasetModule(0, lambda: samples, num_workers=workers).load()
    assert "\n" not in str(refusal.value)
