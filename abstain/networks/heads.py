"""The predictor and rejector heads.

Each head runs in the precision of its weights, even under autocast. In half precision, different
outputs would round to the same value.
"""

from torch import Tensor, nn

from abstain.losses.numerics import full_precision
from abstain.runtime.errors import require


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


class FeatureRejector(nn.Module):
    """A linear rejector on the predictor's features, so that both heads share one backbone."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.head = LinearHead(features, 1)

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        return self.head(features).squeeze(-1)


class OwnRejector(nn.Module):
    """Applies the module from a method's `build_rejector` to the predictor's features."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        with full_precision(scores.device):
            rejector = self.head(features.to(scores.dtype))
        if rejector.shape[1:] == (1,):
            rejector = rejector[:, 0]
        shape = list(rejector.shape)
        require(len(shape) == 1, "the output of build_rejector's module", "[B] or [B, 1]", shape)
        return rejector


class ScoreRejector(nn.Module):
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


class SeparateRejector(nn.Module):
    """A rejector with a separate backbone, which can learn while the predictor is frozen."""

    def __init__(self, backbone: nn.Module, features: int) -> None:
        super().__init__()
        self.network = Predictor(backbone, features, 1)

    def forward(self, inputs: Tensor, features: Tensor, scores: Tensor) -> Tensor:
        return self.network(inputs)[1].squeeze(-1)
