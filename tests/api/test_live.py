"""Live objects that are edited, hard to copy, or in eval mode."""

import json
import threading
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from torch import nn
from torch.nn.utils import prune

import abstain
from abstain.api import objects
from abstain.api.digest import digest_of, structure_digest_of
from abstain.config.slots import BACKBONE, METHOD
from abstain.runtime.errors import AbstainWarning
from tests.api.conftest import OWN, as_notebook, epochs

WEIGHTED = OWN.replace("return predicting +", "return WEIGHTS[0] * predicting +")


def weighted(weights):
    return as_notebook(f"{WEIGHTED}\nWEIGHTS = {weights}").Squared


def reading(value):
    return lambda: value


def as_attribute(name, value):
    method = as_notebook().Squared(0.2)
    setattr(method, name, value)
    return method


def as_member(name, value):
    return type("Mine", (abstain.Chow,), {name: value, "__module__": "__main__"})


@pytest.mark.parametrize(
    "make",
    [
        lambda x: weighted([1.0, x]),
        lambda x: weighted(f"torch.tensor([1.0, {x}]).bfloat16()"),
        lambda x: reading([1.0, x]),
        lambda x: reading([0.0] * 2000 + [x]),
        lambda x: reading({"rare": np.array([1.0, x])}),
        lambda x: reading(np.float32(x)),
        lambda x: reading(pd.Series([1.0, x])),
        lambda x: reading(Namespace(gamma=x)),
        lambda x: as_attribute("weights", torch.tensor([1.0, x])),
        lambda x: as_attribute("weights", nn.Buffer(torch.tensor([1.0, x]))),
        lambda x: as_attribute("inner", nn.CrossEntropyLoss(torch.tensor([1.0, x]))),
        lambda x: as_attribute("weights", nn.Parameter(torch.tensor([x]), requires_grad=False)),
        lambda x: as_attribute("_gamma", x),
        lambda x: as_member("weights", [1.0, x]),
        lambda x: as_member("gamma", property(lambda self: x)),
    ],
)
def test_a_value_that_a_method_reads_is_part_of_its_digest(make):
    assert digest_of(make(2.0), METHOD) == digest_of(make(2.0), METHOD)
    assert digest_of(make(2.0), METHOD) != digest_of(make(3.0), METHOD)


def test_a_log_and_an_unassigned_variable_do_not_disturb_the_digest():
    log = []

    def record(loss):
        log.append(loss)
        return loss or assigned_later

    before = digest_of(record, METHOD)
    record(1.0)
    assert digest_of(record, METHOD) == before
    assigned_later = 1.0


def test_an_object_without_contents_keeps_the_digest_of_earlier_releases(own):
    for slot, value in ((METHOD, own.Squared(0.2)), (METHOD, own.Squared), (BACKBONE, own.net())):
        assert digest_of(value, slot) == structure_digest_of(value)


def test_an_edit_is_noticed_wherever_the_object_is_handed_in(own):
    method = weighted([1.0])
    fit = partial(abstain.fit, "vehicle", backbone=own.net(18), overrides=epochs(1))
    run = fit(method=method)
    sweep = abstain.sweep("vehicle", method=method, overrides=epochs(1))
    method.forward.__globals__["WEIGHTS"][0] = 50.0
    with pytest.warns(AbstainWarning, match="Squared, or a value that it reads, has changed"):
        _ = run.model
    with pytest.raises(ValueError, match="holds another run"):
        fit(method=method, run_dir=run)
    with pytest.raises(ValueError, match="was made with this Squared"):
        abstain.sweep(method=method, extend=sweep, overrides=epochs(2))

    other = as_notebook(OWN.replace("nn.ReLU", "nn.Tanh")).net(18)
    with pytest.warns(AbstainWarning, match="backbone's code or settings are not those"):
        abstain.open_run(run, backbone=other)
    with pytest.warns(AbstainWarning, match="weights from there may not suit it"):
        built_in = fit(backbone=other, init_from=run)
    with pytest.warns(AbstainWarning, match="does not use the one given"):
        abstain.open_run(built_in, method=method)
    with warnings.catch_warnings(action="error", category=AbstainWarning):
        abstain.open_run(run, method=weighted([1.0]), backbone=own.net(18))
        abstain.open_run(built_in, method=abstain.MultiplicativeCS(0.2))


def test_a_run_of_an_earlier_release_still_knows_an_object_with_contents(monkeypatch, capsys):
    fit = partial(abstain.fit, "vehicle", method=weighted([1.0]), run_dir="run")
    with monkeypatch.context() as earlier:
        earlier.setattr(objects, "digest_of", lambda value, _: structure_digest_of(value))
        fit(overrides=epochs(1))
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"format": 1}))
    with pytest.warns(AbstainWarning, match="earlier release"):
        fit(overrides=epochs(1))
    assert "finished already" in capsys.readouterr().err


class Awkward(nn.Sequential):
    """Has each ordinary feature that `deepcopy` refuses."""

    def __init__(self):
        with warnings.catch_warnings(action="ignore"):  # this weight norm is deprecated
            normed = nn.utils.weight_norm(nn.Linear(18, 8))
        pruned = prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)
        super().__init__(normed, pruned, nn.utils.spectral_norm(nn.Linear(8, 8)))
        self.functions = torch.nn.functional
        self.activations = [normed.bias * 2]


def test_ordinary_modules_are_copied_and_their_weights_are_not_in_their_name():
    backbone = Awkward()
    before = backbone[0].weight_v.clone()
    run = abstain.fit("vehicle", backbone=backbone, overrides=epochs(1))
    assert backbone[0].weight_v.equal(before)
    assert not run.model.backbone[0].weight_v.equal(before)
    assert digest_of(Awkward(), BACKBONE) == digest_of(backbone, BACKBONE)
    backbone.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be copied.*Give its class"):
        abstain.fit("vehicle", backbone=backbone)


def pretrained():
    return nn.Sequential(nn.Linear(18, 18), nn.Dropout(0.5)).eval()


def wrapped():
    frozen = pretrained().requires_grad_(False)
    return nn.Sequential(frozen, pretrained(), nn.BatchNorm1d(18).eval())


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [(pretrained, (True,)), (wrapped, (False, True, False)), (wrapped(), (False, True, False))],
)
def test_a_network_in_eval_mode_trains_in_training_mode_unless_it_is_frozen(backbone, expected):
    modes = set()

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            layers = (x for x in module.modules() if isinstance(x, nn.Dropout | nn.BatchNorm1d))
            modes.add(tuple(layer.training for layer in layers))

    abstain.fit("vehicle", method="chow", backbone=backbone, callbacks=Watch(), overrides=epochs(2))
    assert modes == {expected}
