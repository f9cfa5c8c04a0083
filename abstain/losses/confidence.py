"""Confidence scores: how sure a model is of its top class. Higher is surer.

Each public score function names its parameters after the `ARGUMENTS` that it needs.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.losses.numerics import widen
from abstain.runtime.errors import require

ARGUMENTS = ("logits", "features", "train_logits", "train_features", "train_target")
_DISTANCES_AT_ONCE = 2**24


def log_odds(scores: Tensor) -> Tensor:
    """Return ln(p / (1 − p)) for the top softmax probability p. Unlike p, it does not saturate."""
    scores = _to_float64(scores)
    best, column = scores.max(-1, keepdim=True)
    others = (scores - best).scatter(-1, column, -torch.inf)
    if torch.compiler.is_exporting():  # in an exported graph, the plain sum would underflow
        second = others.amax(-1, keepdim=True)
        return -second[..., 0] - (others - second).logsumexp(-1)
    return -others.logsumexp(-1)


def softmax(logits: Tensor) -> Tensor:
    """Return the highest softmax probability, in float64 (Hendrycks and Gimpel 2017).

    Args:
        logits: [N, K].

    Example:
        >>> softmax(torch.tensor([[0.8, 0.2], [0.5, 0.5]]).log())
        tensor([0.8000, 0.5000], dtype=torch.float64)
    """
    return _to_float64(logits).softmax(-1).amax(-1)


def top_gap(logits: Tensor) -> Tensor:
    """Return the highest logit minus the second highest. `--scores` calls this `margin`.

    Args:
        logits: [N, K].

    Example:
        >>> top_gap(torch.tensor([[3.0, 1.0, 0.0]]))
        tensor([2.])
    """
    best, second = widen(logits).topk(2).values.unbind(-1)
    return best - second


def entropy(logits: Tensor) -> Tensor:
    """Return Σ p ln p, which is minus the entropy.

    Args:
        logits: [N, K].

    Example:
        >>> entropy(torch.tensor([[0.8, 0.2], [0.5, 0.5]]).log())
        tensor([-0.5004, -0.6931], dtype=torch.float64)
    """
    log_p = _to_float64(logits).log_softmax(-1).clamp(min=-1e30)
    return (log_p.exp() * log_p).sum(-1)


def doctor(logits: Tensor) -> Tensor:
    """Return Σ p², which ranks as DOCTOR does (Granese et al. 2021).

    Args:
        logits: [N, K].

    Example:
        >>> doctor(torch.tensor([[0.8, 0.2], [0.5, 0.5]]).log())
        tensor([0.6800, 0.5000], dtype=torch.float64)
    """
    return _to_float64(logits).softmax(-1).square().sum(-1)


def max_logit(logits: Tensor) -> Tensor:
    """Return the highest logit.

    Args:
        logits: [N, K].

    Example:
        >>> max_logit(torch.tensor([[3.0, 1.0, 0.0]]))
        tensor([3.])
    """
    return widen(logits).amax(-1)


def energy(logits: Tensor) -> Tensor:
    """Return ln Σ e^logit, which is minus the energy (Liu et al. 2020).

    Args:
        logits: [N, K].

    Example:
        >>> energy(torch.zeros(1, 2))
        tensor([0.6931])
    """
    return widen(logits).logsumexp(-1)


def pnorm(logits: Tensor, p: float | Tensor = 2) -> Tensor:
    """Return the highest centred logit divided by their p-norm (Cattelan and Silva 2024).

    Args:
        logits: [N, K].
        p: the order of the norm, at least 0. At 0, the logits are only centred. `abstain test`
            chooses it from 0 to 9 by validation AURC, or uses `softmax` if that is better.

    Example:
        >>> pnorm(torch.tensor([[4.0, 1.0, 1.0]]), p=1)
        tensor([0.5000], dtype=torch.float64)
    """
    centred = _to_float64(logits) - _to_float64(logits).mean(-1, keepdim=True)
    power = torch.as_tensor(p).to(centred)
    nonzero_power = power.where(power > 0, 1)
    norm = (centred.abs() ** nonzero_power).sum(-1) ** (1 / nonzero_power)
    return centred.amax(-1) / norm.clamp(min=1e-30).where(power > 0, 1)


def mahalanobis(features: Tensor, train_features: Tensor, train_target: Tensor) -> Tensor:
    """Return minus the squared Mahalanobis distance to the nearest class mean (Lee et al. 2018).

    The covariance is pooled. Directions in which no training row varies are left out. Unlike the
    published method, this uses one layer's features, and does not perturb the input.

    Args:
        features: [N, F].
        train_features: [M, F].
        train_target: their classes, [M].

    Example:
        >>> train = torch.tensor([[-1.0], [1.0], [9.0], [11.0]])
        >>> mahalanobis(torch.tensor([[2.0], [7.0]]), train, torch.tensor([0, 0, 1, 1]))
        tensor([-4., -9.], dtype=torch.float64)
    """
    return nearest_mean(features, **class_means(train_features, train_target))


def class_means(train_features: Tensor, train_target: Tensor) -> dict[str, Tensor]:
    """Return a `whitening` matrix for the pooled covariance, and the whitened `means`."""
    features = _to_float64(train_features)
    _, target, sizes = train_target.unique(sorted=True, return_inverse=True, return_counts=True)
    means = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, target, features)
    means /= sizes[:, None]
    within = features - means[target]
    variances, axes = torch.linalg.eigh(within.T @ within / len(within))
    varies = variances > 1e-10 * variances.max()
    whitening = axes * variances.rsqrt().where(varies, 0)
    return {"whitening": whitening, "means": means @ whitening}


def nearest_mean(features: Tensor, whitening: Tensor, means: Tensor) -> Tensor:
    """Return the `mahalanobis` score, from the statistics that `class_means` returns."""
    whitened = features.to(whitening.dtype) @ whitening
    return (2 * whitened @ means.T - means.square().sum(1)).amax(1) - whitened.square().sum(1)


def knn(features: Tensor, train_features: Tensor, k: int = 50) -> Tensor:
    """Return minus the distance to the k-th nearest training row (Sun et al. 2022).

    All rows are first scaled to unit length. The distances are computed in blocks, to limit memory.
    `python -m benchmarks.neighbours` measures the time and the memory.

    Args:
        features: [N, F].
        train_features: [M, F].
        k: the neighbour's rank. With fewer than k training rows, the farthest row is used.

    Example:
        >>> knn(torch.tensor([[0.0, 2.0]]), torch.tensor([[0.0, 1.0], [3.0, 0.0]]), k=2)
        tensor([-1.4142])
    """
    require(k > 0, "k", "at least 1", k)
    train = F.normalize(widen(train_features))
    queries = F.normalize(features.to(train.dtype))
    squared_norms = train.square().sum(1)

    def distances(block: Tensor) -> Tensor:
        # 2·x·t − |t|² equals |x|² − |x − t|², so it is largest for the nearest training rows t.
        nearness = torch.addmm(-squared_norms, block, train.T, alpha=2)
        nearness = nearness.topk(min(k, len(train))).values
        return (block.square().sum(1) - nearness[:, -1]).clamp(min=0).sqrt()

    if torch.compiler.is_exporting():  # an exported graph does not know the number of rows
        return -distances(queries)
    block_rows = max(1, _DISTANCES_AT_ONCE // len(train))
    return -torch.cat([distances(block) for block in queries.split(block_rows)])


def sirc(logits: Tensor, features: Tensor, train_features: Tensor) -> Tensor:
    """Return max p − 1, made lower where the features' L1 norm is small (Xia and Bouganis 2022).

    Args:
        logits: [N, K].
        features: [N, F].
        train_features: [M, F]. A norm counts as small if it is three standard deviations below the
            mean norm of these rows.

    Example:
        >>> train = torch.tensor([[9.0], [11.0]])
        >>> sirc(torch.zeros(2, 2), torch.tensor([[7.0], [99.0]]), train)
        tensor([-1.0000, -0.5000], dtype=torch.float64)
    """
    return softmax_by_norm(logits, features, **norm_moments(train_features))


def norm_moments(train_features: Tensor) -> dict[str, Tensor]:
    """Return the `mean` and `std` of the training features' L1 norms."""
    std, mean = torch.std_mean(_to_float64(train_features).abs().sum(1), correction=0)
    return {"mean": mean, "std": std.clamp(min=1e-12)}


def softmax_by_norm(logits: Tensor, features: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Return the `sirc` score, from the statistics that `norm_moments` returns."""
    below = (mean - _to_float64(features).abs().sum(1)) / std - 3
    return -(1 + below.clamp(max=60).exp()) / (1 + log_odds(logits).clamp(max=600).exp())


def _to_float64(values: Tensor) -> Tensor:
    return widen(values) if values.is_mps else values.double()  # Apple's GPUs have no float64
