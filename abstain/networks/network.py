"""The whole network, which maps raw inputs to logits and the rejector's output."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output, describe
from abstain.losses.numerics import full_precision
from abstain.losses.surrogate import Sizes, Surrogate, overrides
from abstain.networks.heads import (
    FeatureRejector,
    GapPlace,
    OwnRejector,
    Predictor,
    Rejector,
    ScoreRejector,
    SeparateRejector,
    head_width,
)
from abstain.runtime.batches import count_rows
from abstain.runtime.errors import InputError, require

RejectorKind = Literal["features", "scores", "separate"]
MakeBackbone = Callable[[], tuple[nn.Module, int]]


class Standardise(nn.Module):
    """Computes (x − mean) / std, with a mean and a std for each feature or channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        shape = (-1, *[1] * (inputs.ndim - 2))
        return (inputs.to(self.mean.dtype) - self.mean.view(shape)) / self.std.view(shape)


class Network(nn.Module):
    """A predictor and an optional rejector. If `rejector` is None, the rejector output is 0.

    With `mirror`, its outputs in eval mode are the mean over each image and its mirror image.
    """

    def __init__(
        self,
        make_backbone: MakeBackbone,
        preprocess: nn.Module,
        classes: int,
        rejector: RejectorKind | None,
        mirror: bool = False,
        make_rejector_backbone: MakeBackbone | None = None,
        gap: GapPlace = None,
    ) -> None:
        """Build the predictor first, so that its first weights do not depend on the rejector.

        Args:
            make_backbone: returns a new backbone and its number of features.
            make_rejector_backbone: the same for a separate rejector, if its backbone differs.
            gap: where the rejector is given the gap between the predictor's top two scores.
        """
        super().__init__()
        self.preprocess = preprocess
        self.mirror = mirror
        backbone, features = make_backbone()
        _enter_training_mode(backbone)
        self.predictor = Predictor(backbone, features, classes)
        self.rejector: Rejector | None = None
        if rejector == "features":
            self.rejector = FeatureRejector(features, gap)
        elif rejector == "scores":
            self.rejector = ScoreRejector(classes)
        elif rejector == "separate":
            second_backbone, second_features = (make_rejector_backbone or make_backbone)()
            _enter_training_mode(second_backbone)
            self.rejector = SeparateRejector(second_backbone, second_features, gap)

    @property
    def features(self) -> int:
        return self.predictor.head.in_features

    @property
    def rejector_features(self) -> int:
        """The width of the backbone that the rejector reads."""
        rejector = self.rejector
        return rejector.features if isinstance(rejector, SeparateRejector) else self.features

    def equip(self, method: Surrogate, rows: int) -> None:
        """Let the method build its state, and any head for the rejector."""
        sizes = Sizes(self.predictor.head.out_features, self.features, rows)
        method.build_state(sizes)
        if self.rejector is None:
            return
        rejector = self.rejector
        width = head_width(self.rejector_features, rejector.gap)
        head = method.build_rejector(sizes._replace(features=width))
        if head is None:
            return
        require(isinstance(head, nn.Module), "build_rejector's result", "a module", head)
        if isinstance(rejector, SeparateRejector):
            rejector.network["head"] = head
        else:
            self.rejector = OwnRejector(head, rejector.gap)

    def forward(self, inputs: Tensor) -> Output:
        output = self._forward(inputs)
        if self.mirror and not self.training:
            pairs = zip(output, self._forward(inputs.flip(3)), strict=True)
            return Output(*((plain + mirrored) / 2 for plain, mirrored in pairs))
        return output

    def _forward(self, inputs: Tensor) -> Output:
        inputs = self.preprocess(inputs)
        features, logits = self.predictor(inputs)
        if self.rejector is None:
            rejector = logits.new_zeros(len(logits))
        else:
            rejector = self.rejector(inputs, features, logits)
        # Cast the features to the heads' precision: a method's layers read them without autocast.
        return Output(logits, rejector, features.to(logits.dtype))

    @contextmanager
    def training_only(self, parts: Collection[str]) -> Iterator[None]:
        """Freeze all child modules except `parts`, including their batch-norm statistics."""
        frozen = nn.ModuleList(part for name, part in self.named_children() if name not in parts)
        with in_eval_mode(frozen), frozen_weights(frozen.parameters()):
            yield


def outputs_for_decision(method: Surrogate, output: Output) -> tuple[Tensor, Tensor]:
    """Return the method's `decision_outputs` as a trained model computes them, even in training."""
    if not overrides(method, "decision_outputs"):
        return output.scores.detach(), output.rejector.detach()
    with torch.no_grad(), in_eval_mode(method), full_precision(output.scores.device):
        scores, rejector = method.decision_outputs(output)
    return scores.detach(), rejector.detach()


def _enter_training_mode(network: nn.Module) -> None:
    """Put a network, and any network within it, into training mode if it arrived in eval mode.

    Lightning keeps each module's mode, and `from_pretrained` returns a network in eval mode. A
    frozen network keeps its mode, and so does a single layer of a network in training mode, such as
    a batch norm whose statistics the user has fixed.
    """
    weights = list(network.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        return
    if not network.training:
        network.train()
        return
    for part in network.children():
        has_layers = bool(list(part.children()))
        if has_layers:
            _enter_training_mode(part)


@contextmanager
def frozen_weights(weights: Iterable[nn.Parameter]) -> Iterator[None]:
    """Turn off the gradients of these weights inside the context."""
    trainable = [weight.requires_grad_(False) for weight in weights if weight.requires_grad]
    try:
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for submodule, mode in modes.items():
            submodule.training = mode


def count_features(backbone: nn.Module, example: Any) -> int:
    """Run the backbone on an example batch, and return its number of features per row."""
    with torch.no_grad(), in_eval_mode(backbone):
        features = backbone(example)
    rows = count_rows(example)
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != rows:
        got = list(features.shape) if isinstance(features, Tensor) else describe(features)
        raise InputError(
            f"the backbone {type(backbone).__name__} must return one tensor [batch, features]; "
            f"for a batch of {rows} it returned {got}."
        )
    return features[0].numel()
