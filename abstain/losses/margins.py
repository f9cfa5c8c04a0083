"""The margin, and the functions φ and ψ that turn it into a loss.

Shapes here and in every loss: scores [B, K], rejector [B], target [B].
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from abstain.losses.numerics import widen
from abstain.runtime.errors import unknown_name

Shape = Callable[[Tensor], Tensor]

# No factor of a loss exceeds CEILING, so that the product of two is finite in float32.
CEILING = 1e15
_KNEE = 20.0  # `exponential` is linear below −_KNEE


def margin(scores: Tensor, target: Tensor) -> Tensor:
    """Return the true class's score minus the highest other score, in at least float32.

    Args:
        scores: [B, K].
        target: the true classes, [B].

    Example:
        >>> margin(torch.tensor([[3.0, 1.0, 0.0], [3.0, 1.0, 0.0]]), torch.tensor([0, 2]))
        tensor([ 2., -3.])
    """
    by_class = widen(scores).movedim(-1, 0)  # a maximum over a short last axis is slow
    true_class = target.unsqueeze(0)
    rival = by_class.scatter(0, true_class, -torch.inf).amax(0)
    return by_class.gather(0, true_class).squeeze(0) - rival


def soften_margin(scores: Tensor, target: Tensor, temperature: float) -> Tensor:
    """Return scores whose `margin` has τ·logsumexp(g/τ) over the rivals in place of their maximum.

    The true class's score is lowered by the difference between the two.
    """
    scores = widen(scores)
    column = target.unsqueeze(-1)
    rivals = scores.scatter(-1, column, -torch.inf)
    below_best = rivals - rivals.amax(-1, keepdim=True)
    difference = temperature * (below_best / temperature).logsumexp(-1, keepdim=True)
    return scores.scatter_add(-1, column, -difference)


def cross_entropy(scores: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(widen(scores), target, reduction="none").clamp(max=CEILING)


def hinge(t: Tensor) -> Tensor:
    return (1 - t).clamp(0, CEILING)


def logistic(t: Tensor) -> Tensor:
    return F.softplus(-t).clamp(max=CEILING)


def sigmoid(t: Tensor) -> Tensor:
    return torch.sigmoid(-t)


def exponential(t: Tensor) -> Tensor:
    """e^(−t), continued below t = −20 by its tangent: still convex, and it cannot overflow."""
    tangent = 1 + F.relu(-t - _KNEE).clamp(max=1e6)
    return torch.exp((-t).clamp(max=_KNEE)) * tangent


SHAPES: dict[str, Shape] = {
    "hinge": hinge,
    "exponential": exponential,
    "logistic": logistic,
}


def shape_named(phi: str) -> Shape:
    """Return the function φ with this name. The non-convex "sigmoid" is allowed too."""
    shapes = {**SHAPES, "sigmoid": sigmoid}
    if phi not in shapes:
        raise unknown_name("phi", phi, shapes)
    return shapes[phi]
