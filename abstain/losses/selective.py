"""Three baselines of selective classification. Each learns a ranking, and tunes its threshold."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.losses.baselines import CrossEntropy
from abstain.losses.batch import Batch, Output
from abstain.losses.confidence import entropy, log_odds
from abstain.losses.extra_class import log_q_of, odds_of_answering
from abstain.losses.margins import cross_entropy
from abstain.losses.numerics import widen
from abstain.losses.surrogate import PARTS, Sizes, Stage, Surrogate
from abstain.losses.thresholded import Thresholded
from abstain.runtime.errors import require

_SELECTION_WIDTH = 512


class SelectiveNet(Thresholded):
    """Geifman and El-Yaniv's SelectiveNet, with a selection head and an auxiliary one.

    With s = σ(r), its loss is α·[mean(−s ln p_y)/mean(s) + λ·max(0, κ − mean(s))²] + (1 − α) × the
    auxiliary head's cross-entropy. The selection head has one hidden layer of 512 units.

    Args:
        cost: the price of an abstention, above 0 and below 1. It affects only the threshold.
        coverage: κ, the target share of the samples to answer.
        penalty: λ, the weight of the penalty for a coverage below κ.
        alpha: α, the weight of the selective loss, above 0 and at most 1.

    Example:
        >>> method, target = SelectiveNet(cost=0.2, coverage=0.75, alpha=1), torch.tensor([0, 1])
        >>> method.build_state(Sizes(classes=2, features=3, rows=2))
        >>> output = Output(torch.zeros(2, 2), torch.zeros(2), torch.zeros(2, 3))
        >>> method.objective(output, Batch(None, target, torch.arange(2), size=2)).detach()
        tensor(2.6931)
    """

    def __init__(
        self, cost: float, coverage: float = 0.8, penalty: float = 32.0, alpha: float = 0.5
    ) -> None:
        super().__init__(cost)
        require(0 < coverage <= 1, "coverage", "above 0 and at most 1", coverage)
        require(penalty >= 0, "penalty", "at least 0", penalty)
        require(0 < alpha <= 1, "alpha", "above 0 and at most 1", alpha)
        self.coverage = coverage
        self.penalty = penalty
        self.alpha = alpha

    def build_state(self, sizes: Sizes) -> None:
        self.auxiliary = nn.Linear(sizes.features, sizes.classes)

    def build_rejector(self, sizes: Sizes) -> nn.Module:
        return nn.Sequential(
            nn.Linear(sizes.features, _SELECTION_WIDTH),
            nn.BatchNorm1d(_SELECTION_WIDTH),
            nn.ReLU(),
            _ScaledLinear(_SELECTION_WIDTH, 1),
        )

    def objective(self, output: Output, batch: Batch) -> Tensor:
        rejector = widen(output.rejector)
        shares = F.logsigmoid(rejector).softmax(0)  # s / Σs, even where all of s underflows
        risk = (shares * cross_entropy(output.scores, batch.target)).sum()
        coverage = rejector.sigmoid().mean()
        selective = risk + self.penalty * (self.coverage - coverage).relu() ** 2
        scores = self.auxiliary(output.features.to(self.auxiliary.weight.dtype))
        self.log("coverage", coverage)
        return self.alpha * selective + (1 - self.alpha) * F.cross_entropy(scores, batch.target)


class SelfAdaptive(Thresholded):
    """Huang et al.'s self-adaptive training, −t ln q_y − (1 − t) ln q_{K+1}, ranking by −q_{K+1}.

    Each row has a soft target t. It starts at 1, and is a moving average of the probability that
    the scores give to the row's true class.

    Args:
        cost: the price of an abstention, above 0 and below 1. It affects only the threshold.
        warm_up: the share of the epochs, at the start, that train with cross-entropy.
        momentum: the weight of the old t in each update of the moving average.
        entropy: the weight of an added term, the entropy of the class probabilities p. A value
            above 0 gives Feng et al.'s variant, which ranks by max p. Their script for CIFAR-10
            uses 0.001.

    Example:
        >>> [round(stage.epochs, 2) for stage in SelfAdaptive(cost=0.2, warm_up=0.25).stages()]
        [0.25, 0.75]
    """

    targets: Tensor

    def __init__(
        self, cost: float, warm_up: float = 0.5, momentum: float = 0.9, entropy: float = 0.0
    ) -> None:
        super().__init__(cost)
        require(0 <= warm_up < 1, "warm_up", "at least 0 and below 1", warm_up)
        require(0 <= momentum <= 1, "momentum", "from 0 to 1", momentum)
        require(entropy >= 0, "entropy", "at least 0", entropy)
        self.warm_up = warm_up
        self.momentum = momentum
        self.entropy = entropy

    def build_state(self, sizes: Sizes) -> None:
        require(sizes.rows > 0, "num_rows", "given, as sat keeps a target for each row", sizes.rows)
        self.register_buffer("targets", torch.ones(sizes.rows))

    def objective(self, output: Output, batch: Batch) -> Tensor:
        scores, rejector, _ = output
        p = (-cross_entropy(scores.detach(), batch.target)).exp().to(self.targets.dtype)
        old_t = self.targets[batch.index] if self.training else 1 + 0 * p
        t = torch.lerp(p, old_t, self.momentum)
        if self.training:
            self.targets[batch.index] = t
        log_q_true, log_q_abstain = log_q_of(scores, rejector, batch.target)
        loss = -(t * log_q_true + (1 - t) * log_q_abstain).mean()
        if self.entropy:  # `entropy` returns minus the entropy
            loss = loss - self.entropy * entropy(scores).mean().to(loss.dtype)
        return loss

    def confidence(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return log_odds(scores) if self.entropy else odds_of_answering(scores, rejector)

    def stages(self) -> list[Stage]:
        return _after_cross_entropy(self, self.warm_up, PARTS) if self.warm_up else [Stage(self)]


class ConfidNet(Thresholded):
    """Corbière et al.'s ConfidNet: an MLP on a frozen predictor's features fits p_y.

    Cross-entropy trains the predictor first. `forward` is the second loss, (σ(r) − p_y)². The
    published method's last phase, which fine-tunes a copy of the backbone, is left out. Instead of
    its far lower learning rate, the MLP's weights are scaled so that Adam moves them more slowly.

    Args:
        cost: the price of an abstention, above 0 and below 1. It affects only the threshold.
        warm_up: the share of the epochs, at the start, that train the predictor.
        hidden: the widths of the MLP's hidden layers.

    Example:
        >>> scores, rejector = torch.tensor([[0.9, 0.1]]).log(), torch.zeros(1)
        >>> ConfidNet(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.1600])
    """

    def __init__(
        self, cost: float, warm_up: float = 0.75, hidden: Sequence[int] = (400, 400, 400, 400)
    ) -> None:
        super().__init__(cost)
        require(0 < warm_up < 1, "warm_up", "above 0 and below 1", warm_up)
        require(all(width > 0 for width in hidden), "hidden", "a list of widths above 0", hidden)
        self.warm_up = warm_up
        self.hidden = hidden

    def build_rejector(self, sizes: Sizes) -> nn.Module:
        layers: list[nn.Module] = []
        for in_features, out_features in pairwise([sizes.features, *self.hidden, 1]):
            layers += [_ScaledLinear(in_features, out_features), nn.ReLU()]
        return nn.Sequential(*layers[:-1])  # no ReLU after the last layer

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        return (widen(rejector).sigmoid() - (-cross_entropy(scores.detach(), target)).exp()) ** 2

    def stages(self) -> list[Stage]:
        return _after_cross_entropy(self, self.warm_up, ("rejector",))


class _ScaledLinear(nn.Linear):
    """A linear layer that learns more slowly under Adam, as its weights are √fan-in times larger.

    `forward` scales the input down to compensate. A wide head shares the run's optimizer, whose
    learning rate would otherwise saturate the head's sigmoid in a few steps.
    """

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input * self.in_features**-0.5, self.weight, self.bias)


def _after_cross_entropy(method: Surrogate, share: float, trains: tuple[str, ...]) -> list[Stage]:
    """Return two stages: cross-entropy for `share` of the epochs, and then `method`."""
    share -= 1e-9  # otherwise both halves of an odd number of epochs would round the same way
    first = Stage(CrossEntropy(float(method.cost)), trains=("predictor",), epochs=share)
    return [first, Stage(method, trains=trains, epochs=1 - share)]
