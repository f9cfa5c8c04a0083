"""The parts of `cifar_fast` against independent answers, and the whole of it on made-up images."""

import runpy
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import abstain
from abstain.config.resolve import resolve
from abstain.data.images.augment import alternating_flip, cutout, translate
from abstain.networks.convolutions import Whitening, identity_init
from abstain.runs.run import Run
from abstain.training.muon import LinearDecay, MuonAdamW, orthogonalise
from abstain.training.parts import make_data
from tests.conftest import (
    ABSTAINING,
    assert_same_numbers,
    in_process_of_its_own,
    result_of,
    start_and_await,
)
from tests.pictures import FAST, save_dataset
from tests.saved import saved_outputs


@pytest.fixture(autouse=True)
def _dataset(isolated):
    save_dataset()


def test_whitened_patches_are_uncorrelated_and_come_in_both_signs():
    images = 3 + 10 * F.avg_pool2d(torch.randn(200, 3, 10, 10), 3, 1)
    layer = Whitening(images.shape[1:])
    layer.fit(images.split(64))
    positive, negative = layer(images).chunk(2, dim=1)
    linear = (positive - negative).transpose(0, 1).flatten(1)  # gelu(x) − gelu(−x) = x
    assert layer(images).shape[1:] == layer.output_shape == (24, 7, 7)
    np.testing.assert_allclose(np.cov(linear), np.eye(12), atol=2e-3)
    np.testing.assert_allclose(linear.mean(1), 0, atol=1e-4)


def test_identity_init_passes_the_input_through_and_leaves_what_it_cannot_set():
    layers = nn.Sequential(nn.Conv2d(3, 5, 3, padding=1, bias=False), nn.Conv2d(5, 2, 3))
    others, narrowing = layers[0].weight[3:].clone(), layers[1].weight.clone()
    assert identity_init(layers) == 1
    images = torch.randn(2, 3, 6, 6)
    torch.testing.assert_close(layers[0](images)[:, :3], images)
    assert layers[0].weight[3:].equal(others)
    assert layers[1].weight.equal(narrowing)


