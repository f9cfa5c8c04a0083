"""A rejector with a backbone of its own, and with the predictor's top gap."""

from pathlib import Path

import onnxruntime
import pytest
import torch

import abstain
from abstain.config.resolve import resolve
from abstain.training.parts import make_data
from abstain.training.setup import set_up
from tests import pictures
from tests.sweeps.helpers import finished
from tests.sweeps.test_stacks import assert_equal_but_for_rounding, sizes
from tests.training.test_hooks import vehicle_rows

FIT = "fit --config vehicle --trainer.max_epochs 3"
SMALL_AND_LARGE = (
    "--model.backbone linear --model.rejector_backbone mlp --model.rejector_backbone.hidden [16] "
    "--model.rejector_gap true"
)


def network_of(flags):
    config = resolve("vehicle", {"model.rejector_gap": True} | flags)
    setup = set_up(config, make_data(config))
    return setup.model.network, next(setup.data.sample_batches(8)).inputs


def test_the_predictor_is_linear_and_the_rejector_an_mlp_on_the_columns_and_the_gap(cli):
    cli(f"{FIT} {SMALL_AND_LARGE} --run_dir run").ok()
    model = abstain.load("run")
    inputs, table = vehicle_rows(torch.arange(50))
    weight, bias, hidden, hidden_bias, last, last_bias = model.network.parameters()
    columns = model.network.preprocess(inputs)
    scores = columns @ weight.T + bias
    ordered = scores.sort(descending=True).values
    with_gap = torch.column_stack([columns, ordered[:, 0] - ordered[:, 1]])
    rejector = (with_gap @ hidden.T + hidden_bias).relu() @ last[0] + last_bias
    predicted = model.predict(table)
    assert hidden.shape == (16, 19)
    assert list(predicted["score"]) == pytest.approx(rejector.tolist(), abs=1e-5)
    assert list(predicted["best_guess"]) == [model.classes[n] for n in scores.argmax(1)]


@pytest.mark.parametrize(
    "flags",
    [
        {"model.rejector_backbone": "tablenet", "method": "mozannar_sontag"},
        {"model.rejector_backbone": "linear", "method": "selectivenet"},
        {"model.rejector_backbone": "mlp", "method": "confidnet"},
        {"model.rejector_backbone": "mlp", "mend.enabled": True},
        {"model.rejector_backbone": "convnet", "data": "pictures.stripes"},
        {"method": "two_stage"},
        {"model.backbone": "linear"},
    ],
    ids=str,
)
def test_the_rejector_reads_the_gap_and_sends_no_gradient_through_it(flags):
    pictures.save_dataset()
    network, inputs = network_of(flags)
    before = network(inputs).rejector
    before.sum().backward()
    assert all(weight.grad is None for weight in network.predictor.parameters())
    assert all(weight.grad is not None for weight in network.rejector.parameters())
    network.predictor.head.weight.data *= 5
    assert not torch.allclose(network(inputs).rejector, before)


@pytest.mark.parametrize("rejector", [SMALL_AND_LARGE, "--model.rejector_gap true"])
def test_such_runs_stack(cli, rejector):
    sweep = f"sweep --config vehicle --trainer.max_epochs 2 --trainer.precision 64 {rejector}"
    cli(f"{sweep} seed=0,1 --workers 1 --sweep_dir stacked").ok()
    cli(f"{sweep} seed=0,1 --workers 1 --sweep_dir alone --stack false").ok()
    assert sizes() == [2, 2]
    for name in finished("stacked"):
        assert_equal_but_for_rounding(name)


@pytest.mark.slow
def test_a_rejector_on_a_frozen_linear_predictor_exports(cli):
    cli(f"{FIT} --method chow --model.backbone linear --run_dir first").ok()
    cli(f"{FIT} {SMALL_AND_LARGE} --init_from first --freeze predictor --run_dir run").ok()
    inputs, table = vehicle_rows(torch.arange(200))
    expected = abstain.load("run").predict(table)
    assert expected["best_guess"].equals(abstain.load("first").predict(table)["best_guess"])
    session = onnxruntime.InferenceSession(cli("export run").ok().out.strip())
    _, refused, score, _ = session.run(None, {"inputs": inputs.numpy()})
    assert score == pytest.approx(expected["score"], abs=1e-4)
    assert list(refused) == list(expected["abstain"])


def test_a_rejectors_own_class_needs_trust_and_bad_settings_are_named(cli):
    Path("own.py").write_text("from torch import nn\ndef net(): return nn.Linear(18, 5)\n")
    flags = "--model.rejector_backbone own.net --model.rejector scores --model.rejector_gap true"
    assert "model.rejector scores has no effect" in cli(f"{FIT} {flags} --run_dir run").ok().err
    cli("test run").refused("--trust own")
    cli("test run --trust own").ok()
    cli(f"{FIT} --model.rejector_backbone.hidden [8]").refused("--model.rejector_backbone mlp")
    cli(f"{FIT} --model.rejector_backbone mpl").refused("model.rejector_backbone", "mlp")
