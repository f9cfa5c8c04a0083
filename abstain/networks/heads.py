"""The predictor and rejector heads.

Each head runs in the precision of its weights, even under autocast. In half precision, different
outputs would round to the same value.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from abstain.losses.confidence import top_gap
from abstain.losses.numerics import full_precision
from abstain.runtime.errors import require

# Where a rejector is given the predictor's top gap: as one more input of its own backbone, as one
# more feature for its head, or not at all.
GapPlace = Literal["inputs", "features"] | None


class LinearHead(nn.Linear):
    """A linear layer that ignores autocast and runs in the precision of its weights."""

    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input.device):
            return super().forward(input.to(self.weight.dtype))


class Predictor(nn.Module):
    """A backbone and a linear head."""

    def __init__(self, backbone: nn.Module, features: int, outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = LinearHead(features, outputs)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(inputs).flatten(1)
        return features, self.head(features)


class Rejector(nn.Module):
    """Maps a batch's inputs, and the predictor's features and scores, to the rejector [B].

    With `gap`, it also reads the gap between the top two scores. No gradient passes through that.
    """

    def __init__(self, gap: GapPlace = None) -> None:
        super().__init__()
        self.gap = gap

    def _apply_head(self, head: nn.Module, features: Tensor, scores: Tensor) -> Tensor:
        features = features.to(scores.dtype)
        if self.gap == "features":
            features = with_top_gap(features, scores)
        with full_precision(scores.device):
            rejector: Tensor = head(features)
        if rejector.shape[1:] == (1,):
            rejector = rejector[:, 0]
        shape = list(rejector.shape)
        require(len(shape) == 1, "the output of build_rejector's module", "[B] or [B, 1]", shape)
        return rejector


class OwnRejector(Rejector):
    """Applies a head, such as one from `build_rejector`, to the predictor's features."""

    def __init__(self, head: nn.Module, gap: GapPlace = None) -> None:
        super().__init__(gap)
        self.head = head

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        return self._apply_head(self.head, features, scores)


class FeatureRejector(OwnRejector):
    """A linear rejector on the predictor's features, so that both heads share one backbone."""

    def __init__(self, features: int, gap: GapPlace = None) -> None:
        super().__init__(LinearHead(head_width(features, gap), 1), gap)


class ScoreRejector(Rejector):
    """A small MLP on the gaps between the top logit and the next three.

    The logits are detached, so no gradient reaches the predictor.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.gaps = min(3, classes - 1)
        self.head = nn.Sequential(LinearHead(self.gaps, 32), nn.ReLU(), LinearHead(32, 1))

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        return self.head(self.top_gaps(scores)).squeeze(-1)

    def top_gaps(self, scores: Tensor) -> Tensor:
        top = scores.detach().topk(self.gaps + 1).values
        return top[..., :1] - top[..., 1:]


class SeparateRejector(Rejector):
    """A rejector with a backbone of its own, which gives `features` values for each row."""

    def __init__(self, backbone: nn.Module, features: int, gap: GapPlace = None) -> None:
        super().__init__(gap)
        self.features = features
        head = LinearHead(head_width(features, gap), 1)
        self.network = nn.ModuleDict({"backbone": backbone, "head": head})

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        if self.gap == "inputs":
            inputs = with_top_gap(inputs, scores)
        own_features = self.network["backbone"](inputs).flatten(1)
        return self._apply_head(self.network["head"], own_features, scores)


def head_width(features: int, gap: GapPlace) -> int:
    """Return the number of inputs of a rejector's head."""
    return features + 1 if gap == "features" else features


def with_top_gap(columns: Tensor, scores: Tensor) -> Tensor:
    """Append the gap between the top two scores [..., K] to `columns` [..., C], detached."""
    return torch.cat([columns, top_gap(scores.detach()).unsqueeze(-1).to(scores.dtype)], -1)