def test_orthogonalising_applies_the_quintic_to_the_singular_values():
    matrix = torch.randn(6, 20, dtype=torch.float64)
    left, values, right = np.linalg.svd((matrix / matrix.norm()).numpy(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(orthogonalise(matrix).numpy(), left * values @ right, atol=1e-10)


def test_the_optimiser_steps_as_torchs_muon_and_adamw_do():
    filters, bias = nn.Parameter(torch.randn(8, 4, 3, 3)), nn.Parameter(torch.randn(8))
    matrix, same_bias = (nn.Parameter(each.detach().clone()) for each in (filters.flatten(1), bias))
    ours = MuonAdamW([filters, bias], lr=0.01, weight_decay=0.1, filter_lr=0.2)
    muon = torch.optim.Muon([matrix], lr=0.2, weight_decay=0, momentum=0.6, ns_steps=3)
    adamw = torch.optim.AdamW([same_bias], lr=0.01, weight_decay=0.1)
    for _ in range(4):
        filters.grad, bias.grad = torch.randn_like(filters), torch.randn_like(bias)
        matrix.grad, same_bias.grad = filters.grad.flatten(1).clone(), bias.grad.clone()
        matrix.data *= 8**0.5 / matrix.data.norm()
        for optimizer in (ours, muon, adamw):
            optimizer.step()
    torch.testing.assert_close(filters.flatten(1), matrix, atol=0.01, rtol=0)  # theirs is bfloat16
    torch.testing.assert_close(bias, same_bias)


def test_each_rate_falls_from_its_own_value_to_zero():
    optimizer = MuonAdamW([nn.Parameter(torch.ones(1))], lr=0.02, filter_lr=0.1)
    schedule, rates = LinearDecay(optimizer, total_steps=4), []
    for _ in range(5):
        rates.append(schedule.get_last_lr())
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(rates, np.outer([1, 0.75, 0.5, 0.25, 0], [0.02, 0.1]))


def test_translation_gives_each_crop_of_the_reflected_image_and_nothing_else():
    image = torch.randint(256, (2, 5, 6), dtype=torch.uint8)
    padded = np.pad(image.numpy(), [(0, 0), (2, 2), (2, 2)], "reflect")
    crops = {padded[:, y : y + 5, x : x + 6].tobytes() for y in range(5) for x in range(5)}
    assert {x.numpy().tobytes() for x in translate(image.expand(999, -1, -1, -1), 2)} == crops


def test_two_epochs_show_each_image_both_ways_and_each_half_of_a_class_mirrored():
    images, index = torch.tensor([0, 1]).expand(1000, 1, 1, 2), torch.arange(1000)
    first, second, third = (alternating_flip(images, index, n)[:, 0, 0, 0] for n in range(3))
    assert first.equal(1 - second)
    assert first.equal(third)
    assert 0.45 < first[::2].float().mean() < 0.55


def test_cutout_paints_each_possible_square_in_the_mean_colour():
    image = torch.arange(20.0).view(1, 4, 5)
    painted = cutout(image.expand(500, -1, -1, -1), 3) == 9.5
    assert set(painted.sum((1, 2, 3)).tolist()) == {9}
    assert len(painted.unique(dim=0)) == 2 * 3


def test_only_training_images_are_augmented():
    flags = {"data": "pictures.stripes", "augment.translate": 0}
    data, images = (
        make_data(resolve("cifar_fast", flags)),
        runpy.run_path("pictures.py")["stripes"](),
    )
    batch = next(iter(data.val_dataloader()))
    assert batch.inputs.equal(images[batch.index][0])
    batch = next(iter(data.train_dataloader()))
    assert batch.inputs.equal(alternating_flip(images[batch.index][0], batch.index, epoch=0))


@pytest.mark.parametrize(
    ("flags", "method", "rejector"),
    [
        ({}, {}, "auto"),
        ({"method": "mcs"}, {"phi": "hinge", "psi": "logistic"}, "scores"),
        ({"method": "abstain.AdditiveCS"}, {"phi": "logistic", "psi": "logistic"}, "scores"),
        (
            {"method": "mcs", "method.psi": "hinge", "model.rejector": "auto"},
            {"psi": "hinge"},
            "auto",
        ),
        ({"method": "cao_gce"}, {}, "auto"),
    ],
)
def test_a_recipe_has_settings_for_a_method_that_flags_override(flags, method, rejector):
    config = resolve("cifar_fast", flags)
    assert config["method"]["init_args"].items() >= method.items()
    assert config["model"]["rejector"] == rejector


@pytest.mark.slow
@pytest.mark.parametrize("method", ABSTAINING)
def test_every_method_trains_and_predicts_alike_for_a_mirror_image(cli, method):
    outcome = cli(f"{FAST} --method {method} --cost 0.3 --trainer.max_epochs 8 --run_dir run").ok()
    assert ("logistic for psi" in outcome.err) == (method in ("mcs", "acs"))
    assert "cross-entropy" not in outcome.err
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] < 0.4  # chance is 0.67
    saved, model = saved_outputs(Run(Path("run")), "test"), abstain.load("run")
    images = runpy.run_path("pictures.py")["stripes"]()[saved.index][0]
    for each in (images, images.flip(3)):
        assert list(model.predict(each)["score"]) == pytest.approx(saved.acceptance, abs=1e-3)


def test_onnx_decides_as_predict_does(cli):
    cli(f"{FAST} --method acs --trainer.max_epochs 5 --run_dir run").ok()
    session = onnxruntime.InferenceSession(cli("export run").ok().out.strip())
    images = runpy.run_path("pictures.py")["stripes"]().tensors[0]
    refused, score = session.run(["abstain", "score"], {"inputs": images.numpy()})
    expected = abstain.load("run").predict(images)
    assert score == pytest.approx(expected["score"], abs=1e-3)
    assert list(refused) == list(expected["abstain"])


@pytest.mark.slow
def test_a_killed_run_on_two_processes_resumes_exactly():
    flags = "--trainer.max_epochs 8 --trainer.accelerator cpu --trainer.devices 2"
    command = f"{FAST} --method two_stage {flags}"
    process = start_and_await(command, epochs=2)
    process.send_signal(signal.SIGKILL)
    process.communicate(timeout=120)
    assert "Resuming" in in_process_of_its_own(f"{command} --run_dir broken").ok().err
    in_process_of_its_own(f"{command} --run_dir whole").ok()
    assert_same_numbers("whole", "broken")


def test_the_parts_serve_another_network(cli):
    parts = "--model.whitening true --model.identity_init true --model.mirror true"
    more = "--augment.flip alternating --optimizer MuonAdamW --lr_scheduler LinearDecay"
    data = "--data pictures.stripes --data.batch_size 32 --model.backbone.width 4"
    cli(f"fit --config cifar_quick --method chow {data} {parts} {more} --run_dir run").ok()
    assert result_of("run")["test"]["never_abstain"]["abstention_loss"] < 0.25


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --config vehicle --model.mirror true", "model.mirror needs images"),
        ("fit --config vehicle --augment.flip random", "augment needs images"),
        ("fit --config vehicle --augment true", "--augment.flip"),
        ("fit --config vehicle --for_method.msc.seed 1", "Did you mean mcs?"),
        ("fit --config vehicle --for_method.mcs 1", "keys and values for each method"),
        (f"{FAST} --augment.flip sometimes", "'alternating'"),
        (f"{FAST} --augment.translate 12", "below the images' 12 pixels"),
        (f"{FAST} --augment.cutout -1", "at least 0"),
        (f"{FAST} --model.backbone.multipliers [1,1,1,1]", "11 pixels are too few"),
        (f"{FAST} --optimizer.momentum 1", "below 1"),
        (
            "fit --config cifar_fast --data pictures.stripes --model.backbone torch.nn.Flatten",
            "must take an `input_shape`",
        ),
    ],
)
def test_a_part_that_cannot_work_says_why(cli, command, message):
    cli(command).refused(message)
    assert not Path("runs").exists()


def test_identity_init_says_where_it_has_no_effect(cli):
    flags = "--data pictures.stripes --model.backbone mlp --trainer.max_epochs 1"
    assert "identity_init true has no effect" in cli(f"fit --config cifar_fast {flags}").ok().err
