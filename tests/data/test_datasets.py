from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from abstain.data.datasets import DatasetModule
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from tests.conftest import result_of
from tests.saved import saved_outputs


@pytest.mark.slow
def test_mnist_by_class_path_with_its_official_test_set(real_data, cli):
    real_data("MNIST")
    data = "--data torchvision.datasets.MNIST --data.test_dataset.train false --data.batch_size 512"
    cli(f"fit --config satimage {data} --method chow --trainer.max_epochs 1 --run_dir run").ok()
    test = result_of("run")["test"]
    assert test["samples"] == 10_000
    assert test["abstention_loss"] < 0.04
    assert Run(Path("run")).model_record().data.mean == pytest.approx([0.1307], abs=1e-3)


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
    assert Run(Path("run")).model_record().data.classes == ["dark", "light"]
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


def save_images(folder, levels, modes=("L",)):
    for name, level in levels.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(20):
            seed = [number, level, len(folder)]
            pixels = np.random.default_rng(seed).integers(level, level + 30, (4, 4))
            in_mode(pixels, modes[number % len(modes)]).save(f"{folder}/{name}/{number:02}.tif")


def in_mode(pixels, mode):
    deep = {"F": np.float32(pixels / 255), "I;16": np.uint16(pixels * 257), "I": np.int32(pixels)}
    return (
        Image.fromarray(deep[mode])
        if mode in deep
        else Image.fromarray(np.uint8(pixels)).convert(mode)
    )


FOLDERS = "fit --config satimage --method ce --trainer.max_epochs 20 --run_dir run"
FOLDERS += " --data torchvision.datasets.ImageFolder --data.root train"
MODES = ("L", "RGB", "RGBA", "LA", "P", "CMYK", "F", "I;16", "I")


def test_test_classes_are_matched_by_name_and_add_nothing_to_the_model(cli):
    save_images("train", {"b": 0, "c": 100, "d": 200}, MODES)
    save_images("test", {"a": 50, "d": 200})
    said = cli(f"{FOLDERS} --data.test_dataset.root test").ok().err
    assert "only the test rows have 'a'" in said
    assert "too optimistic" not in said
    run = Run(Path("run"))
    assert run.model_record().data.classes == ["b", "c", "d"]
    assert saved_outputs(run, "test").wrong.tolist() == [True] * 20 + [False] * 20
    assert run.result()["val"]["errors"] == 0


def test_a_test_set_that_inherits_the_training_data_is_told_so(cli):
    save_images("train", {"b": 0, "c": 100})
    said = cli(f"{FOLDERS} --data.test_dataset.allow_empty true").ok().err
    assert "so the test figures are too optimistic. It has inherited root train" in said
    cli("certify run --max_error 0.3").refused("copies of training rows")


@pytest.mark.parametrize("modes", [MODES, ("I;16",), ("I",), ("F",), ("L", "I;16")])
def test_images_of_every_mode_give_their_brightness(modes):
    pixels = [np.full((2, 2), 10 * row + 5) for row in range(20)]
    samples = [(in_mode(each, modes[n % len(modes)]), n % 2) for n, each in enumerate(pixels)]
    data = DatasetModule(0, lambda: samples)
    data.load()
    (inputs,) = data.read([torch.arange(20)], False)
    assert (255 * inputs.mean((1, 2, 3))).tolist() == pytest.approx(
        [p[0, 0] for p in pixels], abs=0.01
    )


def test_classes_with_wholly_other_names_are_matched_by_number(cli):
    save_images("train", {"0 - zero": 0, "1 - one": 200})
    save_images("test", {"0": 0, "1": 200})
    assert "matched by number" in cli(f"{FOLDERS} --data.test_dataset.root test").ok().err
    assert result_of("run")["test"]["errors"] == 0
