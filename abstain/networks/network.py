"""The whole network: raw inputs in, scores and rejector out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output, describe
from abstain.losses.surrogate import Sizes, Surrogate
from abstain.networks.heads import (
    FeatureRejector,
    OwnRejector,
    Predictor,
    ScoreRejector,
    SeparateRejector,
)
from abstain.runtime.batches import count_rows
from abstain.runtime.errors import InputError, require

RejectorKind = Literal["features", "scores", "separate"]


class Standardise(nn.Module):
    """Computes (x − mean) / std, with one pair for each feature or channel."""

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
    """A predictor and, unless `rejector` is None, a rejector. Without one, its output is 0.

    With `mirror`, its outputs in eval mode are the mean over each image and its mirror image.
    """

    def __init__(
        self,
        make_backbone: Callable[[], tuple[nn.Module, int]],
        preprocess: nn.Module,
        classes: int,
        rejector: RejectorKind | None,
        mirror: bool = False,
    ) -> None:
        """`make_backbone` returns a new backbone and its number of features."""
        super().__init__()
        self.preprocess, self.mirror = preprocess, mirror
        backbone, features = make_backbone()
        self.predictor = Predictor(backbone, features, classes)
        self.rejector: nn.Module | None = None
        if rejector == "features":
            self.rejector = FeatureRejector(features)
        elif rejector == "scores":
            self.rejector = ScoreRejector(classes)
        elif rejector == "separate":
            self.rejector = SeparateRejector(*make_backbone())

    @property
    def features(self) -> int:
        return self.predictor.head.in_features

    def equip(self, method: Surrogate, rows: int) -> None:
        """Let the method build its state, and its own rejector in the place of the usual one."""
        sizes = Sizes(self.predictor.head.out_features, self.features, rows)
        method.build_state(sizes)
        if self.rejector is not None and (head := method.build_rejector(sizes)) is not None:
            require(isinstance(head, nn.Module), "build_rejector's result", "a module", head)
            self.rejector = OwnRejector(head)

    def forward(self, inputs: Tensor) -> Output:
        output = self._forward(inputs)
        if self.mirror and not self.training:
            pairs = zip(output, self._forward(inputs.flip(3)), strict=True)
            return Output(*((plain + mirrored) / 2 for plain, mirrored in pairs))
        return output

    def _forward(self, inputs: Tensor) -> Output:
        inputs = self.preprocess(inputs)
        features, scores = self.predictor(inputs)
        if self.rejector is None:
            rejector = scores.new_zeros(len(scores))
        else:
            rejector = self.rejector(inputs, features, scores)
        # In the heads' precision, since a method's own layers read the features without autocast.
        return Output(scores, rejector, features.to(scores.dtype))

    @contextmanager
    def training_only(self, parts: Collection[str]) -> Iterator[None]:
        """Freeze the other parts, their batch-norm statistics included."""
        frozen = nn.ModuleList(part for name, part in self.named_children() if name not in parts)
        with _in_eval_mode(frozen), frozen_weights(frozen.parameters()):
            yield


@contextmanager
def frozen_weights(weights: Iterable[nn.Parameter]) -> Iterator[None]:
    learning = [weight.requires_grad_(False) for weight in weights if weight.requires_grad]
    try:
        yield
    finally:
        for weight in learning:
            weight.requires_grad_(True)


@contextmanager
def _in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def count_features(backbone: nn.Module, example: Any) -> int:
    with torch.no_grad(), _in_eval_mode(backbone):
        features = backbone(example)
    rows = count_rows(example)
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != rows:
        got = list(features.shape) if isinstance(features, Tensor) else describe(features)
        raise InputError(
            f"the backbone {type(backbone).__name__} must return one tensor [batch, features]; "
            f"for a batch of {rows} it returned {got}."
        )
    return features[0].numel()
