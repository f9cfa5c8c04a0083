"""One-vs-all methods, where each score is a binary classifier. They have no rejector."""

import torch
from torch import Tensor

from abstain.losses.margins import Shape, logistic, shape_named
from abstain.losses.numerics import widen
from abstain.losses.surrogate import Surrogate, require_low_cost


def one_vs_all_terms(phi: Shape, scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return φ(g_y), and the sum of φ(−g_j) over the other classes."""
    scores = widen(scores)
    column = target.unsqueeze(-1)
    true_class = phi(scores.gather(-1, column)).squeeze(-1)
    other_classes = phi(-scores).scatter(-1, column, 0).sum(-1)
    return true_class, other_classes


class OneVsAll(Surrogate):
    """Ni et al.'s φ(g_y) + Σ φ(−g_j) with a logistic φ, answering where max σ(g) > 1 − c.

    Args:
        cost: the price of an abstention, above 0 and below 1.

    Example:
        >>> scores, rejector = torch.tensor([[0.0, 0.0]]), torch.zeros(1)
        >>> OneVsAll(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([1.3863])
    """

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        true_class, other_classes = one_vs_all_terms(logistic, scores, target)
        return true_class + other_classes

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return widen(scores).amax(-1) + torch.logit(widen(self.cost))


class CostSensitive(Surrogate):
    """Charoenphakdee et al.'s c·φ(g_y) + (1 − c)·Σ φ(−g_j), answering where just one g is > 0.

    Args:
        cost: the price of an abstention, above 0 and below 0.5.
        phi: the function that turns each score into a loss: "hinge", "exponential", "logistic" or
            "sigmoid". The hinge did best on the validation data of the three shipped tables.

    Example:
        >>> scores, rejector = torch.tensor([[0.5, 0.0]]), torch.zeros(1)
        >>> CostSensitive(cost=0.2)(scores, rejector, torch.tensor([0]))
        tensor([0.9000])
    """

    def __init__(self, cost: float, phi: str = "hinge") -> None:
        require_low_cost(cost, "the cost-sensitive loss")
        super().__init__(cost)
        self.phi = shape_named(phi)

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        true_class, other_classes = one_vs_all_terms(self.phi, scores, target)
        return self.cost * true_class + (1 - widen(self.cost)) * other_classes

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        best, second = widen(scores).topk(2).values.unbind(-1)
        return torch.minimum(best, -second)
