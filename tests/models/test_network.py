import pytest
import torch
from torch import nn

from abstain.networks.backbones import MLP, ResNet
from abstain.networks.network import Network, Standardise, count_features
from abstain.runtime.errors import InputError

IMAGES = (3, 8, 8)


def network(rejector, classes=5, backbone=lambda: ResNet(IMAGES, depth=8, width=4)):
    def make():
        return (made := backbone()), count_features(made, torch.zeros(2, *IMAGES))

    return Network(make, nn.Identity(), classes, rejector)


@pytest.mark.parametrize(("depth", "millions"), [(20, 0.27), (32, 0.46), (56, 0.85)])
def test_resnets_have_the_published_size(depth, millions):
    model = network(None, 10, lambda: ResNet(IMAGES, depth))
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == millions
    assert sum(isinstance(each, nn.Conv2d | nn.Linear) for each in model.modules()) == depth


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("rejector", [None, "features", "scores", "separate"])
def test_outputs_are_float32_under_half_precision(rejector, classes):
    with torch.autocast("cpu", torch.bfloat16):
        scores, refusal, _ = network(rejector, classes)(torch.randn(6, *IMAGES))
    assert (scores.shape, refusal.shape) == ((6, classes), (6,))
    assert scores.dtype == refusal.dtype == torch.float32


@pytest.mark.parametrize(
    ("rejector", "shared"), [("features", True), ("scores", False), ("separate", False)]
)
def test_only_a_rejector_on_features_trains_the_trunk(rejector, shared):
    model = network(rejector)
    model(torch.randn(6, *IMAGES))[1].sum().backward()
    assert any(weight.grad is not None for weight in model.predictor.parameters()) == shared


def test_a_frozen_predictor_keeps_its_weights_and_statistics():
    model = network("separate")
    pinned = next(model.predictor.parameters()).requires_grad_(False)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    with model.training_only(["rejector"]):
        sum(output.sum() for output in model(torch.randn(6, *IMAGES))[:2]).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    changed = {k.split(".")[0] for k, v in model.state_dict().items() if not v.equal(before[k])}
    assert changed == {"rejector"}
    assert all(each.training for each in model.modules())
    assert all(weight.requires_grad != (weight is pinned) for weight in model.parameters())


def test_standardising_works_by_channel():
    images = torch.tensor([10, 20], dtype=torch.uint8).view(1, 2, 1, 1).expand(1, 2, 2, 2)
    assert Standardise([8.0, 30.0], [2.0, 5.0])(images)[0, :, 0, 1].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (lambda: ResNet(IMAGES, depth=18), r"6n \+ 2"),
        (lambda: ResNet([36]), "use --model.backbone mlp"),
        (lambda: MLP(IMAGES, hidden=[0]), "above 0"),
        (lambda: nn.Flatten(0), "must return one tensor"),
    ],
)
def test_a_backbone_that_cannot_work_says_why(backbone, message):
    with pytest.raises(InputError, match=message):
        network(None, backbone=backbone)
